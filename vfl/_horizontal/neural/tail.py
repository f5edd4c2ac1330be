"""The figures that follow a client's update in a sum."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from vfl._horizontal.neural.statistics import LARGEST_SUM, as_limbs, from_limbs
from vfl_crypto.shares import Integers

_STEPS_SCALE = 2.0**16


@dataclass(frozen=True, repr=False)
class Tail:
    """A client's own, or from a sum, the totals and the weighted means."""

    SIZE: ClassVar[int] = 7
    weight: int
    clipped: int
    """How many values of the update were."""
    nova_steps: float
    loss: float
    """NaN if any client has none, or one that no sum could hold."""

    def encoded(self) -> Integers:
        known = abs(weighted := self.weight * self.loss) < LARGEST_SUM
        steps = round(self.weight * self.nova_steps * _STEPS_SCALE)
        limbs = as_limbs(np.array([weighted if known else 0]))
        return np.array([self.weight, self.clipped, steps, not known, *limbs], np.int64)

    @classmethod
    def of(cls, total: Integers) -> Self:
        weight, clipped, steps, unknown, *limbs = total[-cls.SIZE :].tolist()
        loss = math.nan if unknown else float(from_limbs(np.array(limbs))[0]) / weight
        return cls(weight, clipped, steps / _STEPS_SCALE / weight, loss)
