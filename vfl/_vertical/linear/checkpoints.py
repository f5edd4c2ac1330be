"""What each party of a linear job keeps, so that it can go on after an interruption."""

import msgspec

from vfl._base.storage import Array
from vfl._ml.bfgs import Search
from vfl._vertical.job.resuming import Resumable
from vfl._vertical.linear.lasso import Pull


class HostCheckpoint(Resumable, tag="vfl/host-checkpoint"):
    transform: Array


class GuestCheckpoint(Resumable, tag="vfl/guest-checkpoint"):
    transform: Array
    correlations: Array
    searches: list[Search]
    pulls: list[Pull] = msgspec.field(default_factory=list)
    """With an L1 penalty, one for each search that has begun."""
    sample_passes: int = 0
    """Until they are over, the most that there can be."""

    @property
    def progress(self) -> str:
        return f"{sum(search.passes for search in self.searches)} finished pass(es)"
