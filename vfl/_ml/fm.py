"""A factorization machine (FM): its score, gradient and steps. With no factors it is linear.

Weights have three axes: the features and then the intercept; the outputs; and the linear weight
and then the factors. The intercept has no factors.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._base.storage import Array

_FIRST_DECAY, _EPSILON = 0.9, 1e-8


def adam(
    gradient: Matrix, mean: Matrix, mean_square: Matrix, step: Matrix | int, second_decay: float
) -> tuple[Matrix, Matrix, Matrix]:
    """Adam (Kingma and Ba, ICLR 2015): the direction to descend in, and the two moments after it.

    `step` counts from 1. Callers keep the moments, in their own checkpoints.
    """
    mean = _FIRST_DECAY * mean + (1 - _FIRST_DECAY) * gradient
    mean_square = second_decay * mean_square + (1 - second_decay) * gradient**2
    root = np.sqrt(mean_square / (1 - second_decay**step))
    return mean / (1 - _FIRST_DECAY**step) / (root + _EPSILON), mean, mean_square


Optimizer = Literal["adam", "sgd"]
_SECOND_DECAY = 0.999


@dataclass(frozen=True, repr=False)
class PartialScore:
    """What some columns add to the score. Each term adds up over disjoint sets of columns."""

    linear: Matrix
    """Rows by outputs. It takes off each feature's interaction with itself."""
    factor_sums: Matrix
    """Rows by outputs by factors."""

    @classmethod
    def of(
        cls,
        x: Matrix | sparse.csr_array,
        weights: Matrix,
        product: Callable[[Any, Matrix], Any] = operator.matmul,
    ) -> Self:
        features, outputs, width = weights[:-1].shape
        sums = product(x, weights[:-1].reshape(features, outputs * width))
        sums = sums.reshape(-1, outputs, width)
        own_squares = product(x**2, np.square(weights[:-1, :, 1:]).sum(axis=2))
        return cls(weights[-1, :, 0] + sums[:, :, 0] - own_squares / 2, sums[:, :, 1:])

    @property
    def norms(self) -> Matrix:
        return np.asarray(np.linalg.norm(self.factor_sums, axis=2))

    @property
    def scores(self) -> Matrix:
        return np.asarray(self.linear + np.square(self.factor_sums).sum(axis=2) / 2)


def gradient(
    x: Matrix | sparse.csr_array, weights: Matrix, terms: PartialScore, residuals: Matrix
) -> Matrix:
    """Of the summed loss, from its derivative in each row's score."""
    result, factors = np.zeros_like(weights), weights[:-1, :, 1:]
    products = residuals[:, :, None] * terms.factor_sums
    products = products.reshape(len(residuals), math.prod(factors.shape[1:]))
    result[:-1, :, 1:] = (x.T @ products).reshape(factors.shape)
    result[:-1, :, 1:] -= factors * ((x**2).T @ residuals)[:, :, None]
    result[:-1, :, 0] = x.T @ residuals
    result[-1, :, 0] = residuals.sum(axis=0)
    return result


def squared_gradient_norms(x: Matrix, weights: Matrix, terms: PartialScore) -> Matrix:
    """Of the gradient of each row's score in each output, erring high, without forming it."""
    factors, squares, sums = weights[:-1, :, 1:], x**2, terms.factor_sums
    size = squares.sum(axis=1, keepdims=True)
    # The gradient in feature i's factors is x_i * (sum - x_i * v_i).
    apart = size * np.square(sums).sum(axis=2) + squares**2 @ np.square(factors).sum(axis=2)
    cubes = (x**3 @ factors.reshape(len(factors), -1)).reshape(sums.shape)
    return np.asarray(1 + size + apart * (1 + 1e-9) - 2 * (cubes * sums).sum(axis=2))


def initial_deviation(columns: float) -> float:
    """Of random starting factors. A wide table's many pairs would add up to a large score."""
    return min(0.1, 0.4 / math.sqrt(max(1, columns)))


@dataclass(repr=False)
class FmState:
    """Weights in training, with their optimiser's moments. A checkpoint has these fields' names.

    The intercept has no penalty, and stays zero at a host.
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

    def terms(self, matrix: sparse.csr_array) -> PartialScore:
        return PartialScore.of(matrix, self.weights)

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
