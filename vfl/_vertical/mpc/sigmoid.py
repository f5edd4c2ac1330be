"""sigmoid(a + b) - 1/2 as a short sum of products, of one factor from a and one from b.

An expansion is right only within its bound, and badly wrong beyond it, so the parties agree on
a bound for every pass. Several hosts' scores exist only as shares, which takes the sine series
here. One host's plain scores allow `interpolation`, which is shorter unless the scores cancel.
"""

import math
from collections.abc import Sequence

import numpy as np

from vfl._base.arrays import Matrix
from vfl_crypto import shares
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Integers

MAX_BOUND = 1024.0
EXACT_ERROR = 5e-5
"""The most that the exact sigmoid is off by, in any row."""
TYPICAL_ERROR = 5e-6
WAVE = FixedPoint(bits=22, limit=16)
"""For a factor of a series on shared scores."""


def coarse_bound(scores: Matrix, least: float = 2) -> float:
    """All that a party says of its scores: their size, rounded up to a power of sqrt(2)."""
    size = float(np.clip(np.nan_to_num(np.abs(scores).max(), nan=np.inf), least, 2 * MAX_BOUND))
    return float(2 ** (math.ceil(2 * math.log2(size)) / 2))


class SineSeries:
    """Works on any additive shares of the summed score.

    sigmoid(z) - 1/2 is the integral of sin(w z) / sinh(pi w) over w > 0. The midpoint rule makes
    it a periodic series, and sin(x + y) = sin x cos y + cos x sin y splits each term.
    """

    constant = 0.5
    """What is added to the sum of products."""
    _HIGHEST_FREQUENCY = 3.5
    """The terms above it add up to 1e-5."""
    _MARGIN = 11.0
    """The sigmoid is within 2e-5 of 0 or 1 beyond this score."""

    def __init__(self, bound: float, *, of_sum: bool = False) -> None:
        """`of_sum` says that only the sum is bounded, and a party's term may be of any size."""
        self._clip = math.inf if of_sum else (bound + self._MARGIN) / 2
        self._period = 2 * (bound + self._MARGIN)
        step = 4 * math.pi / self._period
        self._harmonics = 2 * np.arange(math.ceil(self._HIGHEST_FREQUENCY / step)) + 1
        # Each party takes the root of a coefficient, which keeps rounding errors smallest.
        self._amplitudes = np.sqrt(step / np.sinh(math.pi * self._harmonics * step / 2))
        self._frequencies = self._harmonics * step / 2
        self.terms = 2 * len(self._harmonics)

    @classmethod
    def bound_for(cls, bounds: Sequence[float]) -> float:
        """The bound of the series, from each party's coarse bound.

        A score that exceeds all the others by the margin settles the sigmoid whatever they are.
        It is clipped there, so one party's outliers do not lengthen the series.
        """
        return min(sum(bounds), 2 * (sum(bounds) - max(bounds)) + cls._MARGIN)

    def phases(self, scores: Matrix) -> Integers:
        """Scores scaled so that the modulus is one period: shares of them may wrap freely."""
        turns = np.fmod(np.clip(scores, -self._clip, self._clip) / self._period, 1)
        return shares.add(np.rint(turns * shares.MODULUS).astype(np.int64))

    def phases_of_shares(self, scores: Integers, bits: int) -> Integers:
        """The same for shares of scores with that many binary places, which cannot be clipped."""
        return shares.multiply(scores, round(shares.MODULUS / self._period / 2**bits))

    def guest_factors(self, phases: Integers) -> Matrix:
        return np.hstack(self._waves(phases))

    def host_factors(self, phases: Integers) -> Matrix:
        return np.hstack(self._waves(phases)[::-1])

    def _waves(self, phases: Integers) -> list[Matrix]:
        angles = np.outer(phases * (2 * math.pi / shares.MODULUS), self._harmonics)
        return [np.sin(angles) * self._amplitudes, np.cos(angles) * self._amplitudes]


class SlopeSeries(SineSeries):
    """4 sigmoid'(z), by differentiating the series. It is longer, for a Hessian's sake."""

    ERROR = 5e-7
    constant = 0.0
    _HIGHEST_FREQUENCY = 6.5
    _MARGIN = 16.0

    def __init__(self, bound: float) -> None:
        super().__init__(bound)
        self._amplitudes *= np.sqrt(4 * self._frequencies)

    def guest_factors(self, phases: Integers) -> Matrix:
        sines, cosines = self._waves(phases)
        return np.hstack([-sines, cosines])

    def host_factors(self, phases: Integers) -> Matrix:
        return np.hstack(self._waves(phases))


class LogCoshSeries(SineSeries):
    """log(2 cosh(z / 2)), the even part of the log-loss, by integrating the series."""

    def __init__(self, bound: float) -> None:
        super().__init__(bound)
        self._amplitudes /= np.sqrt(self._frequencies)
        self.constant = math.log(2) + float(np.square(self._amplitudes).sum())

    def guest_factors(self, phases: Integers) -> Matrix:
        sines, cosines = self._waves(phases)
        return np.hstack([sines, -cosines])

    def host_factors(self, phases: Integers) -> Matrix:
        return np.hstack(self._waves(phases))
