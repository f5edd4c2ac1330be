"""The public fixed-point scales of a summary. They follow from the number of rows."""

import math
from dataclasses import dataclass

from vfl_crypto.fixed_point import FixedPoint

_SUM_BITS = 58
FACTOR = FixedPoint(28, 1.01)
"""A party's factor of a row's curvature, which is scaled to at most 1."""


@dataclass(frozen=True)
class HessianScales:
    """Every column has a root mean square of at most 1."""

    rows: int

    @property
    def column(self) -> FixedPoint:
        bits = min(24, (_SUM_BITS - math.ceil(math.log2(self.rows))) // 2)
        return FixedPoint(bits, math.sqrt(self.rows) + 1)

    @property
    def curvature(self) -> FixedPoint:
        """Its product with a cell can still be truncated."""
        spare = _SUM_BITS - 1 - self.column.bits - math.ceil(math.log2(self.column.limit))
        return FixedPoint(spare, FACTOR.limit)

    @property
    def entry(self) -> FixedPoint:
        return FixedPoint(2 * self.column.bits, 1.95 * self.rows)

    @property
    def residual(self) -> FixedPoint:
        """One party's term of it. Terms that nearly cancel can each be far above the label."""
        return FixedPoint(self.column.bits, 2.0**30)

    def noise(self, columns: int) -> float:
        """How far rounding may move the Hessian's curvature in any direction."""
        cells = 2.0**-self.column.bits * math.sqrt(columns / self.rows)
        return self.rows * (2.0**-self.curvature.bits + cells)
