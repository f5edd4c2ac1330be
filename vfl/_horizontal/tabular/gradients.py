"""A factorization machine on dense rows. With no factors it is a logistic regression.

Weights are features and then the intercept, by problems, by the linear weight and then the factors.
"""

from typing import Annotated

import msgspec
import numpy as np
from scipy.special import expit

from vfl._base.arrays import Matrix
from vfl._base.storage import Array
from vfl._horizontal.codec import Payload
from vfl._horizontal.tabular.schema import Schema

MAX_FACTORS = 64
ROW_LIMIT = 1024.0
"""On what the average row adds to any exact sum."""
HESSIAN_PARTS = 0.96, 0.28
"""Of a noisy Hessian's norm: its entries, then the labels' variance with no row weighted down."""
_Bits = Annotated[int, msgspec.Meta(ge=0, le=52)]
_Clip = Annotated[float, msgspec.Meta(ge=1e-9, le=1e6)]
"""Far smaller, and the squares of norms that are above it would round to zero."""


class _AtWeights(Payload):
    schema: Schema
    weights: Array

    def __post_init__(self) -> None:
        shape = len(self.schema.features()) + 1, self.schema.problems
        if self.weights.ndim != 3 or self.weights.shape[:2] != shape:
            raise ValueError("weights do not fit the schema")
        if not 1 <= self.weights.shape[2] <= MAX_FACTORS + 1:
            raise ValueError("too many factors")


class Gradient(_AtWeights):
    """The summed gradient: exact with that many binary places, or clipped to `clip` and noisy."""

    bits: _Bits
    clip: _Clip


class Curvature(_AtWeights):
    """For each linear problem: the summed loss, gradient and upper half of the Hessian."""

    bits: _Bits


class Whitened(_AtWeights):
    """The noisy gradient of the linear problems, or their Hessians, in the features times `basis`.

    One unit adds at most `clip` to the gradient's L2 norm, and `hessian_clip` to the Hessians'.
    """

    basis: Array
    clip: _Clip
    hessian_clip: _Clip
    hessian: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.basis.shape != (len(self.weights),) * 2 or not (np.abs(self.basis) < 1e9).all():
            raise ValueError("the basis does not fit the schema")

    @property
    def bound(self) -> float:
        return self.hessian_clip if self.hessian else self.clip


def scores(x: Matrix, weights: Matrix) -> Matrix:
    # BLAS rounds a row differently by its position.
    sums = np.einsum("rf,fpk->rpk", x, weights[:-1])
    own_squares = np.einsum("rf,fp->rp", x**2, np.square(weights[:-1, :, 1:]).sum(axis=2))
    pairs = (np.square(sums[:, :, 1:]).sum(axis=2) - own_squares) / 2
    return np.asarray(weights[-1, :, 0] + sums[:, :, 0] + pairs)


def gradient(x: Matrix, targets: Matrix, weights: Matrix, clip: float | None = None) -> Matrix:
    """Of the summed log-loss. With `clip`, each row's is first scaled to fit that norm."""
    features, problems, width = weights[:-1].shape
    factors, squares = weights[:-1, :, 1:], x**2
    sums = (x @ weights[:-1].reshape(features, -1)).reshape(len(x), problems, width)
    lengths, sum_lengths = np.square(factors).sum(axis=2), np.square(sums[:, :, 1:]).sum(axis=2)
    total = weights[-1, :, 0] + sums[:, :, 0] + (sum_lengths - squares @ lengths) / 2
    residuals = expit(total) - targets
    if clip is not None:
        # The norm of x_i * (sum - x_i * v_i) over all i, without forming each row's gradient.
        size = squares.sum(axis=1, keepdims=True)
        cubes = (x**3 @ factors.reshape(features, -1)).reshape(len(x), problems, width - 1)
        apart = size * sum_lengths + squares**2 @ lengths
        by_factors = apart * (1 + 1e-9) - 2 * (cubes * sums[:, :, 1:]).sum(axis=2)
        residuals *= clip / np.maximum(_longest(expit(total), 1 + size + by_factors), clip)

    sums[:, :, 0] = 1
    result = np.zeros_like(weights)
    result[:-1] = np.tensordot(x, residuals[:, :, None] * sums, (0, 0))
    result[:-1, :, 1:] -= factors * (squares.T @ residuals)[:, :, None]
    result[-1, :, 0] = residuals.sum(axis=0)
    return result


def whitened(x: Matrix, targets: Matrix, question: Whitened, *, each_row: bool) -> Matrix:
    """With `each_row`, a row has one weight that fits both clips, so the two sums agree."""
    design = np.pad(x, [(0, 0), (0, 1)], constant_values=1)
    chances, z = expit(design @ question.weights[:, :, 0]), design @ question.basis
    variances, shares = chances * (1 - chances), np.ones((len(x), 1))
    if each_row:
        size = np.square(z).sum(axis=1, keepdims=True)
        curved = size * np.linalg.norm(variances, axis=1, keepdims=True) / question.hessian_clip
        shares /= np.maximum(1, np.maximum(_longest(chances, size) / question.clip, curved))
    if not question.hessian:
        return np.asarray(z.T @ (shares * (chances - targets))).ravel()
    # An entry off the diagonal stands for two, so that the vector has the matrix's norm.
    upper, twice = np.triu_indices(len(z.T)), np.sqrt(2 - np.eye(len(z.T)))
    hessians = np.concatenate([(twice * ((z.T * v) @ z))[upper] for v in (shares * variances).T])
    spread = 4 * question.hessian_clip * variances.mean(axis=1).sum()
    return np.append(HESSIAN_PARTS[0] * hessians, HESSIAN_PARTS[1] * spread)


def _longest(chances: Matrix, squares: Matrix) -> Matrix:
    """The norm of each row's gradient under its least likely label. `squares` is per residual.

    Scaling by the norm under its own label would shrink the rarer class more, and bias the model.
    """
    if chances.shape[1] == 1:
        return np.asarray(np.maximum(chances, 1 - chances) * np.sqrt(squares))
    changes = ((1 - 2 * chances) * squares).max(axis=1, keepdims=True)
    total = (chances**2 * squares).sum(axis=1, keepdims=True)
    return np.asarray(np.sqrt(total * (1 + 1e-9) + changes))


def curvature(x: Matrix, targets: Matrix, weights: Matrix) -> Matrix:
    design, parts = np.pad(x, [(0, 0), (0, 1)], constant_values=1), []
    for score, target in zip((design @ weights[:, :, 0]).T, targets.T, strict=True):
        chances = expit(score)
        loss = np.minimum(np.logaddexp(0, score) - target * score, ROW_LIMIT).sum()
        hessian = design.T @ (design * (chances * (1 - chances))[:, None])
        parts += [[loss], design.T @ (chances - target), hessian[np.triu_indices(len(hessian))]]
    return np.concatenate(parts)
