"""Checks that every party has the same module and loss.

The coordinator announces its loss and layers, and each member compares, since its own class weights
could reveal its labels. The outcome still tests a guess of them outside any privacy budget, so a
member stops serving after one mismatch.
"""

import threading
from collections.abc import Iterable

from vfl._base.errors import InputError, SharedError
from vfl._horizontal.checkpoints import Facts, difference
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.trainer import Trainer
from vfl._horizontal.neural.weights import Shape
from vfl._horizontal.protocol import Coordinator
from vfl._session.remote import RemoteParty


class Announcement(Payload):
    loss: Facts
    layers: dict[str, str]


def announcement(trainer: Trainer, members: Iterable[object]) -> bytes:
    """The value of `Join.announced`. Local members have the coordinator's own loss and module."""
    if not any(isinstance(member, RemoteParty) for member in members):
        return b""
    return pack(Announcement(loss_facts(trainer), _layers(trainer)))


class Agreement:
    """A server's check of announcements, across its jobs. It stops once there is a `refusal`."""

    def __init__(self) -> None:
        self.refusal: InputError | None = None
        self._lock = threading.Lock()

    def require(self, trainer: Trainer, announced: bytes) -> None:
        theirs: Announcement = unpack(announced, Announcement)
        for name, kind in _layers(trainer).items():
            if theirs.layers.get(name, kind) != kind:
                raise SharedError(f"Its layer {name!r} is of another kind than the coordinator's.")
        with self._lock:
            if self.refusal:
                raise SharedError("Its server is shutting down.")
            if difference(theirs.loss, loss_facts(trainer)):
                self.refusal = InputError(
                    "A coordinator came with another loss, so this party has stopped serving: each "
                    "further try would test a guess of its class weights. The log names the "
                    "coordinator. Agree on loss= with it, and serve again."
                )
                raise SharedError(
                    "Its loss is not the coordinator's, so their updates would train towards "
                    "different things, and it stops serving. Every party must pass the same "
                    "loss=, with the same class weights."
                )


def _layers(trainer: Trainer) -> dict[str, str]:
    """The class of each built-in torch layer. A party may name its own classes as it likes."""
    return {
        name: type(layer).__name__
        for name, layer in trainer.module.named_modules()
        if type(layer).__module__.startswith("torch.nn.") and not [*layer.children()]
    }


def check_shapes(coordinator: Coordinator, own: Shape) -> None:
    for name, description in zip(coordinator.names, coordinator.descriptions, strict=True):
        theirs: Shape = unpack(description, Shape)
        if theirs.batch_norm != own.batch_norm:
            message = (
                f"{name} serves with batch_norm={theirs.batch_norm!r}, and the coordinator has "
                f"{own.batch_norm!r}. They must agree."
            )
            raise InputError(message, for_peers=message)
        if theirs != own:
            fault = "frozen parameters" if theirs.layout == own.layout else "layers or shapes"
            if theirs.settings != own.settings:
                fault = "tuning settings, labels, task or vocabulary"
            message = f"{name}'s module has other {fault} than the coordinator's."
            raise InputError(message, for_peers=message)
