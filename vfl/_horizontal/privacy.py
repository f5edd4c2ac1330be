"""A differential-privacy budget, the ledger of what was spent, and its accountant.

Every release adds Gaussian noise, perhaps after Poisson sampling of the rows, and neighbouring data
sets differ by adding or removing one unit. The accounting itself is dp-accounting's.
"""

import functools
import math
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

import msgspec
import numpy as np
from scipy.optimize import brentq

from vfl._base.arguments import choice, real, whole
from vfl._base.errors import InputError, PrivacyWarning
from vfl_crypto.sums.rounds import MAX_CLIENTS

_MULTIPLIERS = 0.05, 1e6
_STEPS_AT_ONCE = 64
_SLACK = 1e-3
"""Noise is this much larger than calibrated, so that rounding never costs a round."""


@dataclass(frozen=True)
class DP:
    """A differential-privacy budget for a whole horizontal job. Every sum counts towards it.

    Parameters
    ----------
    epsilon, delta
        The guarantee. Keep delta well below one over the number of records, or of clients.
    level
        The unit of privacy: one "record", or all of one "client"'s data.
    clip
        The L2 norm to which one unit's gradient or update is clipped. None is 1 for a torch module.
        For a table it is a value that grows with the columns and the budget.
    colluders
        How many parties may collude and subtract their own noise. The others' noise still suffices.
    """

    epsilon: float
    delta: float = 1e-6
    _: KW_ONLY
    level: Literal["record", "client"] = "record"
    clip: float | None = None
    colluders: int = 1

    def __post_init__(self) -> None:
        Budget.of(self)


class Budget(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`DP` as it is sent and stored."""

    epsilon: Annotated[float, msgspec.Meta(ge=1e-3, le=100)]
    delta: Annotated[float, msgspec.Meta(ge=1e-12, le=0.1)]
    level: Literal["record", "client"]
    clip: Annotated[float, msgspec.Meta(ge=1e-9, le=1e6)] | None
    colluders: Annotated[int, msgspec.Meta(ge=0, le=MAX_CLIENTS)]

    @staticmethod
    def of(privacy: object) -> "Budget | None":
        if privacy is None:
            return None
        if not isinstance(privacy, DP):
            raise InputError("privacy must be None or vfl.DP(epsilon=..., delta=...).")
        return Budget(
            real("epsilon", privacy.epsilon, 1e-3, 100),
            real("delta", privacy.delta, 1e-12, 0.1),
            choice("level", privacy.level, "record", "client"),
            None if privacy.clip is None else real("clip", privacy.clip, 1e-9, 1e6),
            whole("colluders", privacy.colluders, 0, MAX_CLIENTS),
        )


class Release(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`count` Gaussian mechanisms of sensitivity 1, each on a Poisson sample at `rate`."""

    multiplier: Annotated[float, msgspec.Meta(ge=_MULTIPLIERS[0], le=2 * _MULTIPLIERS[1])]
    rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    count: Annotated[int, msgspec.Meta(ge=1, le=10**8)] = 1

    def times(self, count: int) -> "Release":
        return Release(self.multiplier, self.rate, count)


Ledger = tuple[Release, ...]
"""Every release that has been computed from one party's data."""


def charged(ledger: Ledger, release: Release) -> Ledger:
    alike = [r for r in ledger if r.times(1) == release.times(1)]
    merged = release.times(release.count + sum(r.count for r in alike))
    return *(r for r in ledger if r not in alike), merged


def affords(ledger: Ledger, release: Release, budget: Budget) -> bool:
    *rest, last = charged(ledger, release)
    # The accountant is slow, and its cached result for a rounded-up count serves many steps.
    generous = last.times(-(-last.count // _STEPS_AT_ONCE) * _STEPS_AT_ONCE)
    return any(spent((*rest, r), budget) <= budget.epsilon for r in (generous, last))


def left(ledger: Ledger, total: Budget, delta: float) -> float:
    """The epsilon, at that delta, of the largest job that still fits. It is rounded down."""
    try:
        rest = calibrated(ledger, total, 1)
    except InputError:
        return 0.0
    return math.floor(100 * epsilon_of((rest,), delta, 1e-3)) / 100


def warn_if_delta_is_large(budget: Budget | None, units: float) -> None:
    if budget and budget.delta * units > 0.5:
        text = (
            f"delta should be well below 1 / {units:,.0f}, or some {budget.level}s may be exposed."
        )
        warnings.warn(text, PrivacyWarning, stacklevel=3)


def spent(ledger: Ledger, budget: Budget) -> float:
    return epsilon_of(ledger, budget.delta, min(1e-2, budget.epsilon / 3000))


@functools.lru_cache(maxsize=4096)
def epsilon_of(ledger: Ledger, delta: float, resolution: float) -> float:
    """An upper bound. `resolution` discretises the privacy loss distribution."""
    import dp_accounting  # It takes a second to import.

    # Gaussians with no sampling compose to one Gaussian, exactly.
    precision = sum(r.count / r.multiplier**2 for r in ledger if r.rate == 1)
    sampled = [release for release in ledger if release.rate < 1]
    if not precision and not sampled:
        return 0.0
    if not sampled:
        with np.errstate(divide="ignore"):  # Its search takes the logarithm of a zero delta.
            return float(dp_accounting.get_epsilon_gaussian(precision**-0.5, delta))
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=resolution)
    if precision:
        accountant.compose(dp_accounting.GaussianDpEvent(precision**-0.5))
    for release in sampled:
        step = dp_accounting.GaussianDpEvent(release.multiplier)
        accountant.compose(dp_accounting.PoissonSampledDpEvent(release.rate, step), release.count)
    return float(accountant.get_epsilon(delta))


def share_of(budget: Budget, share: float) -> Release:
    """One release that takes that share of the budget, counted in squared sensitivity."""
    return Release(min(_MULTIPLIERS[1], calibrated((), budget, 1).multiplier / math.sqrt(share)))


@functools.lru_cache(maxsize=64)
def calibrated(ledger: Ledger, budget: Budget, count: int, rate: float = 1.0) -> Release:
    """The least noise with which `count` more releases fit in what is left of the budget."""

    def excess(log_multiplier: float) -> float:
        release = Release(math.exp(log_multiplier), rate, count)
        return spent(charged(ledger, release), budget) - budget.epsilon

    # Search downwards, since the accountant is slow for small noise multipliers.
    least, high = (math.log(limit) for limit in _MULTIPLIERS)
    if excess(high) > 0:
        raise InputError(
            "The privacy budget is too small for this many rounds, or is spent. Use fewer "
            "rounds or a larger epsilon."
        )
    while (low := high - (2 if high > 3 else 0.3)) > least and excess(low) <= 0:
        high = low
    root = brentq(excess, low, high, xtol=_SLACK / 4) if low > least else high
    return Release(math.exp(root) * (1 + _SLACK), rate)
