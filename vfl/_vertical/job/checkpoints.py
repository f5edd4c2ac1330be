"""What each party of a vertical job keeps, so that it can go on after an interruption."""

from typing import Annotated

import msgspec

from vfl._base.checkpoints import Checkpoint
from vfl._base.storage import Array
from vfl._ml.bfgs import Search
from vfl._vertical.linear.lasso import Pull


class HostCheckpoint(Checkpoint, tag="vfl/host-checkpoint"):
    transform: Array


class GuestCheckpoint(Checkpoint, tag="vfl/guest-checkpoint"):
    transform: Array
    correlations: Array
    searches: list[Search]
    pulls: list[Pull] = msgspec.field(default_factory=list)
    """With an L1 penalty, one for each search that has begun."""
    sample_passes: int = 0
    """Until they are over, the most that there can be."""


class Epoch(msgspec.Struct, forbid_unknown_fields=True):
    number: int
    arrays: dict[str, Array]

    def __repr__(self) -> str:
        return f"<epoch {self.number}>"


class EpochCheckpoint(Checkpoint, tag="vfl/epoch-checkpoint"):
    """A party's own weights and optimiser after its latest epochs, the newest last."""

    SUFFIX = "-epochs"
    epochs: Annotated[list[Epoch], msgspec.Meta(min_length=1)]
