"""The score and gradient of a factorization machine (FM). With no factors it is a linear model.

Weights have three axes: the features and then the intercept; the outputs; and the linear weight
and then the factors. The intercept has no factors.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from vfl._base.arrays import Matrix

Features = Matrix | sparse.csr_array


@dataclass(frozen=True, repr=False)
class ScoreTerms:
    """What some columns add to the score. Each term adds up over disjoint sets of columns."""

    linear: Matrix
    """Rows by outputs. It takes off each feature's interaction with itself."""
    factor_sums: Matrix
    """Rows by outputs by factors."""

    @classmethod
    def of(
        cls, x: Features, weights: Matrix, product: Callable[[Any, Matrix], Any] = operator.matmul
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


def gradient(x: Features, weights: Matrix, terms: ScoreTerms, residuals: Matrix) -> Matrix:
    """Of the summed loss, from its derivative in each row's score."""
    result, factors = np.zeros_like(weights), weights[:-1, :, 1:]
    products = residuals[:, :, None] * terms.factor_sums
    products = products.reshape(len(residuals), math.prod(factors.shape[1:]))
    result[:-1, :, 1:] = (x.T @ products).reshape(factors.shape)
    result[:-1, :, 1:] -= factors * ((x**2).T @ residuals)[:, :, None]
    result[:-1, :, 0] = x.T @ residuals
    result[-1, :, 0] = residuals.sum(axis=0)
    return result


def squared_gradient_norms(x: Matrix, weights: Matrix, terms: ScoreTerms) -> Matrix:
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
