"""The public fixed-point scales of a training job. They follow from its size alone."""

import math
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.losses import POISSON, SQUARED, TAYLOR, Loss
from vfl._vertical.mpc import sigmoid
from vfl_crypto import bfv, bfv_columns, column_products, shares
from vfl_crypto.arithmetic import TRUNCATABLE
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Integers

Gradients = Literal["paillier", "bfv"]
"""The encryption under which a party's columns meet another's vectors."""
Layout = column_products.Layout | bfv_columns.Layout

_SUM_BITS = 58
"""What a sum over all rows may take, which leaves a factor of 2 for the penalty and rounding."""
_USEFUL_RESIDUAL_BITS = 16
_PRODUCT_BITS = TRUNCATABLE.bit_length() - 1
_CANDIDATES, _MOST_STEPS = 1024, 4096


@dataclass(frozen=True)
class Scales:
    """Every column and residual vector has a root mean square of at most 1.

    By Cauchy-Schwarz a sum of their products is then at most `rows`, whatever the data.
    """

    rows: int
    key_bits: int
    loss: Loss
    gradients: Gradients = "paillier"
    _budget: bfv.ProductBudget = field(default_factory=bfv.ProductBudget, compare=False)

    @property
    def iterative(self) -> bool:
        return not self.loss.quadratic

    @property
    def _spare_bits(self) -> int:
        return _SUM_BITS - math.ceil(math.log2(self.rows))

    @property
    def feature(self) -> FixedPoint:
        if self.iterative:
            bits = min(16, max(11, self._spare_bits - 32))
        else:
            # The Taylor model is approximate anyway, and shorter exponents are faster.
            bits = min(20 if self.loss is TAYLOR else 26, self._spare_bits // 2)
        return FixedPoint(bits, math.sqrt(self.rows) + 1)

    @property
    def feature_product(self) -> FixedPoint:
        return FixedPoint(self.feature.bits, self.rows + 1)

    @property
    def cross_product(self) -> FixedPoint:
        return self._sum(2 * self.feature.bits)

    @property
    def residual(self) -> FixedPoint:
        return FixedPoint(self._spare_bits - self.feature.bits, math.sqrt(self.rows))

    @property
    def guest_factor(self) -> FixedPoint:
        return FixedPoint(self.residual.bits - self.host_factor.bits, 2 * math.sqrt(self.rows))

    @property
    def host_factor(self) -> FixedPoint:
        return FixedPoint(self.residual.bits // 2, 2)

    @property
    def rate(self) -> FixedPoint:
        """A party's factor of an expected count. The product of two can still be truncated."""
        limit = math.sqrt(self.rows) + 1
        return FixedPoint((_PRODUCT_BITS - math.ceil(math.log2(limit))) // 2, limit)

    @property
    def dropped_share_bits(self) -> int:
        """A residual's lowest bits are noise, and a share without them is a shorter exponent."""
        if self.loss is POISSON:  # Its residuals are scaled down by a bound, and need every bit.
            return 0
        return max(0, self.residual.bits - _USEFUL_RESIDUAL_BITS)

    @property
    def gradient(self) -> FixedPoint:
        return self._sum(self._spare_bits)

    @property
    def penalty_gradient(self) -> FixedPoint:
        return FixedPoint(self._spare_bits, 0.9 * self.rows)

    @property
    def residual_noise(self) -> float:
        """The typical error of one residual: rounded factors, rounded shares, a cut expansion."""
        shares_error = 2.0 ** (self.dropped_share_bits - self.residual.bits) / math.sqrt(6)
        if self.loss is POISSON:
            return math.hypot(2.0 ** -(self.rate.bits + 1), shares_error)
        return math.hypot(2.0 ** -(self.host_factor.bits + 1), shares_error, sigmoid.TYPICAL_ERROR)

    @property
    def cross_product_noise(self) -> float:
        """The typical rounding error of one correlation between two parties' similar columns."""
        if self.loss is SQUARED:
            return 2.0**-self.feature.bits * 2 / self.rows
        return self.feature_noise * math.sqrt(2 / self.rows)

    @property
    def feature_noise(self) -> float:
        """The typical rounding error of one cell."""
        return 2.0**-self.feature.bits / math.sqrt(12)

    def columns(self, matrix: Matrix) -> Integers:
        """In fixed point. A linear regression has no passes to correct its cross-products."""
        if self.loss is SQUARED:
            return balanced(matrix, self.feature)
        return self.feature.encode(matrix)

    def layout(self, columns: int) -> Layout:
        """For a party's columns, which meet shares in the passes, and else only columns."""
        if self.gradients == "bfv":
            usual_multipliers = 1 if self.iterative else 1 + columns
            return bfv_columns.Layout(self.rows, columns, usual_multipliers, self._budget)
        multiplier = (
            (shares.MODULUS >> self.dropped_share_bits) + 1 if self.iterative else self._unit
        )
        return column_products.Layout(self.key_bits, self.rows, columns, self._unit, multiplier)

    def weights_layout(self, outputs: int) -> Layout:
        """For class weights, with one more row for the penalty, which meet products of columns."""
        if self.gradients == "bfv":
            return bfv_columns.Layout(self.rows + 1, outputs, 1, self._budget)
        sizes = self._unit, self._unit * self.rows
        return column_products.Layout(self.key_bits, self.rows + 1, outputs, *sizes)

    @property
    def _unit(self) -> int:
        """1 in fixed point, with room for rounding and for the error of whitening."""
        return (1 << self.feature.bits) * 257 // 256 + 1

    def _sum(self, bits: int) -> FixedPoint:
        return FixedPoint(bits, 1.95 * self.rows)


def balanced(matrix: Matrix, scale: FixedPoint) -> Integers:
    """Round so that each column's errors are nearly orthogonal to all the columns.

    The guest takes a party's products of its own columns as exact. Plain rounding moves each by
    about the root of the number of rows, which swamps the difference between similar columns.
    """
    # A dither keeps equal cells from rounding alike. It hides nothing, so any generator serves.
    unit = 2.0**-scale.bits
    rounded = scale.encode(
        matrix + np.random.default_rng(0).uniform(-unit / 2, unit / 2, matrix.shape)
    )
    rows, columns = matrix[:_CANDIDATES], np.arange(matrix.shape[1])
    gram = rows @ rows.T
    excess = rows @ (matrix.T @ rounded - matrix.T @ matrix / unit)
    for _ in range(_MOST_STEPS):  # In each column, move the cell that helps most by one unit.
        gains = 2 * np.abs(excess) - gram.diagonal()[:, None]
        best = gains.argmax(axis=0)
        steps = np.sign(excess[best, columns]) * (gains[best, columns] > 0)
        if not steps.any():
            break
        rounded[best, columns] -= steps.astype(np.int64)
        excess -= gram[:, best] * steps
    return rounded
