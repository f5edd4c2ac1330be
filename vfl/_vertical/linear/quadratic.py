"""What the guest computes from cross-products: a start for the search, or a whole model."""

import math

import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.bfgs import Search
from vfl._ml.outputs import Outputs
from vfl._vertical.linear.scales import Scales
from vfl._vertical.linear.whitening import Block

_TOLERANCE = 3e-3
"""On the Newton decrement. The step that follows leaves probabilities within about 1e-4."""
_NOISE_MARGIN = 8


def joint_matrix(diagonal: list[Matrix], upper: dict[tuple[int, int], Matrix]) -> Matrix:
    """Assemble a symmetric matrix from its blocks, which are indexed by party."""
    blocks = upper | {(j, i): block.T for (i, j), block in upper.items()}
    blocks |= {(i, i): block for i, block in enumerate(diagonal)}
    return np.block([[blocks[i, j] for j in range(len(diagonal))] for i in range(len(diagonal))])


def inverse(correlations: Matrix, scales: Scales, *, keep_flat: bool = False) -> Matrix:
    """Invert, leaving out directions that only rounding tells from zero.

    They arise where parties hold the same column and there is little penalty. An L1 penalty
    may need to move along them, so `keep_flat` gives them the least curvature that counts.
    """
    values, vectors = np.linalg.eigh(correlations)
    least = least_curvature(len(values), scales)
    kept = (values > least) | keep_flat
    return np.asarray((vectors[:, kept] / np.maximum(values[kept], least)) @ vectors[:, kept].T)


def telling_directions(correlations: Matrix, scales: Scales) -> Matrix:
    """Those that `inverse` keeps, as columns."""
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(vectors[:, values > least_curvature(len(values), scales)])


def least_curvature(width: int, scales: Scales) -> float:
    """Below this, the rounding of the cross-products could be all that a direction has."""
    return _NOISE_MARGIN * math.sqrt(width) * scales.cross_product_noise


def start_searches(
    outputs: Outputs, correlations: Matrix, gradients: Matrix, scales: Scales, *, lasso: bool
) -> list[Search]:
    """`gradients` has a row for each output: every party's columns times the null residuals."""
    precision = inverse(correlations, scales, keep_flat=lasso)
    searches = []
    null = outputs.null_model()
    for output, gradient in enumerate(gradients):
        weights = np.zeros(len(gradient))
        weights[0] = null.intercepts[output]
        tolerance = _TOLERANCE * math.sqrt(outputs.weights[:, output].mean())
        inverse_hessian = precision / (scales.rows * null.curvatures[output])
        searches.append(Search(weights, gradient, inverse_hessian, tolerance))
    return searches


def normal_vectors(block: Block, outputs: Outputs, *, weighted: bool) -> Matrix:
    """What each host's columns must be multiplied by: weighted columns, then weighted targets."""
    distinct = outputs.weights.T if weighted else outputs.weights.T[:1]
    targets = outputs.weights * outputs.loss.link(outputs.targets)
    return np.hstack([*(block.matrix * weights[:, None] for weights in distinct), targets])


def normal_equations(
    block: Block,
    vectors: Matrix,
    crosses: list[Matrix],
    host_grams: list[Matrix],
    between_hosts: dict[tuple[int, int], Matrix],
) -> list[tuple[Matrix, Matrix]]:
    """When the loss is quadratic, one linear system gives the model.

    `crosses` holds each host's columns times `vectors`, and `host_grams` each host's own block
    for each output. The result has a matrix and a right-hand side for each output.
    """
    count, width = len(host_grams[0]), block.width
    own = vectors.T @ block.matrix
    systems = []
    for output in range(count):
        start = output * width if len(own) > width + count else 0
        columns = slice(start, start + width)
        diagonal = [own[columns] + block.penalty_hessian, *(g[output] for g in host_grams)]
        upper = {(0, host): cross[columns] for host, cross in enumerate(crosses, 1)}
        hessian = joint_matrix(diagonal, upper | between_hosts)
        targets = np.concatenate([sums[output - count] for sums in [own, *crosses]])
        systems.append((hessian, targets))
    return systems


def least_squares(systems: list[tuple[Matrix, Matrix]], scales: Scales) -> Matrix:
    """With a column for each output."""
    rows = scales.rows
    return np.column_stack([inverse(left / rows, scales) @ right / rows for left, right in systems])
