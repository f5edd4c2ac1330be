"""What the coordinator announces of its loss and its layers, which the weights' shapes leave open.

A member makes the comparison, since its own class weights could tell of its labels.
"""

from collections.abc import Iterable

from vfl._errors import SharedError
from vfl._horizontal.checkpoints import Facts, difference
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.workbench import Workbench
from vfl._remote import RemoteParty


class Announcement(Payload):
    loss: Facts
    layers: dict[str, str]


def announcement(bench: Workbench, members: Iterable[object]) -> bytes:
    """For `Join`. Members in this process have the coordinator's own loss and module."""
    if not any(isinstance(member, RemoteParty) for member in members):
        return b""
    return pack(Announcement(loss_facts(bench), _layers(bench)))


def require_agreement(bench: Workbench, announced: bytes) -> None:
    theirs: Announcement = unpack(announced, Announcement)
    if difference(theirs.loss, loss_facts(bench)):
        raise SharedError(
            "Its loss is not the coordinator's, so their updates would train towards different "
            "things. Every party must pass the same loss=, with the same class weights."
        )
    for name, kind in _layers(bench).items():
        if theirs.layers.get(name, kind) != kind:
            raise SharedError(f"Its layer {name!r} is of another kind than the coordinator's.")


def _layers(bench: Workbench) -> dict[str, str]:
    """The classes of torch's own. A party may name its own classes as it likes."""
    return {
        name: type(layer).__name__
        for name, layer in bench.module.named_modules()
        if type(layer).__module__.startswith("torch.nn.") and not [*layer.children()]
    }
