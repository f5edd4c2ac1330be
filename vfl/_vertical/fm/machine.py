"""One party's weights: its terms of the score, and the optimiser that moves them."""

from dataclasses import dataclass, fields
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._base.storage import Array

Optimizer = Literal["adam", "sgd"]
_BETAS, _EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True, repr=False)
class OwnTerms:
    """The score is all parties' `linear`, plus half the squared norm of all their `factor_sums`."""

    linear: Matrix
    """Rows by problems."""
    factor_sums: Matrix
    """Rows by problems by factors."""

    @classmethod
    def of(cls, matrix: sparse.csr_array, weights: Matrix, intercept: Matrix | float = 0) -> Self:
        """`weights` is features by problems by 1 + factors, with the linear weight first."""
        features, problems, width = weights.shape
        sums = (matrix @ weights.reshape(features, problems * width)).reshape(-1, problems, width)
        own_squares = matrix**2 @ np.square(weights[:, :, 1:]).sum(axis=2)
        return cls(intercept + sums[:, :, 0] - own_squares / 2, sums[:, :, 1:])

    @property
    def norms(self) -> Matrix:
        return np.asarray(np.linalg.norm(self.factor_sums, axis=2))

    @property
    def scores(self) -> Matrix:
        """What the party's columns would give by themselves."""
        return self.linear + np.square(self.norms) / 2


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

    def terms(self, matrix: sparse.csr_array) -> OwnTerms:
        return OwnTerms.of(matrix, self.weights[:-1], self.weights[-1, :, 0])

    def step(
        self, rows: NDArray[np.intp], gradient: Matrix, optimizer: Optimizer, learning_rate: float
    ) -> None:
        """Move those rows of the weights. Each counts its own steps, as some take fewer."""
        if optimizer == "adam":
            first, second = _BETAS
            self.steps[rows] += 1
            steps = self.steps[rows, None, None]
            self.mean[rows] = first * self.mean[rows] + (1 - first) * gradient
            self.mean_square[rows] = second * self.mean_square[rows] + (1 - second) * gradient**2
            spread = np.sqrt(self.mean_square[rows] / (1 - second**steps))
            gradient = self.mean[rows] / (1 - first**steps) / (spread + _EPSILON)
        self.weights[rows] -= learning_rate * gradient
