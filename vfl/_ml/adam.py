"""Adam (Kingma and Ba, ICLR 2015). Its callers keep the moments, in their own checkpoints."""

import numpy as np

from vfl._base.arrays import Matrix

_FIRST_DECAY, _EPSILON = 0.9, 1e-8


def adam(
    gradient: Matrix, mean: Matrix, mean_square: Matrix, step: Matrix | int, second_decay: float
) -> tuple[Matrix, Matrix, Matrix]:
    """The direction to descend in, and the two moments after it. `step` counts from 1."""
    mean = _FIRST_DECAY * mean + (1 - _FIRST_DECAY) * gradient
    mean_square = second_decay * mean_square + (1 - second_decay) * gradient**2
    root = np.sqrt(mean_square / (1 - second_decay**step))
    return mean / (1 - _FIRST_DECAY**step) / (root + _EPSILON), mean, mean_square
