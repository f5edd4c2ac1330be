"""The questions of training, and a party's answers: sums of gradients and Hessians over its rows.

The weights are an FM's. With no factors, they are those of a logistic regression.
"""

from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.storage import Array
from vfl._horizontal.tabular.schema import Schema
from vfl._horizontal.tabular.statistics import Question
from vfl._ml import fm
from vfl._ml.losses import LOGISTIC

MAX_FACTORS = 64
ROW_LIMIT = 1024.0
"""On what the average row adds to any exact sum."""
HESSIAN_PARTS = 0.96, 0.28
"""Of a noisy Hessian's norm: its entries, then the labels' variance with no row weighted down."""
_Bits = Annotated[int, msgspec.Meta(ge=0, le=52)]
_Clip = Annotated[float, msgspec.Meta(ge=1e-9, le=1e6)]
"""Far smaller, and the squares of norms that are above it would round to zero."""


class _AtWeights(Question):
    schema: Schema
    weights: Array

    def __post_init__(self) -> None:
        if self.weights.ndim != 3 or self.weights.shape[:2] != self.schema.shape:
            raise ValueError("weights do not fit the schema")
        if not 1 <= self.weights.shape[2] <= MAX_FACTORS + 1:
            raise ValueError("too many factors")


class Gradient(_AtWeights):
    """The summed gradient: exact with that many binary places, or clipped to `clip` and noisy."""

    bits: _Bits
    clip: _Clip


class Curvature(_AtWeights):
    """For each output of a linear model: the summed loss, gradient and Hessian (upper half)."""

    bits: _Bits


class Whitened(_AtWeights):
    """The noisy gradient of a linear model, or its Hessians, in the features times `basis`.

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


def gradient(x: Matrix, targets: Matrix, weights: Matrix, clip: float | None = None) -> Matrix:
    """Of the summed log-loss. With `clip`, each row's is first scaled to fit that norm."""
    terms = fm.PartialScore.of(x, weights)
    probabilities = LOGISTIC.inverse_link(terms.scores)
    residuals = probabilities - targets
    if clip is not None:
        norms = _worst_norms(probabilities, fm.squared_gradient_norms(x, weights, terms))
        residuals *= clip / np.maximum(norms, clip)
    return fm.gradient(x, weights, terms, residuals)


def whitened(x: Matrix, targets: Matrix, question: Whitened, *, each_row: bool) -> Matrix:
    """With `each_row`, a row has one weight that fits both clips, so the two sums agree."""
    design = np.pad(x, [(0, 0), (0, 1)], constant_values=1)
    scores, z = design @ question.weights[:, :, 0], design @ question.basis
    probabilities, variances = LOGISTIC.inverse_link(scores), LOGISTIC.hessian(scores)
    row_weights = np.ones((len(x), 1))
    if each_row:
        size = np.square(z).sum(axis=1, keepdims=True)
        curved = size * np.linalg.norm(variances, axis=1, keepdims=True) / question.hessian_clip
        steep = _worst_norms(probabilities, size) / question.clip
        row_weights /= np.maximum(1, np.maximum(steep, curved))
    if not question.hessian:
        return np.asarray(z.T @ (row_weights * (probabilities - targets))).ravel()
    # An entry off the diagonal stands for two, so that the vector has the matrix's norm.
    upper, twice = np.triu_indices(len(z.T)), np.sqrt(2 - np.eye(len(z.T)))
    by_output = (row_weights * variances).T
    hessians = np.concatenate([(twice * ((z.T * v) @ z))[upper] for v in by_output])
    spread = 4 * question.hessian_clip * variances.mean(axis=1).sum()
    return np.append(HESSIAN_PARTS[0] * hessians, HESSIAN_PARTS[1] * spread)


def _worst_norms(probabilities: Matrix, squares: Matrix) -> Matrix:
    """The norm of each row's gradient under its least likely label. `squares` is per residual.

    Scaling by the norm under its own label would shrink the rarer class more, and bias the model.
    """
    if probabilities.shape[1] == 1:
        return np.asarray(np.maximum(probabilities, 1 - probabilities) * np.sqrt(squares))
    changes = ((1 - 2 * probabilities) * squares).max(axis=1, keepdims=True)
    total = (probabilities**2 * squares).sum(axis=1, keepdims=True)
    return np.asarray(np.sqrt(total * (1 + 1e-9) + changes))


def flat_curvature(x: Matrix, targets: Matrix, weights: Matrix, row_weights: Matrix) -> Matrix:
    """As `curvature`, but every row has the mean variance, so all Hessians are one matrix scaled.

    True ones weigh the rows anew in each round, and two of them can be solved for few rows.
    """
    design, parts = np.pad(x, [(0, 0), (0, 1)], constant_values=1), []
    weighted = design.T * row_weights
    products = (weighted @ design)[np.triu_indices(len(weighted))]
    for score, target in zip((design @ weights[:, :, 0]).T, targets.T, strict=True):
        loss = row_weights @ np.minimum(LOGISTIC.value(score, target), ROW_LIMIT)
        variance = np.average(LOGISTIC.hessian(score), weights=row_weights)
        parts += [
            np.array([loss]),
            weighted @ LOGISTIC.gradient(score, target),
            variance * products,
        ]
    return np.concatenate(parts)


def curvature(x: Matrix, targets: Matrix, weights: Matrix) -> Matrix:
    design, parts = np.pad(x, [(0, 0), (0, 1)], constant_values=1), []
    for score, target in zip((design @ weights[:, :, 0]).T, targets.T, strict=True):
        loss = np.minimum(LOGISTIC.value(score, target), ROW_LIMIT).sum()
        hessian = design.T @ (design * LOGISTIC.hessian(score)[:, None])
        upper = hessian[np.triu_indices(len(hessian))]
        parts += [np.array([loss]), design.T @ LOGISTIC.gradient(score, target), upper]
    return np.concatenate(parts)
