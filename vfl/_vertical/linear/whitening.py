"""The secret coordinates in which a party's weights and gradient are opened to the guest."""

import copy
from typing import Self

import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._vertical.job.preparation import Standardised
from vfl_crypto import randomness


def secret_transform(features: Standardised, ridge: float) -> Matrix:
    """Whiten, then rotate at random.

    `ridge`, the penalty over the loss's curvature, is whitened along with the data. The party's
    block of the Hessian at zero is then a multiple of the identity, and need not be opened.
    """
    spread = np.sqrt(features.variances + ridge / len(features.matrix))
    return np.asarray((features.axes / spread) @ randomness.rotation(features.width))


class Block:
    """A party's columns in its secret coordinates. Each has a root mean square of at most 1."""

    def __init__(
        self, features: Standardised, transform: Matrix, penalty: float, *, intercept: bool
    ) -> None:
        self.features = features
        self._transform = np.pad(transform, [(0, 0), (int(intercept), 0)])
        self.matrix: Matrix = features.matrix @ self._transform
        if intercept:
            self.matrix[:, 0] = 1
        self.penalty_hessian: Matrix = penalty * self._transform.T @ self._transform

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1])

    def sample(self, rows: Rows, shrink: float) -> Self:
        """Those rows, with their share of the penalty, for weights `shrink` times as large."""
        part = copy.copy(self)
        part.matrix = self.matrix[rows] / shrink
        part.penalty_hessian = self.penalty_hessian * len(rows) / len(self.matrix) / shrink**2
        return part

    def dithered(self, noise: Matrix, shrink: float) -> Self:
        """A host's block, plus noise that is given by feature and so is alike in any rotation."""
        features, part = self.features, copy.copy(self)
        rotation = features.axes.T @ self._transform
        rotation /= np.linalg.norm(rotation, axis=1, keepdims=True)
        part.matrix = (self.matrix + noise @ features.axes @ rotation) / shrink
        part.penalty_hessian = self.penalty_hessian / shrink**2
        return part

    def coefficients(self, weights: Matrix) -> Matrix:
        """In the features' own units, with a column for each output."""
        return np.asarray(self._transform @ weights / self.features.scale[:, None])
