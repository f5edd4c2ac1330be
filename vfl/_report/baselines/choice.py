"""The baseline that goes with each kind of model."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from threadpoolctl import threadpool_limits

from vfl._base.arrays import Matrix
from vfl._report.baselines.linear import linear_alone
from vfl._report.baselines.machine import machine_alone
from vfl._report.baselines.rows import Rows
from vfl._report.baselines.scorecard import scorecard_alone
from vfl._report.baselines.trees import trees_alone
from vfl._vertical.boost.parts import BoostGuestPart
from vfl._vertical.fm.parts import FmGuestPart
from vfl._vertical.job.parts import BaseGuestPart, GuestPart
from vfl._vertical.scorecard.parts import CardGuestPart

_BASELINES: dict[type, tuple[Callable[[Any, Rows, Rows], Matrix], str]] = {
    GuestPart: (linear_alone, "a regression with the same loss and penalty"),
    FmGuestPart: (machine_alone, "a factorization machine with the same settings"),
    BoostGuestPart: (trees_alone, "scikit-learn's boosting with as many trees of that depth"),
    CardGuestPart: (scorecard_alone, "a scorecard with the same bins and unrounded points"),
}


@dataclass(frozen=True, repr=False)
class Baseline:
    predicted: Matrix
    method: str
    """Completes "The guest alone is ..."."""


def guest_alone(part: BaseGuestPart, training: Rows, test: Rows) -> Baseline:
    fit, method = _BASELINES[type(part)]
    # Training and scoring have already warned about these columns. The fits are too small for
    # threads, which spin when the cores are busy.
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        return Baseline(fit(part, training, test), method)
