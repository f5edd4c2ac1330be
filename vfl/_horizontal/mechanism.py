"""The distributed discrete Gaussian mechanism: the one place where a member adds noise."""

import math

import numpy as np
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._horizontal.privacy import Budget, Release
from vfl_crypto import discrete_gaussian, randomness
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

UNIT = 2.0**24
"""A sensitivity of 1, in the integers that are summed."""
_FLOAT_ERROR = 1e-4
"""Room for the error of clipping and adding in floating point."""
_SMOOTHING = 16
"""With this much more variance, a discrete Gaussian is a continuous one rounded at random, to
within a factor of 1 + exp(-300) in each probability. So the continuous one's accounting holds."""


def variance(release: Release, size: int, contributors: int) -> float:
    """Each contributor's variance, such that their noise adds up to the release's."""
    # Rounding a sum moves it by at most 1 more in each coordinate than the unit did.
    sensitivity = UNIT * (1 + _FLOAT_ERROR) + math.sqrt(size)
    return (release.multiplier * sensitivity) ** 2 / contributors + _SMOOTHING


class Mechanism:
    """Adds the noise for one query, for no more releases than the ledger was charged."""

    def __init__(self, budget: Budget, release: Release, honest: int) -> None:
        self.budget, self.release = budget, release
        # Only a sum that is opened whole can count on the other members' noise.
        self._contributors = honest if release.count == 1 else 1
        self._left, self._sampled = release.count, False

    def sample(self, rows: int) -> NDArray[np.intp]:
        """Poisson sampling, as the accountant assumes."""
        self._sampled = True
        return np.flatnonzero(randomness.words(rows) >> np.uint64(11) < self.release.rate * 2.0**53)

    def noised(self, values: Matrix, *, alone: bool = False) -> Integers:
        """One unit must move `values` by an L2 norm of at most 1.

        With `alone`, the member adds all of the noise, since it goes on to use the result itself.
        """
        require(self._left and (self._sampled or self.release.rate == 1), "an unpaid release")
        self._left, self._sampled = self._left - 1, False
        spread = variance(self.release, len(values), 1 if alone else self._contributors)
        return np.rint(values * UNIT).astype(np.int64) + discrete_gaussian.sample(
            len(values), spread
        )
