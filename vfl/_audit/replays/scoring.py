"""Measures that several replays share."""

from collections.abc import Callable

import numpy as np

from vfl._base.arrays import Matrix

_SHUFFLES = 20


def by_chance(measure: Callable[[Matrix, Matrix], float], truth: Matrix, guess: Matrix) -> float:
    """The score of the same guesses about other rows.

    In the replays a secret is independent of the guesser's own columns, so with no protocol it
    could do no better than this.
    """
    generator = np.random.default_rng(0)
    return float(np.mean([measure(generator.permutation(truth), guess) for _ in range(_SHUFFLES)]))


def share_found(truth: Matrix, guess: Matrix) -> float:
    """Of the rows that are 1, the share among as many of the highest guesses."""
    return float(truth[np.argsort(-guess, kind="stable")[: int(truth.sum())]].mean())
