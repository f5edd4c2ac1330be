"""Train a linear regression, or a logistic one with a line for its sigmoid, by cross-products.

`cross_products` says what is opened. The guest solves one linear system.
"""

import numpy as np

from vfl._progress import Progress
from vfl._vertical import quadratic
from vfl._vertical.blurring import blurred
from vfl._vertical.leverage import check_weighted_sums
from vfl._vertical.parts import LinearPart
from vfl._vertical.problems import Problems
from vfl._vertical.protocols import cross_products as cross
from vfl._vertical.protocols.column_exchange import guest_exchange, host_exchange
from vfl._vertical.protocols.final_weights import FinalWeights, Solution, host_part
from vfl._vertical.protocols.handshake import Request
from vfl._vertical.protocols.planning import Agreement
from vfl._vertical.scales import Scales
from vfl._vertical.whitening import Block, secret_transform
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers


def guest_solve(
    hosts: list[Channel], plan: Agreement, problems: Problems, workers: Workers, progress: Progress
) -> Solution:
    terms = plan.terms
    scales = Scales(plan.rows, terms.key_bits, terms.loss)
    transform = secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.ridge, intercept=True)
    vectors = quadratic.normal_vectors(block, problems, weighted=terms.weighted)
    if terms.weighted:
        check_weighted_sums(vectors, terms.floors)
    vectors[:, -problems.count :] = blurred(vectors[:, -problems.count :], max(plan.host_widths))
    tick = progress.stage("Encrypted cross-products")
    side = guest_exchange(hosts, block, plan, scales, workers, tick)
    crosses = cross.guest_cross(hosts, side, vectors, tick)
    between = cross.guest_relay_cross(hosts, plan.host_widths, scales)
    if terms.weighted:
        tick = progress.stage("Class weights")
        width = plan.host_widths[0]
        grams = [cross.guest_weighted_gram(hosts[0], side, problems.weights, width, tick)]
    else:
        grams = [np.tile(plan.rows * np.eye(w), (problems.count, 1, 1)) for w in plan.host_widths]
    weights = quadratic.least_squares(block, vectors, crosses, grams, between, scales)
    return Solution(block, plan.by_party(weights * terms.unit), [1] * problems.count)


def host_solve(guest: Channel, request: Request, plan: Agreement, workers: Workers) -> LinearPart:
    terms = plan.terms
    scales = Scales(plan.rows, terms.key_bits, terms.loss)
    transform = secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.ridge, intercept=False)
    side = host_exchange(guest, request.position, block, plan, scales, workers)
    cross.host_cross(guest, side, terms.vectors(plan.guest_width))
    cross.host_cross_with_hosts(guest, side, plan.host_widths[: request.position])
    if terms.weighted:
        cross.host_weighted_gram(guest, side, terms.problems)
    return host_part(block, terms.problems, guest.receive(FinalWeights))
