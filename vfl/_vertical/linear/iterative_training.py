"""Train a logistic or Poisson regression: cross-products give a start, each pass a gradient.

The guest runs the optimiser. It knows a host's weights only in coordinates that the host has
whitened and secretly rotated. `cross_products` and `gradient` say what each step opens.
With an L1 penalty, `proximal_rounds` aims each step. A long table begins with `warm_start`.
A resumed run repeats no finished pass, and has fresh keys and masks.
"""

import math
from dataclasses import replace

import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.progress import Progress
from vfl._ml.bfgs import Search
from vfl._ml.losses import POISSON
from vfl._ml.outputs import Outputs
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.resuming import Resumption
from vfl._vertical.job.shared_rows import SharedRows
from vfl._vertical.linear import cross_products as cross
from vfl._vertical.linear import quadratic
from vfl._vertical.linear.checkpoints import GuestCheckpoint, HostCheckpoint
from vfl._vertical.linear.collinearity import Collinearity
from vfl._vertical.linear.column_exchange import Side, guest_exchange, host_exchange
from vfl._vertical.linear.dithering import blurred
from vfl._vertical.linear.final_weights import FinalWeights, Solution, host_part
from vfl._vertical.linear.gradient import Step, guest_gradient, host_gradient
from vfl._vertical.linear.lasso import Pull
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.planning import SAMPLE_PASSES, Agreement
from vfl._vertical.linear.proximal_rounds import GuestRounds, HostRounds, LastStiffness
from vfl._vertical.linear.shortcuts import Shortcuts
from vfl._vertical.linear.warm_start import guest_warm_start, host_warm_start
from vfl._vertical.linear.whitening import Block, secret_transform
from vfl._vertical.mpc.group import Group
from vfl._vertical.mpc.sigmoid import EXACT_ERROR
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.workers import Tick, Workers


def guest_iterate(
    name: str,
    hosts: list[Channel],
    plan: Agreement,
    outputs: Outputs,
    rows: SharedRows,
    resumption: Resumption[GuestCheckpoint],
    workers: Workers,
    progress: Progress,
) -> Solution:
    terms, saved = plan.terms, resumption.saved
    scales = plan.scales()
    transform = saved.transform if saved else secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.penalty, intercept=True)
    side = guest_exchange(hosts, block, plan, scales, workers, progress.stage("Encrypting columns"))
    if terms.loss is POISSON:  # Its passes lack the sigmoid's noise, so it needs dithering.
        outputs = replace(outputs, targets=blurred(outputs.targets, max(plan.host_widths)))

    if saved is None:
        start = _guest_start(hosts, side, plan, outputs, progress.stage("Cross-products"))
        saved = GuestCheckpoint(resumption.run, resumption.fingerprint, transform, *start)
        resumption.slot.write(saved)

    group = Group.at_guest(hosts, workers)
    shortcuts = [Shortcuts(plan, block, each, saved.correlations) for each in outputs.weights.T]
    names = [name, *(host.peer for host in hosts)]
    collinearity = Collinearity(plan, block, names, saved.correlations)
    warmed = []
    if plan.sample_rows and not resumption.saved:
        saved.sample_passes = SAMPLE_PASSES * outputs.count
        resumption.slot.write(saved)
        so_far = outputs, saved.searches, shortcuts, collinearity, rows.sample(plan.sample_rows)
        warmed = guest_warm_start(group, side, plan, *so_far, progress.stage("On a sample"))
        saved.sample_passes = sum(search.passes for search in warmed)
    tick = progress.stage("Training")
    rounds = GuestRounds(hosts, plan, transform) if terms.lasso else None

    def gradient_at(output: int, weights: Matrix, error: float) -> tuple[Matrix, float] | None:
        at = plan.by_party(weights), collinearity.score_bound(weights, certain=error == EXACT_ERROR)
        return guest_gradient(group, side, terms, outputs, output, *at, error)

    final, converged = [], True
    for output, search in enumerate(saved.searches):
        noise = scales.residual_noise**2 * plan.rows * saved.correlations
        shortcut, residuals = shortcuts[output], outputs.null_model().residuals[:, output]
        if warmed:
            # A sample's optimum is more than a standard error off in each direction.
            error, gradient_error = shortcut.sigmoid_error(search, math.sqrt(len(search.weights)))
            opened = gradient_at(output, warmed[output].proposal(), error)
            search.warm_start(warmed[output], opened and opened[0], gradient_error)
            resumption.slot.write(saved)
        pull = Pull(np.zeros(len(search.weights)))
        if output < len(saved.pulls):
            pull = saved.pulls[output]
        elif rounds:
            rounds.aim(pull, search)
            saved.pulls.append(pull)
            resumption.slot.write(saved)
        while not (
            (search.is_settled(noise) and not collinearity.widen(search, residuals))
            or search.out_of_range
            or search.passes >= plan.max_passes
            or pull.exhausted
        ):
            error, gradient_error = shortcut.sigmoid_error(search, search.decrement)
            collinearity.check_resolution(search, settled=False)
            gradient = None
            if opened := gradient_at(output, search.proposal(), error):
                gradient = opened[0] + pull.subgradient
                noise = opened[1] ** 2 * plan.rows * saved.correlations
            search.update(gradient, gradient_error)
            if not collinearity.is_widened(search):  # The estimate lacks the flat directions.
                shortcut.estimate_hessian(search)
            if rounds and search.has_moved:
                rounds.aim(pull, search)
            resumption.slot.write(saved)
            tick((output + search.fraction_done()) / outputs.count)
        # Near the optimum the next step is safe to take unchecked.
        final.append(search.proposal() if search.is_settled(noise) else search.weights)
        collinearity.check_resolution(search, settled=True)
        collinearity.check_rounds(pull)
        collinearity.check_shortfall(search, noise)
        converged &= search.has_converged(noise) and not pull.exhausted

    ends, sparse = np.column_stack(final), None
    if rounds:
        ends, sparse = rounds.finish(saved.pulls, ends)
    return Solution(
        block,
        plan.by_party(ends),
        [search.passes for search in saved.searches],
        converged,
        any(search.out_of_range for search in saved.searches),
        sparse,
        saved.pulls,
        saved.sample_passes,
    )


def host_iterate(
    guest: Channel,
    request: Request,
    plan: Agreement,
    rows: SharedRows,
    resumption: Resumption[HostCheckpoint],
    workers: Workers,
) -> LinearPart:
    terms, saved = plan.terms, resumption.saved
    scales = plan.scales()
    transform = saved.transform if saved else secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.penalty, intercept=False)
    side = host_exchange(guest, request.position, block, plan, scales, workers)

    if saved is None:
        resumption.slot.write(HostCheckpoint(resumption.run, resumption.fingerprint, transform))
        cross.host_cross(guest, side, plan.guest_width + terms.outputs)
        cross.host_cross_with_hosts(guest, side, plan.host_widths[: request.position])

    group = Group.at_host(guest, request.position, request.hosts, workers)
    if plan.sample_rows and not resumption.saved:
        host_warm_start(group, side, plan, rows.sample(plan.sample_rows))
    passes_left = plan.max_passes * terms.outputs
    rounds = HostRounds(guest, plan, transform) if terms.lasso else None

    def receive() -> Message:
        if rounds:
            return rounds.answer_until(Step, LastStiffness)
        return guest.receive(Step, FinalWeights)

    while isinstance(message := receive(), Step):
        passes_left -= 1
        require(passes_left >= 0, "more steps than were agreed")
        host_gradient(group, side, terms, message)
    if rounds:
        return rounds.finish(message)
    assert isinstance(message, FinalWeights)
    return host_part(block, terms.outputs, message)


def _guest_start(
    hosts: list[Channel], side: Side, plan: Agreement, outputs: Outputs, tick: Tick
) -> tuple[Matrix, list[Search]]:
    """Return the correlations of all parties' columns, and a search for each output."""
    own, width = side.block.matrix, plan.guest_width
    residuals = blurred(outputs.null_model().residuals, max(plan.host_widths))
    crosses = cross.guest_cross(hosts, side, np.hstack([own[:, 1:], residuals]), tick)
    upper = cross.guest_relay_cross(hosts, plan.host_widths, side.scales)
    for party, sums in enumerate(crosses, 1):
        # A host's columns are centred, so their products with the intercept are zero.
        upper[0, party] = np.pad(sums[:width], [(1, 0), (0, 0)])
    diagonal = [plan.rows * np.eye(size) for size in [width + 1, *plan.host_widths]]
    correlations = quadratic.joint_matrix(diagonal, upper) / plan.rows
    gradients = np.hstack([residuals.T @ own, *(sums[width:] for sums in crosses)])
    lasso = bool(plan.terms.lasso)
    searches = quadratic.start_searches(outputs, correlations, gradients, side.scales, lasso=lasso)
    return correlations, searches
