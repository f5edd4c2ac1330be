"""What the guest computes from cross-products: a start for the search, or the Taylor model."""

import math

import numpy as np

from vfl._vertical.bfgs import Search
from vfl._vertical.encoding import Matrix
from vfl._vertical.labels import Problems
from vfl._vertical.scales import Scales
from vfl._vertical.whitening import Block

_TOLERANCE = 3e-3
"""On the Newton decrement. The step that follows leaves probabilities within about 1e-4."""
_NOISE_MARGIN = 8


def joint_matrix(diagonal: list[Matrix], upper: dict[tuple[int, int], Matrix]) -> Matrix:
    """Assemble a symmetric matrix from its blocks, which are indexed by party."""
    blocks = upper | {(j, i): block.T for (i, j), block in upper.items()}
    blocks |= {(i, i): block for i, block in enumerate(diagonal)}
    return np.block([[blocks[i, j] for j in range(len(diagonal))] for i in range(len(diagonal))])


def inverse(correlations: Matrix, scales: Scales) -> Matrix:
    """Invert, leaving out directions that only rounding tells from zero.

    They arise where parties hold the same column and there is little penalty.
    """
    values, vectors = np.linalg.eigh(correlations)
    kept = values > _NOISE_MARGIN * math.sqrt(len(values)) * scales.cross_product_noise
    return np.asarray((vectors[:, kept] / values[kept]) @ vectors[:, kept].T)


def base_rates(problems: Problems) -> Matrix:
    return np.asarray(np.average(problems.targets, axis=0, weights=problems.weights))


def first_residuals(problems: Problems) -> Matrix:
    """The residuals of the model with an intercept alone, which the guest knows by itself."""
    return np.asarray(problems.weights * (base_rates(problems) - problems.targets))


def start_searches(
    problems: Problems, correlations: Matrix, gradients: Matrix, scales: Scales
) -> list[Search]:
    """`gradients` has a row for each problem: every party's columns times `first_residuals`."""
    precision = inverse(correlations, scales)
    searches = []
    mean_weights = problems.weights.mean(axis=0)
    for rate, weight, gradient in zip(base_rates(problems), mean_weights, gradients, strict=True):
        weights = np.zeros(len(gradient))
        weights[0] = math.log(rate / (1 - rate))
        curvature = scales.rows * weight * rate * (1 - rate)
        tolerance = _TOLERANCE * math.sqrt(weight)
        searches.append(Search(weights, gradient, precision / curvature, tolerance))
    return searches


def taylor_vectors(block: Block, problems: Problems, *, weighted: bool) -> Matrix:
    """What each host's columns must be multiplied by: weighted columns, then weighted targets."""
    distinct = problems.weights.T if weighted else problems.weights.T[:1]
    targets = 4 * problems.weights * (problems.targets - 0.5)
    return np.hstack([*(block.matrix * weights[:, None] for weights in distinct), targets])


def taylor_weights(
    block: Block,
    vectors: Matrix,
    crosses: list[Matrix],
    host_grams: list[Matrix],
    between_hosts: dict[tuple[int, int], Matrix],
    scales: Scales,
) -> Matrix:
    """With sigmoid(z) = 1/2 + z/4 the loss is quadratic, and one linear system gives the model.

    `crosses` holds each host's columns times `vectors`, and `host_grams` each host's own block
    for each problem. The result has a column for each problem.
    """
    count, width = len(host_grams[0]), block.width
    own = vectors.T @ block.matrix
    solutions = []
    for problem in range(count):
        start = problem * width if len(own) > width + count else 0
        columns = slice(start, start + width)
        diagonal = [own[columns] + 4 * block.penalty_hessian, *(g[problem] for g in host_grams)]
        upper = {(0, host): cross[columns] for host, cross in enumerate(crosses, 1)}
        hessian = joint_matrix(diagonal, upper | between_hosts)
        targets = np.concatenate([sums[problem - count] for sums in [own, *crosses]])
        solutions.append(inverse(hessian / scales.rows, scales) @ targets / scales.rows)
    return np.column_stack(solutions)
