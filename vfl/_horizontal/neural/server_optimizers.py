"""How the averaged update moves the model (Reddi et al., ICLR 2021)."""

from typing import Literal

import msgspec
import numpy as np

from vfl._base.arrays import Matrix

Kind = Literal["sgd", "momentum", "adam", "yogi", "adagrad"]
_SECOND_DECAY, _TAU = 0.99, 1e-3


class ServerOptimizer(msgspec.Struct, frozen=True):
    kind: Kind
    learning_rate: float | None
    momentum: float

    def step(self, change: Matrix, first: Matrix, second: Matrix) -> Matrix:
        """Update the two moments in place, and return the move. There is no bias correction."""
        if self.kind in ("sgd", "momentum"):
            first[:] = (self.kind == "momentum") * self.momentum * first + change
            return (self.learning_rate or 1.0) * first
        decay, squares = (self.kind != "adagrad") * self.momentum, change**2
        first[:] = decay * first + (1 - decay) * change
        if self.kind == "adagrad":
            second += squares
        elif self.kind == "adam":
            second += (1 - _SECOND_DECAY) * (squares - second)
        else:
            second -= (1 - _SECOND_DECAY) * squares * np.sign(second - squares)
        return np.asarray((self.learning_rate or 0.01) * first / (np.sqrt(second) + _TAU))
