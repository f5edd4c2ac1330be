"""Train a logistic regression on aligned rows, once the parties have agreed on a plan.

The guest runs the optimiser. It knows a host's weights only in coordinates that the host has
whitened and secretly rotated. `cross_products` and `gradient` say what each step opens.

Guest learns: besides those sums, each host's one-number share of the intercept.
Host learns:  its own weights, and how many passes were made.
"""

from dataclasses import dataclass

import numpy as np

from vfl._progress import Progress
from vfl._vertical import newton_start
from vfl._vertical.checkpoints import GuestCheckpoint, HostCheckpoint, Slot
from vfl._vertical.encoding import Matrix
from vfl._vertical.labels import Problems
from vfl._vertical.parts import LinearPart
from vfl._vertical.protocols import cross_products as cross
from vfl._vertical.protocols.cross_products import Side
from vfl._vertical.protocols.gradient import Lead, Step, guest_gradient, host_gradient
from vfl._vertical.protocols.handshake import Request
from vfl._vertical.protocols.host_streams import guest_relay_keys, host_streams
from vfl._vertical.protocols.planning import Agreement, Terms
from vfl._vertical.scales import Scales
from vfl._vertical.whitening import Block, secret_transform
from vfl_crypto import row_products
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array
from vfl_crypto.column_products import Multiplier, Owner, receive_columns
from vfl_crypto.workers import Workers


class FinalWeights(Message, tag="train/final-weights/1"):
    """Guest to host: the host's weights for every problem, in its secret coordinates."""

    weights: bytes


class InterceptShare(Message, tag="train/intercept-share/1"):
    """Host to guest, once its part is stored: its term of the score when its columns are zero."""

    share: bytes


@dataclass(frozen=True, repr=False)
class Solution:
    block: Block
    weights: list[Matrix]
    """A block for each party, the guest's first, with a column for each problem."""
    passes: list[int]
    converged: bool = True
    out_of_range: bool = False


def guest_train_exact(
    hosts: list[Channel],
    terms: Terms,
    plan: Agreement,
    problems: Problems,
    slot: Slot[GuestCheckpoint],
    saved: GuestCheckpoint | None,
    fingerprint: str,
    workers: Workers,
    progress: Progress,
) -> Solution:
    """`saved` is the checkpoint to continue, if the plan is to resume."""
    lead = hosts[0]
    scales = Scales(len(problems.targets), terms.key_bits, exact=True)
    transform = saved.transform if saved else secret_transform(plan.features, terms.penalty)
    block = Block(plan.features, transform, terms.penalty, intercept=True)
    columns = scales.feature.encode(block.matrix)
    tick = progress.stage("Encrypting columns")
    owner, messages = Owner.encrypt(scales.layout(block.width), columns, workers, tick)
    encrypted = _receive_host_columns(hosts, plan, scales)
    while messages:
        lead.send(messages.pop(0))
    host_columns = _multipliers(encrypted, plan, scales, workers)

    if saved is None:
        tick = progress.stage("Cross-products")
        residuals = newton_start.first_residuals(problems)
        vectors = np.hstack([block.matrix[:, 1:], residuals])
        crosses = [
            cross.guest_cross(host, theirs, vectors, scales, workers, tick)
            for host, theirs in zip(hosts, host_columns, strict=True)
        ]
        upper = cross.guest_relay_cross(hosts, encrypted, plan.host_widths, scales)
        for party, sums in enumerate(crosses, 1):
            # A host's columns are centred, so their products with the intercept are zero.
            upper[0, party] = np.pad(sums[: plan.guest_width], [(1, 0), (0, 0)])
        diagonal = [scales.rows * np.eye(width) for width in [block.width, *plan.host_widths]]
        correlations = newton_start.joint_matrix(diagonal, upper) / scales.rows
        gradients = np.hstack(
            [residuals.T @ block.matrix, *(s[plan.guest_width :] for s in crosses)]
        )
        searches = newton_start.start_searches(problems, correlations, gradients, scales)
        saved = GuestCheckpoint(plan.run, fingerprint, transform, correlations, searches)
        slot.write(saved)
    del encrypted

    guest_relay_keys(hosts)
    lattice = row_products.KeyHolder(lead, workers)
    side = Side(block, columns, owner, scales, workers)
    noise = scales.residual_noise**2 * scales.rows * saved.correlations
    tick = progress.stage("Training (resumed)" if plan.resumed else "Training")
    for problem, search in enumerate(saved.searches):
        targets, row_weights = problems.targets[:, problem], problems.weights[:, problem]
        while not (
            search.is_settled(noise) or search.out_of_range or search.passes >= terms.max_passes
        ):
            weights = _by_party(search.proposal(), plan)
            search.update(
                guest_gradient(hosts, side, lattice, host_columns, targets, row_weights, weights)
            )
            slot.write(saved)
            tick((problem + search.fraction_done()) / problems.count)

    # Near the optimum the next step is safe to take unchecked.
    final = [s.proposal() if s.is_settled(noise) else s.weights for s in saved.searches]
    return Solution(
        block,
        _by_party(np.column_stack(final), plan),
        [search.passes for search in saved.searches],
        all(search.has_converged(noise) for search in saved.searches),
        any(search.out_of_range for search in saved.searches),
    )


def host_train_exact(
    guest: Channel,
    request: Request,
    terms: Terms,
    plan: Agreement,
    slot: Slot[HostCheckpoint],
    saved: HostCheckpoint | None,
    fingerprint: str,
    workers: Workers,
) -> LinearPart:
    scales = Scales(len(plan.features.matrix), terms.key_bits, exact=True)
    transform = saved.transform if saved else secret_transform(plan.features, terms.penalty)
    side = _send_host_columns(guest, plan, transform, terms, scales, workers)
    if request.position == 0:
        layout = scales.layout(plan.guest_width + 1)
        guest_columns = Multiplier(layout, receive_columns(guest, layout), workers)

    if saved is None:
        cross.host_cross(guest, side.owner, plan.guest_width + terms.problems, workers)
        cross.host_cross_with_hosts(guest, request.position, plan.host_widths, side)
        slot.write(HostCheckpoint(plan.run, fingerprint, transform))

    streams = host_streams(guest, request)
    lead = None
    if request.position == 0:
        lead = Lead(row_products.Multiplier(guest, workers), guest_columns)
    passes_left = terms.max_passes * terms.problems
    while isinstance(message := guest.receive(Step, FinalWeights), Step):
        passes_left -= 1
        require(passes_left >= 0, "more steps than were agreed")
        host_gradient(guest, side, lead, streams, message)
    assert isinstance(message, FinalWeights)
    return _host_part(side.block, terms, message)


def guest_train_taylor(
    hosts: list[Channel],
    terms: Terms,
    plan: Agreement,
    problems: Problems,
    workers: Workers,
    progress: Progress,
) -> Solution:
    scales = Scales(len(problems.targets), terms.key_bits, exact=False)
    transform = secret_transform(plan.features, terms.penalty)
    block = Block(plan.features, transform, terms.penalty, intercept=True)
    tick = progress.stage("Encrypted cross-products")
    encrypted = _receive_host_columns(hosts, plan, scales)
    vectors = newton_start.taylor_vectors(block, problems, weighted=terms.weighted)
    crosses = [
        cross.guest_cross(host, theirs, vectors, scales, workers, tick)
        for host, theirs in zip(hosts, _multipliers(encrypted, plan, scales, workers), strict=True)
    ]
    between = cross.guest_relay_cross(hosts, encrypted, plan.host_widths, scales)
    if terms.weighted:
        tick = progress.stage("Class weights")
        width = plan.host_widths[0]
        grams = [
            cross.guest_weighted_gram(hosts[0], problems.weights, width, scales, workers, tick)
        ]
    else:
        grams = [np.tile(scales.rows * np.eye(w), (problems.count, 1, 1)) for w in plan.host_widths]
    weights = newton_start.taylor_weights(block, vectors, crosses, grams, between, scales)
    return Solution(block, _by_party(weights, plan), [1] * problems.count)


def host_train_taylor(
    guest: Channel, request: Request, terms: Terms, plan: Agreement, workers: Workers
) -> LinearPart:
    scales = Scales(len(plan.features.matrix), terms.key_bits, exact=False)
    transform = secret_transform(plan.features, terms.penalty)
    side = _send_host_columns(guest, plan, transform, terms, scales, workers)
    vectors = (plan.guest_width + 1) * (terms.problems if terms.weighted else 1) + terms.problems
    cross.host_cross(guest, side.owner, vectors, workers)
    cross.host_cross_with_hosts(guest, request.position, plan.host_widths, side)
    if terms.weighted:
        cross.host_weighted_gram(guest, terms.problems, side)
    return _host_part(side.block, terms, guest.receive(FinalWeights))


def guest_finish(hosts: list[Channel], solution: Solution) -> list[Matrix]:
    """Return each host's share of the intercept."""
    for host, weights in zip(hosts, solution.weights[1:], strict=True):
        host.send(FinalWeights(pack_array(weights, "<f8")))
    problems = len(solution.passes)
    return [unpack_array(host.receive(InterceptShare).share, "<f8", problems) for host in hosts]


def host_finish(guest: Channel, part: LinearPart) -> None:
    guest.send(InterceptShare(pack_array(part.intercept_share(), "<f8")))


def _send_host_columns(
    guest: Channel,
    plan: Agreement,
    transform: Matrix,
    terms: Terms,
    scales: Scales,
    workers: Workers,
) -> Side:
    block = Block(plan.features, transform, terms.penalty, intercept=False)
    columns = scales.feature.encode(block.matrix)
    owner, messages = Owner.encrypt(scales.layout(block.width), columns, workers)
    for message in messages:
        guest.send(message)
    return Side(block, columns, owner, scales, workers)


def _receive_host_columns(
    hosts: list[Channel], plan: Agreement, scales: Scales
) -> list[list[Message]]:
    layouts = map(scales.layout, plan.host_widths)
    return [receive_columns(host, layout) for host, layout in zip(hosts, layouts, strict=True)]


def _multipliers(
    encrypted: list[list[Message]], plan: Agreement, scales: Scales, workers: Workers
) -> list[Multiplier]:
    pairs = zip(plan.host_widths, encrypted, strict=True)
    return [Multiplier(scales.layout(width), messages, workers) for width, messages in pairs]


def _by_party(weights: Matrix, plan: Agreement) -> list[Matrix]:
    return np.split(weights, np.cumsum([plan.guest_width + 1, *plan.host_widths[:-1]]))


def _host_part(block: Block, terms: Terms, final: FinalWeights) -> LinearPart:
    return LinearPart.of(block, unpack_array(final.weights, "<f8", block.width, terms.problems))
