"""One party's weights: its terms of the score, and the optimiser that moves them."""

from dataclasses import dataclass, fields
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._base.storage import Array
from vfl._ml.adam import adam
from vfl._ml.fm import ScoreTerms

OwnTerms = ScoreTerms
Optimizer = Literal["adam", "sgd"]
_SECOND_DECAY = 0.999


@dataclass(repr=False)
class Machine:
    """Each array has a row for each feature, and a last one for the intercept.

    The intercept has no factors and no penalty, and stays zero at a host.
    """

    weights: Array
    best: Array
    """The weights of the epoch with the least held-out loss, or else of the latest."""
    mean: Array
    mean_square: Array
    steps: Array
    losses: Array
    """On the held-out rows after each epoch. Only the guest has any."""

    @classmethod
    def starting_at(cls, weights: Matrix) -> Self:
        moments = np.zeros_like(weights), np.zeros_like(weights)
        return cls(weights, weights.copy(), *moments, np.zeros(len(weights)), np.empty(0))

    def arrays(self) -> dict[str, Array]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def terms(self, matrix: sparse.csr_array) -> ScoreTerms:
        return ScoreTerms.of(matrix, self.weights)

    def step(
        self, rows: NDArray[np.intp], gradient: Matrix, optimizer: Optimizer, learning_rate: float
    ) -> None:
        """Move those rows of the weights. Each counts its own steps, as some take fewer."""
        if optimizer == "adam":
            self.steps[rows] += 1
            moments = self.mean[rows], self.mean_square[rows]
            gradient, self.mean[rows], self.mean_square[rows] = adam(
                gradient, *moments, self.steps[rows, None, None], _SECOND_DECAY
            )
        self.weights[rows] -= learning_rate * gradient
