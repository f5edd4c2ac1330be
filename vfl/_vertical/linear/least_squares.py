"""Train a linear regression, or a logistic one with the Taylor sigmoid, from cross-products alone.

The guest solves the normal equations, or with an L1 penalty minimises the same quadratic in
`proximal_rounds`.
"""

import math

import numpy as np

from vfl._base.arrays import Matrix
from vfl._data.encoding import feature_names
from vfl._ml.losses import SQUARED
from vfl._ml.outputs import Outputs
from vfl._vertical.dithering.roles import GuestDithering, HostDithering
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.leverage import check_weighted_sums
from vfl._vertical.linear import cross_products as cross
from vfl._vertical.linear.collinearity import Collinearity, pseudo_inverse
from vfl._vertical.linear.column_exchange import guest_exchange, host_exchange
from vfl._vertical.linear.final_weights import FinalWeights, Solution, host_part
from vfl._vertical.linear.held_columns import guest_tell_held, host_find_held
from vfl._vertical.linear.lasso import Splitting
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.planning import Agreement
from vfl._vertical.linear.proximal_rounds import GuestRounds, HostRounds, LastStepSize
from vfl._vertical.linear.whitening import Block, secret_transform

_TOLERANCE = 3e-4
"""Of an L1 fit, in standard errors if the residuals are as spread as the label."""
_LEAST_UNEXPLAINED = 0.01
"""Of the label's variance. Dithered sums cannot measure less."""


def guest_solve(
    job: GuestJob, plan: Agreement, outputs: Outputs, dithering: GuestDithering
) -> Solution:
    hosts, terms, scales = job.channels, plan.terms, plan.scales()
    transform = secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.ridge, intercept=True)
    vectors = _normal_vectors(block, outputs, weighted=terms.weighted)
    if terms.weighted:
        check_weighted_sums(vectors, terms.floors)
    labels = slice(-outputs.count, None)
    vectors[:, labels] = cross.dithered(vectors[:, labels], max(plan.host_widths))
    tick = job.progress.stage("Encrypted cross-products")
    side = guest_exchange(hosts, block, plan, scales, job.workers, tick)
    crosses = cross.guest_cross(hosts, side, vectors, tick)
    between = cross.guest_relay_cross(hosts, plan.host_widths, scales)
    shrinks = [_shrink(host.variance) for host in dithering.hosts]
    crosses = [sums * shrink for sums, shrink in zip(crosses, shrinks, strict=True)]
    between = {(i, j): sums * shrinks[i - 1] * shrinks[j - 1] for (i, j), sums in between.items()}
    if terms.weighted:
        tick = job.progress.stage("Class weights")
        width = plan.host_widths[0]
        gram = cross.guest_weighted_gram(hosts[0], side, outputs.weights, width, tick)
        squared_noise = dithering.hosts_variance * outputs.weights.sum(axis=0)
        grams = [gram * shrinks[0] ** 2 - np.multiply.outer(squared_noise, np.eye(width))]
    else:
        grams = [np.tile(plan.rows * np.eye(w), (outputs.count, 1, 1)) for w in plan.host_widths]
    systems = _normal_equations(block, vectors, crosses, grams, between)
    guest_tell_held(hosts, plan, block, systems[0][0] / systems[0][0][0, 0])
    noise = np.sqrt(dithering.hosts_variance * np.square(outputs.weights).sum(axis=0))
    systems = [
        (cross.positive_definite(left, deviation), right)
        for (left, right), deviation in zip(systems, noise, strict=True)
    ]
    names = [party.name for party in job.parties]
    checks = [Collinearity(plan, block, names, left / plan.rows) for left, _ in systems]
    solved = [pseudo_inverse(left / plan.rows, scales) @ right for left, right in systems]
    weights = np.column_stack(solved) / plan.rows
    unexplained = 1.0
    if terms.loss is SQUARED:
        explained = weights[:, 0] @ systems[0][1] / plan.rows
        total = outputs.targets.var()
        unexplained = 1 - explained * (1 + dithering.variance) / total
    dithering.warn(max(unexplained, _LEAST_UNEXPLAINED))
    if terms.lasso:
        return _sparse_solution(GuestRounds(hosts, plan, transform), plan, block, systems, checks)
    for check, found, (_, right) in zip(checks, weights.T, systems, strict=True):
        check.check_left_out(found, right / plan.rows)
        check.check_solution(found)
    return Solution(block, plan.by_party(weights * terms.unit), [1] * outputs.count)


def host_solve(
    job: HostJob, plan: Agreement, dithering: HostDithering
) -> tuple[LinearPart, list[str]]:
    """Return its weights, and the columns that the guest holds too."""
    guest, position, terms = job.guest, job.request.position, plan.terms
    transform = secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.ridge, intercept=False)
    opened = block
    if variance := dithering.noise.variance:
        names = feature_names(plan.features.encoders)
        opened = block.dithered(dithering.draws([f"feature {n}" for n in names]), _shrink(variance))
    side = host_exchange(guest, position, opened, plan, plan.scales(), job.workers)
    cross.host_cross(guest, side, terms.vectors(plan.guest_width))
    cross.host_cross_with_hosts(guest, side, plan.host_widths[:position])
    if terms.weighted:
        cross.host_weighted_gram(guest, side, terms.outputs)
    held = host_find_held(guest, plan.features, transform)
    if terms.lasso:
        rounds = HostRounds(guest, plan, transform)
        return rounds.finish(rounds.answer_until(LastStepSize)), held
    return host_part(block, terms.outputs, guest.receive(FinalWeights)), held


def _shrink(variance: float) -> float:
    """Brings dithered columns back to a root mean square of at most 1."""
    return 1 + 1.5 * math.sqrt(variance)


def _normal_vectors(block: Block, outputs: Outputs, *, weighted: bool) -> Matrix:
    """What each host's columns must be multiplied by: weighted columns, then weighted targets."""
    distinct = outputs.weights.T if weighted else outputs.weights.T[:1]
    targets = outputs.weights * outputs.loss.link(outputs.targets)
    return np.hstack([*(block.matrix * weights[:, None] for weights in distinct), targets])


def _normal_equations(
    block: Block,
    vectors: Matrix,
    crosses: list[Matrix],
    host_grams: list[Matrix],
    between_hosts: dict[tuple[int, int], Matrix],
) -> list[tuple[Matrix, Matrix]]:
    """Return a matrix and a right-hand side for each output.

    `crosses` holds each host's columns times `vectors`, and `host_grams` each host's own block
    for each output.
    """
    count, width = len(host_grams[0]), block.width
    own = vectors.T @ block.matrix
    systems = []
    for output in range(count):
        start = output * width if len(own) > width + count else 0
        columns = slice(start, start + width)
        diagonal = [own[columns] + block.penalty_hessian, *(g[output] for g in host_grams)]
        upper = {(0, host): sums[columns] for host, sums in enumerate(crosses, 1)}
        hessian = cross.joint_matrix(diagonal, upper | between_hosts)
        targets = np.concatenate([sums[output - count] for sums in [own, *crosses]])
        systems.append((hessian, targets))
    return systems


def _sparse_solution(
    rounds: GuestRounds,
    plan: Agreement,
    block: Block,
    systems: list[tuple[Matrix, Matrix]],
    checks: list[Collinearity],
) -> Solution:
    curvature, zero = plan.terms.loss.typical_curvature, np.zeros(len(systems[0][1]))
    splittings = [Splitting(zero) for _ in systems]
    points = [
        rounds.minimise(splitting, curvature * left, zero, -curvature * right, _TOLERANCE)
        for splitting, (left, right) in zip(splittings, systems, strict=True)
    ]
    for check, splitting, point in zip(checks, splittings, points, strict=True):
        check.check_rounds(splitting)
        check.check_solution(point)
    targets, own = rounds.finish(splittings, np.column_stack(points))
    targets[0] *= plan.terms.unit
    converged = not any(splitting.exhausted for splitting in splittings)
    return Solution(
        block, plan.by_party(targets), [1] * len(splittings), converged, False, own, splittings
    )
