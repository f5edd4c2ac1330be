"""Rounds columns to fixed point so that their sums of products hardly change.

The guest takes a party's products of its own columns as exact. Plain rounding moves each by about
the root of the number of rows, which swamps the difference between two parties' similar columns.
"""

import numpy as np

from vfl._base.arrays import Matrix
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Integers

_CANDIDATES, _MOST_STEPS = 1024, 4096


def balanced(matrix: Matrix, scale: FixedPoint) -> Integers:
    """Each column's rounding errors end up nearly orthogonal to all the columns."""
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
