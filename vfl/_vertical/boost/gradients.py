"""Each row's gradient and Hessian as one small integer, whose sums give the sums of both.

The rounding is coarse on purpose. A sum of exact gradients would identify the rows in it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vfl._base.arrays import Matrix
from vfl._data.party import MAX_ROWS
from vfl_crypto.shares import Integers

_STEPS = 15
"""Rounding steps in the mean absolute value. So the sizes add up to at most 16 for each row."""
_HESSIAN_BITS = (MAX_ROWS * (_STEPS + 1)).bit_length()
BOUND = 1 << (2 * _HESSIAN_BITS)
"""On the sizes of the packed values, added up."""


@dataclass(frozen=True, repr=False)
class Packed:
    values: Integers
    gradient_step: float
    hessian_step: float

    @classmethod
    def of(cls, gradients: Matrix, hessians: Matrix, generator: np.random.Generator) -> Self:
        high, gradient_step = _rounded(gradients, generator)
        low, hessian_step = _rounded(hessians, generator)
        return cls((high << _HESSIAN_BITS) + low, gradient_step, hessian_step)

    @property
    def noise_gain(self) -> float:
        """More than the rounding alone is likely to make a split seem to gain."""
        return 4 * self.gradient_step**2 / (_STEPS * self.hessian_step)

    def unpack(self, sums: Integers) -> tuple[Matrix, Matrix]:
        high, low = np.divmod(sums, 1 << _HESSIAN_BITS)
        return high * self.gradient_step, low * self.hessian_step


def _rounded(values: Matrix, generator: np.random.Generator) -> tuple[Integers, float]:
    """Stochastic rounding, so that many small values still add up to the right sum."""
    step = max(float(np.abs(values).mean()), 1e-200) / _STEPS
    return np.floor(values / step + generator.random(len(values))).astype(np.int64), step
