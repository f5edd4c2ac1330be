"""What the coordinator announces of its loss and its layers, which the weights' shapes leave open.

A member makes the comparison, since its own class weights could tell of its labels. The outcome
still tests a guess of them, and no budget pays for that. So a member answers one wrong guess only.
"""

import threading
from collections.abc import Iterable

from vfl._base.errors import InputError, SharedError
from vfl._horizontal.checkpoints import Facts, difference
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.trainer import Trainer
from vfl._session.remote import RemoteParty


class Announcement(Payload):
    loss: Facts
    layers: dict[str, str]


def announcement(trainer: Trainer, members: Iterable[object]) -> bytes:
    """For `Join`. Members in this process have the coordinator's own loss and module."""
    if not any(isinstance(member, RemoteParty) for member in members):
        return b""
    return pack(Announcement(loss_facts(trainer), _layers(trainer)))


class Agreement:
    """For all the jobs of one server, which stops once there is a `refusal`."""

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
    """The classes of torch's own. A party may name its own classes as it likes."""
    return {
        name: type(layer).__name__
        for name, layer in trainer.module.named_modules()
        if type(layer).__module__.startswith("torch.nn.") and not [*layer.children()]
    }
