"""Train a linear regression, or a logistic one with a line for its sigmoid, by cross-products.

`cross_products` says what is opened. The guest solves one linear system, or with an L1 penalty
minimises the same quadratic in `proximal_rounds`.
"""

import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.progress import Progress
from vfl._ml.outputs import Outputs
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.leverage import check_weighted_sums
from vfl._vertical.linear import cross_products as cross
from vfl._vertical.linear import quadratic
from vfl._vertical.linear.collinearity import Collinearity
from vfl._vertical.linear.column_exchange import guest_exchange, host_exchange
from vfl._vertical.linear.dithering import blurred
from vfl._vertical.linear.final_weights import FinalWeights, Solution, host_part
from vfl._vertical.linear.lasso import Pull
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.planning import Agreement
from vfl._vertical.linear.proximal_rounds import GuestRounds, HostRounds, LastStiffness
from vfl._vertical.linear.whitening import Block, secret_transform
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers

_TOLERANCE = 3e-4
"""Of an L1 fit, in standard errors if the residuals are as spread as the label."""


def guest_solve(
    name: str,
    hosts: list[Channel],
    plan: Agreement,
    outputs: Outputs,
    workers: Workers,
    progress: Progress,
) -> Solution:
    terms = plan.terms
    scales = plan.scales()
    transform = secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.ridge, intercept=True)
    vectors = quadratic.normal_vectors(block, outputs, weighted=terms.weighted)
    if terms.weighted:
        check_weighted_sums(vectors, terms.floors)
    vectors[:, -outputs.count :] = blurred(vectors[:, -outputs.count :], max(plan.host_widths))
    tick = progress.stage("Encrypted cross-products")
    side = guest_exchange(hosts, block, plan, scales, workers, tick)
    crosses = cross.guest_cross(hosts, side, vectors, tick)
    between = cross.guest_relay_cross(hosts, plan.host_widths, scales)
    if terms.weighted:
        tick = progress.stage("Class weights")
        width = plan.host_widths[0]
        grams = [cross.guest_weighted_gram(hosts[0], side, outputs.weights, width, tick)]
    else:
        grams = [np.tile(plan.rows * np.eye(w), (outputs.count, 1, 1)) for w in plan.host_widths]
    systems = quadratic.normal_equations(block, vectors, crosses, grams, between)
    names = [name, *(host.peer for host in hosts)]
    checks = [Collinearity(plan, block, names, left / plan.rows) for left, _ in systems]
    if terms.lasso:
        return _sparse_solution(GuestRounds(hosts, plan, transform), plan, block, systems, checks)
    weights = quadratic.least_squares(systems, scales)
    for check, found, (_, right) in zip(checks, weights.T, systems, strict=True):
        check.check_left_out(found, right / plan.rows)
        check.check_solution(found)
    return Solution(block, plan.by_party(weights * terms.unit), [1] * outputs.count)


def host_solve(guest: Channel, request: Request, plan: Agreement, workers: Workers) -> LinearPart:
    terms = plan.terms
    scales = plan.scales()
    transform = secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.ridge, intercept=False)
    side = host_exchange(guest, request.position, block, plan, scales, workers)
    cross.host_cross(guest, side, terms.vectors(plan.guest_width))
    cross.host_cross_with_hosts(guest, side, plan.host_widths[: request.position])
    if terms.weighted:
        cross.host_weighted_gram(guest, side, terms.outputs)
    if terms.lasso:
        rounds = HostRounds(guest, plan, transform)
        return rounds.finish(rounds.answer_until(LastStiffness))
    return host_part(block, terms.outputs, guest.receive(FinalWeights))


def _sparse_solution(
    rounds: GuestRounds,
    plan: Agreement,
    block: Block,
    systems: list[tuple[Matrix, Matrix]],
    checks: list[Collinearity],
) -> Solution:
    curvature, zero = plan.terms.loss.typical_curvature, np.zeros(len(systems[0][1]))
    pulls = [Pull(zero) for _ in systems]
    points = [
        rounds.minimise(pull, curvature * left, zero, -curvature * right, _TOLERANCE)
        for pull, (left, right) in zip(pulls, systems, strict=True)
    ]
    for check, pull, point in zip(checks, pulls, points, strict=True):
        check.check_rounds(pull)
        check.check_solution(point)
    targets, own = rounds.finish(pulls, np.column_stack(points))
    targets[0] *= plan.terms.unit
    converged = not any(pull.exhausted for pull in pulls)
    return Solution(block, plan.by_party(targets), [1] * len(pulls), converged, False, own, pulls)
