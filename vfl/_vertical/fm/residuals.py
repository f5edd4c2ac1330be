"""From shares of a factorization machine's scores to shares of its residuals and its loss.

The guest and the lead host run the same functions, and only the guest passes `targets`. Each step
is a row product on uniform shares, so neither learns anything.
"""

import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.fm.scales import Scales
from vfl._vertical.fm.score_shares import Shared
from vfl._vertical.mpc import summed_losses
from vfl._vertical.mpc.sigmoid import SineSeries
from vfl._vertical.mpc.summed_losses import LARGEST_LOG_LOSS, SERIES, WAVE
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.shares import Integers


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
        return summed_losses.squared_error(arithmetic, residuals, scales.residual_bits)
    return summed_losses.log_loss(arithmetic, scores, scales.terms.score.bits, bound, targets)


def decode_loss(scales: Scales, count: int, *parts: Integers) -> float:
    """The mean of `count` losses."""
    most = LARGEST_LOG_LOSS if scales.loss == "logistic" else 1.02 * scales.product_limit**2
    return summed_losses.mean_loss(count, most, *parts)


def _residuals(
    arithmetic: Arithmetic, scores: Integers, scales: Scales, bound: float, targets: Matrix | None
) -> Integers:
    if scales.loss == "squared":
        form, predictions, centre = scales.terms.score, scores, 0.0
    else:
        form, series, centre = SERIES, SineSeries(bound), 0.5
        phases = series.phases_of_shares(scores.ravel(), scales.terms.score.bits)
        waves = series.host_factors if targets is None else series.guest_factors
        predictions = arithmetic.lattice.share(
            lambda run: WAVE.encode(waves(phases[run])), len(phases), series.terms
        ).reshape(scores.shape)
    if targets is not None:
        predictions = shares.add(predictions, form.encode(centre - targets))
    return arithmetic.truncate(predictions, form.bits - scales.residual_bits)
