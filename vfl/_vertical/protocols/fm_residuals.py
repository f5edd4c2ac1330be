"""From shares of a factorization machine's scores to shares of its residuals and its loss.

The guest and the lead host run the same functions, and only the guest passes `targets`. Each step
is a row product on uniform shares, so neither learns anything.
"""

import numpy as np

from vfl._encoding import Matrix
from vfl._vertical.fm.scales import Scales
from vfl._vertical.protocols.fm_scores import Shared
from vfl._vertical.sigmoid import MAX_BOUND, SineSeries
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Integers

_WAVE = FixedPoint(bits=22, limit=16)
_SERIES = FixedPoint(2 * _WAVE.bits, 2 * MAX_BOUND)
_LOSS_BITS = 10
"""Of one row's loss. Rounding errors cancel in the sum, which has room for 2**24 rows."""


def gradient_vectors(
    arithmetic: Arithmetic, shared: Shared, scales: Scales, bound: float, targets: Matrix | None
) -> Integers:
    """A column for each problem's residual, and then for its product with each factor sum."""
    residuals = _residuals(arithmetic, shared.scores, scales, bound, targets)
    products = arithmetic.multiply(residuals[:, :, None], shared.factor_sums)
    return np.hstack([residuals, products.reshape(len(residuals), -1)])


def summed_loss(
    arithmetic: Arithmetic, scores: Integers, scales: Scales, bound: float, targets: Matrix | None
) -> Integers:
    """One share of the log-loss or the squared error, over all rows and problems."""
    if scales.loss == "squared":
        residuals = _residuals(arithmetic, scores, scales, bound, targets)
        losses, bits = arithmetic.squared_norms(residuals), 2 * scales.residual_bits
    else:
        # The log-loss is (1/2 - y) z, plus an even function of z.
        series, flat, bits = SineSeries(bound), scores.ravel(), _SERIES.bits
        phases = series.phases_of_shares(flat, scales.terms.score.bits)
        first = targets is not None
        even = arithmetic.lattice.share(
            lambda run: _WAVE.encode(series.integral_factors(phases[run], first=first)),
            len(flat),
            series.terms,
        )
        if targets is None:
            losses = shares.add(even, arithmetic.inner(flat[:, None]))
        else:
            slopes = FixedPoint(bits - scales.terms.score.bits, 1).encode(0.5 - targets.ravel())
            odd = arithmetic.inner(slopes[:, None]), shares.multiply(slopes, flat)
            losses = shares.add(even, *odd, _SERIES.encode(series.integral_constant))
    return shares.total(arithmetic.truncate(losses, bits - _LOSS_BITS).reshape(-1, 1))


def decode_loss(scales: Scales, count: int, *parts: Integers) -> float:
    """The mean of `count` losses."""
    most = 2 * MAX_BOUND if scales.loss == "logistic" else 1.02 * scales.product_limit**2
    return float(FixedPoint(_LOSS_BITS, count * most).decode(*parts)[0]) / count


def _residuals(
    arithmetic: Arithmetic, scores: Integers, scales: Scales, bound: float, targets: Matrix | None
) -> Integers:
    if scales.loss == "squared":
        form, predictions, centre = scales.terms.score, scores, 0.0
    else:
        form, series, centre = _SERIES, SineSeries(bound), 0.5
        phases = series.phases_of_shares(scores.ravel(), scales.terms.score.bits)
        waves = series.host_factors if targets is None else series.guest_factors
        predictions = arithmetic.lattice.share(
            lambda run: _WAVE.encode(waves(phases[run])), len(phases), series.terms
        ).reshape(scores.shape)
    if targets is not None:
        predictions = shares.add(predictions, form.encode(centre - targets))
    return arithmetic.truncate(predictions, form.bits - scales.residual_bits)
