"""Evaluate a regression, or a model of counts, from sums of errors that are clipped on shares.

The noise is in proportion to where they are clipped, so a first pair of sums finds how tight that
can be. A prediction is kept near an anchor that the guest knows: the row's own target for a strong
model, or the mean target for a weak one, whose errors are mostly the target's own spread.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from vfl._base.arrays import Matrix
from vfl._ml import metrics
from vfl._ml.measures import Measures
from vfl._ml.metrics import Estimate
from vfl._vertical.job.evaluation.noisy_sums import (
    BITS,
    FACTOR,
    INPUT,
    SUM_NOISE,
    Tally,
    times,
    total,
)
from vfl._vertical.job.joint_scores import JointScores
from vfl._vertical.mpc.group import Shared
from vfl_crypto.fixed_point import FixedPoint

_UNIT = FixedPoint(BITS, 1)
_LOG_REACH, _LOG_BITS = 8, 6
"""A predicted count is clipped to within exp(8) times the mean count."""
_PREDICTIONS_REACH = 8
"""Around the mean target, in their own mean distance from it."""
_LEAST_DEVIANCE_CAP = 16.0


@dataclass(frozen=True, repr=False)
class _Predictions:
    """A row's is `unit * shared + shift`."""

    tally: Tally
    shared: Shared
    unit: float
    shift: Matrix

    def near(self, anchor: Matrix | float, reach: float) -> tuple[Shared, float]:
        """Their distance from the anchor, as a share of the reach, and the reach that was used."""
        reach = max(reach, abs(self.unit) / FACTOR.limit)
        terms = [(self.shared, self.unit / reach)]
        return self.tally.combined(terms, (self.shift - anchor) / reach, BITS, 1), reach

    def mean_distance(self, anchor: Matrix | float, reach: float) -> float:
        """At most, allowing for the noise."""
        tally, (distances, reach) = self.tally, self.near(anchor, reach)
        [found] = tally.opened(total(_absolute(tally, distances, 1)), SUM_NOISE)
        return float(max(found, 0) + 2 * SUM_NOISE * tally.noise) * reach / tally.rows


def measure(tally: Tally, scores: JointScores, actual: Matrix, *, counts: bool) -> Measures | None:
    """For counts, a score is the logarithm of the prediction. A host gets None."""
    group, shared = tally.group, tally.narrowed(scores)[:, 0]
    if not group.is_guest:  # None of the figures that it derives from these enters its shares.
        actual = np.arange(tally.rows, dtype=np.float64)
    mean, shift = float(actual.mean()), np.broadcast_to(scores.shift, (tally.rows, 1))[:, 0]
    predictions = _Predictions(tally, shared, scores.unit, shift)
    if counts:
        logs = tally.combined([(shared, scores.unit)], shift - np.log(mean), INPUT.bits, _LOG_REACH)
        predictions = _Predictions(tally, _exponential(tally, logs), mean, np.zeros(tally.rows))

    spread = np.abs(actual - mean)
    widest = max(1.25 * spread.max(), 4 * actual.std())
    # The mean's own errors reach that far, and the model's are taken to be smaller in proportion.
    ratio = predictions.mean_distance(actual, widest) / spread.mean()
    anchor, reach = actual, ratio * widest
    about_mean = _PREDICTIONS_REACH * predictions.mean_distance(mean, widest)
    if about_mean * (about_mean + 2 * spread.max()) < reach**2:
        anchor, reach = np.full(tally.rows, mean), about_mean
    distances, reach = predictions.near(anchor, reach)

    # An error is `distance + offset`. The guest adds the part that has no distance in it.
    offsets = (anchor - actual) / reach
    largest = 1 + 2 * np.abs(offsets).max()
    scaled = group.multiply(distances, group.from_guest(1 / largest, _UNIT))
    scaled += tally.constant(2 * offsets / largest, scaled)
    squares = group.rounded(group.multiply(distances, scaled), BITS, 2)
    near = np.clip(offsets, -1, 1)
    absolute = _absolute(tally, distances + tally.constant(near, distances), 2)
    absolute -= tally.constant(np.abs(near), absolute)
    of_squares, of_absolute = (tally.totals(tally.by_group(v), 1) for v in (squares, absolute))
    squared = tally.mean(of_squares, largest * reach**2, (anchor - actual) ** 2)
    estimates = {
        "rmse": metrics.root(squared),
        "r2": metrics.explained(squared, metrics.variance(actual).in_groups(tally.groups)),
        "mae": tally.mean(of_absolute, reach, np.abs(anchor - actual)),
    }
    if counts:
        estimates["poisson_deviance"] = _deviance(tally, logs, predictions.shared, actual, ratio)
    return Measures(estimates) if group.is_guest else None


def _deviance(
    tally: Tally, logs: Shared, relative: Shared, actual: Matrix, ratio: float
) -> Estimate:
    """`relative` is each prediction over the mean count, and `logs` has its logarithm."""
    mean = actual.mean()
    of_the_mean = metrics.deviances(actual, np.full(tally.rows, mean)).max()
    cap = max(1.5 * ratio**2 * of_the_mean, _LEAST_DEVIANCE_CAP, 4 * actual.max() / FACTOR.limit)
    terms = [(relative, 2 * mean / cap), (logs, -2 * actual / cap)]
    shares = tally.combined(terms, 2 * (xlogy(actual, actual / mean) - actual) / cap, BITS, 1)
    return tally.mean(tally.totals(tally.by_group(shares), 1), cap)


def _exponential(tally: Tally, logs: Shared) -> Shared:
    """From a table, and to first order between its entries."""
    group, coarse = tally.group, tally.group.rounded(logs, _LOG_BITS, _LOG_REACH)
    index = Shared((coarse + tally.constant(_LOG_REACH, coarse)).share, 0)
    grid = np.linspace(-_LOG_REACH, _LOG_REACH, (2 * _LOG_REACH << _LOG_BITS) + 1)
    entries = group.lookup(index, np.exp(grid), FixedPoint(BITS, INPUT.limit))
    rest = logs - times(coarse, 1, logs.bits - _LOG_BITS) + tally.constant(1, logs)
    return group.rounded(group.multiply(entries, rest), INPUT.bits, INPUT.limit)


def _absolute(tally: Tally, values: Shared, limit: float) -> Shared:
    return times(tally.group.select(tally.group.non_negative(values, limit), values), 2) - values
