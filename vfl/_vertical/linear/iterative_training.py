"""Train a logistic or Poisson regression: cross-products give a start, and each pass a gradient.

The guest runs the optimiser, in coordinates that each host has whitened and secretly rotated. With
an L1 penalty, `proximal_rounds` aims each step. A long table begins with `warm_start`. A resumed
run repeats no finished pass, and has fresh keys and masks.
"""

import math
from dataclasses import replace

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.storage import Array
from vfl._ml.bfgs import Search
from vfl._ml.losses import POISSON
from vfl._ml.outputs import Outputs
from vfl._vertical.dithering.roles import RESIDUAL_SPREAD, GuestDithering, HostDithering
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.resuming import Resumable, Resumption
from vfl._vertical.job.shared_rows import SharedRows
from vfl._vertical.linear import cross_products as cross
from vfl._vertical.linear.acceleration import Accelerator
from vfl._vertical.linear.collinearity import Collinearity, pseudo_inverse
from vfl._vertical.linear.column_exchange import Side, guest_exchange, host_exchange
from vfl._vertical.linear.final_weights import FinalWeights, Solution, host_part
from vfl._vertical.linear.gradient import Step, guest_gradient, host_gradient
from vfl._vertical.linear.held_columns import guest_tell_held, host_find_held
from vfl._vertical.linear.lasso import Splitting
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.planning import SAMPLE_PASSES, Agreement
from vfl._vertical.linear.proximal_rounds import GuestRounds, HostRounds, LastStepSize
from vfl._vertical.linear.scales import Scales
from vfl._vertical.linear.warm_start import guest_warm_start, host_warm_start
from vfl._vertical.linear.whitening import Block, secret_transform
from vfl._vertical.mpc.sigmoid import EXACT_ERROR
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.workers import Tick

_TOLERANCE = 3e-3
"""On the Newton decrement. The step that follows leaves probabilities within about 1e-4."""
_FLAT_BELOW = 5
"""In deviations of the hosts' noise, an eigenvalue that could be as good as zero."""


class ExactStart(Message, tag="train/exact-start/1"):
    """Guest to host: whether to open the cross-products again, as a linear regression would.

    Their noise would hide the difference between two parties' nearly equal columns.
    """

    wanted: bool


class HostCheckpoint(Resumable, tag="vfl/host-checkpoint"):
    transform: Array


class GuestCheckpoint(Resumable, tag="vfl/guest-checkpoint"):
    transform: Array
    correlations: Array
    searches: list[Search]
    splittings: list[Splitting] = msgspec.field(default_factory=list, name="pulls")
    """With an L1 penalty, one for each search that has begun."""
    sample_passes: int = 0
    """Until they are over, the most that there can be."""

    @property
    def progress(self) -> str:
        return f"{sum(search.passes for search in self.searches)} finished pass(es)"


def guest_iterate(
    job: GuestJob,
    plan: Agreement,
    outputs: Outputs,
    rows: SharedRows,
    resumption: Resumption[GuestCheckpoint],
    dithering: GuestDithering,
) -> Solution:
    hosts, workers, progress = job.channels, job.workers, job.progress
    terms, scales, saved = plan.terms, plan.scales(), resumption.saved
    transform = saved.transform if saved else secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.penalty, intercept=True)
    side = guest_exchange(hosts, block, plan, scales, workers, progress.stage("Encrypting columns"))
    if terms.loss is POISSON:  # Its passes lack the sigmoid's noise, so it needs dithering.
        outputs = replace(outputs, targets=cross.dithered(outputs.targets, max(plan.host_widths)))

    if saved is None:
        start = _guest_start(
            hosts, side, plan, outputs, dithering, progress.stage("Cross-products")
        )
        saved = GuestCheckpoint(resumption.run, resumption.fingerprint, transform, *start)
        resumption.slot.write(saved)
    guest_tell_held(hosts, plan, block, saved.correlations)

    group, dithered = job.group(), bool(dithering.hosts_variance)
    accelerators = [Accelerator(plan, block, w, saved.correlations) for w in outputs.weights.T]
    names = [party.name for party in job.parties]
    collinearity = Collinearity(plan, block, names, saved.correlations)
    warmed = []
    if plan.sample_rows and not resumption.saved:
        saved.sample_passes = SAMPLE_PASSES * outputs.count
        resumption.slot.write(saved)
        sample, tick = rows.sample(plan.sample_rows), progress.stage("On a sample")
        warmed = guest_warm_start(
            group, side, plan, outputs, saved.searches, accelerators, collinearity, sample, tick
        )
        saved.sample_passes = sum(search.passes for search in warmed)
    tick = progress.stage("Training")
    rounds = GuestRounds(hosts, plan, transform) if terms.lasso else None

    def gradient_at(output: int, weights: Matrix, error: float) -> tuple[Matrix, float] | None:
        blocks = plan.by_party(weights)
        bound = collinearity.score_bound(weights, certain=error == EXACT_ERROR)
        return guest_gradient(
            group, side, terms, outputs, output, blocks, bound, error, dithered=dithered
        )

    final, converged, null = [], True, outputs.null_model()
    for output, search in enumerate(saved.searches):
        noise = scales.residual_noise**2 * plan.rows * saved.correlations
        accelerator, residuals = accelerators[output], null.residuals[:, output]
        if warmed:
            # A sample's optimum is more than a standard error off in each direction.
            decrement = math.sqrt(len(search.weights))
            error, gradient_error = accelerator.sigmoid_error(search, decrement)
            opened = gradient_at(output, warmed[output].proposal(), error)
            search.warm_start(warmed[output], opened and opened[0], gradient_error)
            resumption.slot.write(saved)
        splitting = Splitting(np.zeros(len(search.weights)))
        if output < len(saved.splittings):
            splitting = saved.splittings[output]
        elif rounds:
            rounds.aim(splitting, search)
            saved.splittings.append(splitting)
            resumption.slot.write(saved)
        while not (
            (search.is_settled(noise) and not collinearity.widen(search, residuals))
            or search.out_of_range
            or search.passes >= plan.max_passes
            or splitting.exhausted
        ):
            error, gradient_error = accelerator.sigmoid_error(search, search.decrement)
            collinearity.check_resolution(search, settled=False)
            gradient = None
            if opened := gradient_at(output, search.proposal(), error):
                gradient = opened[0] + splitting.subgradient
                noise = opened[1] ** 2 * plan.rows * saved.correlations
            search.update(gradient, gradient_error)
            if not collinearity.is_widened(search):  # The estimate lacks the flat directions.
                accelerator.estimate_hessian(search)
            if rounds and search.has_moved:
                rounds.aim(splitting, search)
            resumption.slot.write(saved)
            tick((output + search.fraction_done()) / outputs.count)
        # Near the optimum the next step is safe to take unchecked.
        final.append(search.proposal() if search.is_settled(noise) else search.weights)
        collinearity.check_resolution(search, settled=True)
        collinearity.check_rounds(splitting)
        collinearity.check_shortfall(search, noise)
        converged &= search.has_converged(noise) and not splitting.exhausted

    ends, sparse = np.column_stack(final), None
    if rounds:
        ends, sparse = rounds.finish(saved.splittings, ends)
    return Solution(
        block,
        plan.by_party(ends),
        [search.passes for search in saved.searches],
        converged,
        any(search.out_of_range for search in saved.searches),
        sparse,
        saved.splittings,
        saved.sample_passes,
    )


def host_iterate(
    job: HostJob,
    plan: Agreement,
    rows: SharedRows,
    resumption: Resumption[HostCheckpoint],
    dithering: HostDithering,
) -> tuple[LinearPart, list[str]]:
    """Return its weights, and the columns that the guest holds too."""
    guest, request, workers = job.guest, job.request, job.workers
    terms, scales, saved = plan.terms, plan.scales(), resumption.saved
    transform = saved.transform if saved else secret_transform(plan.features, terms.ridge)
    block = Block(plan.features, transform, terms.penalty, intercept=False)
    side = host_exchange(guest, request.position, block, plan, scales, workers)

    if saved is None:
        resumption.slot.write(HostCheckpoint(resumption.run, resumption.fingerprint, transform))
        # These sums only give the search its start, so their noise does not move its end.
        _host_cross_products(job, side, plan, dithering.sum_noise)
        if guest.receive(ExactStart).wanted:
            require(not dithering.noise.variance, "a request for sums that must be dithered")
            _host_cross_products(job, side, plan, 0.0)
    held = host_find_held(guest, plan.features, transform)

    group = job.group()
    if plan.sample_rows and not resumption.saved:
        host_warm_start(group, side, plan, rows.sample(plan.sample_rows))
    passes_left = plan.max_passes * terms.outputs
    rounds = HostRounds(guest, plan, transform) if terms.lasso else None

    def receive() -> Message:
        if rounds:
            return rounds.answer_until(Step, LastStepSize)
        return guest.receive(Step, FinalWeights)

    offsets = np.zeros((plan.rows, terms.outputs))
    if dithering.noise.variance:
        offsets = RESIDUAL_SPREAD * dithering.draws([f"residual {n}" for n in range(terms.outputs)])
    while isinstance(message := receive(), Step):
        passes_left, output = passes_left - 1, message.dithered_output
        require(passes_left >= 0, "more steps than were agreed")
        fits = not dithering.noise.variance if output is None else output < terms.outputs
        require(fits, "a step without the host's dithering")
        host_gradient(group, side, terms, message, None if output is None else offsets[:, output])
    if rounds:
        return rounds.finish(message), held
    assert isinstance(message, FinalWeights)
    return host_part(block, terms.outputs, message), held


def _guest_start(
    hosts: list[Channel],
    side: Side,
    plan: Agreement,
    outputs: Outputs,
    dithering: GuestDithering,
    tick: Tick,
) -> tuple[Matrix, list[Search]]:
    """Return the correlations of all parties' columns, and a search for each output."""
    residuals = cross.dithered(outputs.null_model().residuals, max(plan.host_widths))
    products, gradients = _guest_cross_products(hosts, side, plan, residuals, tick)
    noise = math.hypot(*(host.sum_noise for host in dithering.hosts))
    hides_flat = bool(noise and np.linalg.eigvalsh(products)[0] < _FLAT_BELOW * noise)
    for host in hosts:
        host.send(request := ExactStart(hides_flat and not dithering.hosts_variance))
    if request.wanted:
        products, gradients = _guest_cross_products(hosts, side, plan, residuals, tick)
        noise = 0.0
    correlations, lasso = (
        cross.positive_definite(products, noise) / plan.rows,
        bool(plan.terms.lasso),
    )
    searches = start_searches(outputs, correlations, gradients, side.scales, lasso=lasso)
    for search, spread in zip(searches, residuals.std(axis=0), strict=True):
        of_hosts = search.inverse_hessian.diagonal()[plan.guest_width + 1 :]
        search.gradient_error = float(noise * spread * math.sqrt(of_hosts.sum()))
    return correlations, searches


def _guest_cross_products(
    hosts: list[Channel], side: Side, plan: Agreement, residuals: Matrix, tick: Tick
) -> tuple[Matrix, Matrix]:
    """All parties' columns times each other, and times the residuals."""
    own, width = side.block.matrix, plan.guest_width
    crosses = cross.guest_cross(hosts, side, np.hstack([own[:, 1:], residuals]), tick)
    upper = cross.guest_relay_cross(hosts, plan.host_widths, side.scales)
    for party, sums in enumerate(crosses, 1):
        # A host's columns are centred, so their products with the intercept are zero.
        upper[0, party] = np.pad(sums[:width], [(1, 0), (0, 0)])
    diagonal = [plan.rows * np.eye(size) for size in [width + 1, *plan.host_widths]]
    gradients = np.hstack([residuals.T @ own, *(sums[width:] for sums in crosses)])
    return cross.joint_matrix(diagonal, upper), gradients


def _host_cross_products(job: HostJob, side: Side, plan: Agreement, noise: float) -> None:
    cross.host_cross(job.guest, side, plan.guest_width + plan.terms.outputs, noise)
    cross.host_cross_with_hosts(job.guest, side, plan.host_widths[: job.request.position], noise)


def start_searches(
    outputs: Outputs, correlations: Matrix, gradients: Matrix, scales: Scales, *, lasso: bool
) -> list[Search]:
    """`gradients` has a row for each output: every party's columns times the null residuals."""
    precision = pseudo_inverse(correlations, scales, keep_flat=lasso)
    searches = []
    null = outputs.null_model()
    for output, gradient in enumerate(gradients):
        weights = np.zeros(len(gradient))
        weights[0] = null.intercepts[output]
        tolerance = _TOLERANCE * math.sqrt(outputs.weights[:, output].mean())
        inverse_hessian = precision / (scales.rows * null.curvatures[output])
        searches.append(Search(weights, gradient, inverse_hessian, tolerance))
    return searches
