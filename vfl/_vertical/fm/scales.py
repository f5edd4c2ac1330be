"""The public fixed-point scales of an FM. They follow from its size alone."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._ml.losses import LOGISTIC, Loss
from vfl._vertical.job.handshake import MAX_HOSTS
from vfl._vertical.mpc.sigmoid import MAX_BOUND
from vfl_crypto.fixed_point import FixedPoint

_SIGNED_BITS = 59
_MOST_BITS = 15


@dataclass(frozen=True)
class TermScales:
    """For a party's terms of the score, and for the score that they add up to."""

    bits: int
    norm_limit: float
    linear_limit: float

    @property
    def factor_sum(self) -> FixedPoint:
        return FixedPoint(self.bits, self.norm_limit)

    @property
    def linear(self) -> FixedPoint:
        """One more place than a square has, which halves the squared norm."""
        return FixedPoint(2 * self.bits + 1, self.linear_limit)

    @property
    def score(self) -> FixedPoint:
        parties = MAX_HOSTS + 1
        limit = parties * self.linear_limit + (parties * self.norm_limit) ** 2 / 2
        return FixedPoint(self.linear.bits, limit)


PREDICTION = TermScales(bits=18, norm_limit=96, linear_limit=32768)
"""Small enough for the most parties' score to be compared on shares."""


@dataclass(frozen=True)
class Scales:
    """A gradient adds up feature times residual times factor sum, and all three share 59 bits."""

    loss: Loss
    rows: int
    batches: int

    @property
    def product_limit(self) -> float:
        """On a residual times a factor sum, checked in every step. Rounding has the rest."""
        return 60.0 if self.loss is LOGISTIC else 4000.0

    @property
    def weight_limit(self) -> int:
        """On the size of one sum's features, added up."""
        return 1 << self._weight_bits

    @property
    def residual_bits(self) -> int:
        return min(_MOST_BITS, (self._spare_bits - self._weight_bits + 1) // 2)

    @property
    def terms(self) -> TermScales:
        bits = min(_MOST_BITS, (self._spare_bits - self._weight_bits) // 2)
        # A party's own score and norm are both bounded, and its linear term is their difference.
        return TermScales(bits, math.sqrt(2 * MAX_BOUND), 2 * MAX_BOUND)

    @property
    def residual_sum(self) -> FixedPoint:
        return FixedPoint(self.residual_bits, 1.02 * self.product_limit * self.weight_limit)

    @property
    def product_sum(self) -> FixedPoint:
        return FixedPoint(self.residual_bits + self.terms.bits, self.residual_sum.limit)

    def quantised(self, weights: sparse.csr_array) -> tuple[sparse.csr_array, Matrix]:
        """Integer weights, and what each sum was multiplied by. A sum of indicators stays as is."""
        counts = np.diff(weights.indptr)
        sum_of = np.repeat(np.arange(len(counts)), counts)
        fractional = np.bincount(sum_of, weights.data != 1, len(counts)) > 0
        factors = np.ones(len(counts))
        factors[fractional] = (self.weight_limit - counts)[fractional] / (
            abs(weights).sum(axis=1)[fractional] + 1e-100
        )
        data = np.rint(weights.data * factors[sum_of]).astype(np.int64)
        return sparse.csr_array((data, weights.indices, weights.indptr), weights.shape), factors

    @property
    def _spare_bits(self) -> int:
        return _SIGNED_BITS - math.ceil(math.log2(self.product_limit))

    @property
    def _weight_bits(self) -> int:
        batch_bits = math.ceil(math.log2(math.ceil(self.rows / self.batches)))
        places = min(_MOST_BITS, (self._spare_bits - batch_bits) // 3)
        # A rare feature's sum covers every batch, and still gets a few places.
        return max(batch_bits + places, self.rows.bit_length() + 3)
