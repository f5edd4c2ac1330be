"""From shares of many rows' scores to shares of one summed loss.

The guest and the lead host run the same functions, and only the guest passes `targets`. Each step
is a row product on uniform shares, so neither learns anything.
"""

from vfl._base.arrays import Matrix
from vfl._vertical.mpc.sigmoid import MAX_BOUND, SineSeries
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Integers

WAVE = FixedPoint(bits=22, limit=16)
SERIES = FixedPoint(2 * WAVE.bits, 2 * MAX_BOUND)
LARGEST_LOG_LOSS = 2 * MAX_BOUND
_LOSS_BITS = 10
"""Of one row's loss. Rounding errors cancel in the sum, which has room for 2**24 rows."""


def log_loss(
    arithmetic: Arithmetic, scores: Integers, bits: int, bound: float, targets: Matrix | None
) -> Integers:
    """`scores` have that many binary places, and lie within `bound`."""
    # The log-loss is (1/2 - y) z, plus an even function of z.
    series, flat = SineSeries(bound), scores.ravel()
    phases, first = series.phases_of_shares(flat, bits), targets is not None
    even = arithmetic.lattice.share(
        lambda run: WAVE.encode(series.integral_factors(phases[run], first=first)),
        len(flat),
        series.terms,
    )
    if targets is None:
        losses = shares.add(even, arithmetic.inner(flat[:, None]))
    else:
        slopes = FixedPoint(SERIES.bits - bits, 1).encode(0.5 - targets.ravel())
        odd = arithmetic.inner(slopes[:, None]), shares.multiply(slopes, flat)
        losses = shares.add(even, *odd, SERIES.encode(series.integral_constant))
    return _total(arithmetic, losses, SERIES.bits)


def squared_error(arithmetic: Arithmetic, residuals: Integers, bits: int) -> Integers:
    return _total(arithmetic, arithmetic.squared_norms(residuals), 2 * bits)


def mean_loss(count: int, largest: float, *parts: Integers) -> float:
    """Open the sum of `count` losses, none of which is above `largest`."""
    return float(FixedPoint(_LOSS_BITS, count * largest).decode(*parts)[0]) / count


def _total(arithmetic: Arithmetic, losses: Integers, bits: int) -> Integers:
    return shares.total(arithmetic.truncate(losses, bits - _LOSS_BITS).reshape(-1, 1))
