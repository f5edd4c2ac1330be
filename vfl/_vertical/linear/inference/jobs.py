"""Each side of a whole job that summarises a model."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.errors import InputError
from vfl._data.columns import Cells
from vfl._data.party import Party
from vfl._ml.problems import Problems, typical_curvature
from vfl._session.remote import AnyParty
from vfl._vertical.job.epochs import Saved
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, LocalHosting
from vfl._vertical.job.parts import BaseHostPart, GuestPart, HostPart
from vfl._vertical.job.scoring import Scoring, scoring_job
from vfl._vertical.linear.inference import covariance, curvatures, hessian, summary_terms
from vfl._vertical.linear.inference.contrasts import OTHER_ROWS, Contrasts
from vfl._vertical.linear.inference.disclosures import summary_disclosures
from vfl._vertical.linear.inference.estimates import Estimates
from vfl._vertical.linear.inference.exposed_rows import Flags, are_widened, rows_to_leave_out
from vfl._vertical.linear.inference.scales import HessianScales
from vfl._vertical.linear.inference.summary_terms import LOSSES, Place
from vfl._vertical.linear.inference.variances import guest_variances, host_variances
from vfl._vertical.linear.whitening import Block, secret_transform
from vfl._vertical.mpc.group import Group
from vfl._vertical.scorecard.parts import CardGuestPart, CardHostPart
from vfl_crypto.channel import Channel
from vfl_crypto.errors import EncodingError
from vfl_crypto.workers import Workers

_SAME_TOTAL = 0.01
"""A converged fit's predictions add up to the label's total, far closer than this."""
_LEAST_RESIDUAL = 30
"""In units of the residuals' last binary place."""


@dataclass(frozen=True, repr=False)
class Regression:
    """A fitted model as the guest has it. Its part's `design` gives the columns that it weighs."""

    part: GuestPart | CardGuestPart
    intercept: Matrix
    """The score where every party's features are at their centres."""
    passes: int
    objective: Callable[[Rows], tuple[Problems, float]]
    """The problems on some of the guest's rows, and the strength of their L2 penalty."""


@dataclass(frozen=True, repr=False)
class Summary:
    intercept: Estimates
    parties: dict[str, Estimates]
    """Of those in this process."""
    disclosures: dict[str, list[str]]


def summarise(
    parties: list[AnyParty],
    model: Regression,
    host_parts: Mapping[str, BaseHostPart],
    n_jobs: int | None,
    *,
    verbose: bool,
) -> Summary:
    part = model.part
    with scoring_job(parties, part, host_parts, n_jobs, verbose=verbose, action="summary") as job:
        job.aligned.require_rows(job.guest)
        intercept, own = _guest_summarise(job, model)
    local = {h.name: h.estimates for h in job.hosts if isinstance(h, LocalHosting) and h.estimates}
    seen = summary_disclosures(part.party, job.aligned, LOSSES[part.algorithm])
    return Summary(intercept, {part.party: own} | local, seen)


def _guest_summarise(scoring: Scoring, model: Regression) -> tuple[Estimates, Estimates]:
    part, hosts, rows = model.part, scoring.aligned.channels, scoring.aligned.rows
    loss, columns = LOSSES[part.algorithm], part.design(scoring.columns)
    workers = scoring.job.workers
    own = Contrasts(part.party, part.linear, columns, rows)
    problems, penalty = model.objective(rows)
    if problems.count != len(model.intercept):
        raise InputError(f"{part.party}: {OTHER_ROWS}")
    ridge = penalty / typical_curvature(loss)
    floors = scoring.guest._floors
    floors, widths = summary_terms.guest_agree(hosts, loss, own, floors, ridge, model.passes)
    transform = secret_transform(own.features, ridge=0)
    origins = summary_terms.guest_origins(hosts, widths, problems.count)
    left_out = np.zeros(len(rows), bool)
    if loss != "squared":
        counts = loss == "poisson"
        left_out = rows_to_leave_out(part.party, own.features.matrix, floors, counts=counts)

    pool = Group.at_guest(hosts, workers)
    block = Block(own.features, transform, penalty=0, intercept=True)
    shared = hessian.SharedColumns(pool, block, widths)
    scores = model.intercept - problems.shift + part.linear.scores(columns, rows)
    inverses, rank = _guest_inverses(scoring, pool, shared, problems, scores, ~left_out)
    spread = covariance.Spread(1 / (typical_curvature(loss) * problems.weight_scale), None)
    if loss == "squared":
        spread = _residual_spread(part.party, pool, problems, scores[:, 0], rank)

    ends = np.cumsum(widths)
    for host, start, stop in zip(hosts, ends, ends[1:], strict=False):
        guest_variances(host, inverses[..., start:stop, start:stop], spread, workers)
    for host in hosts:
        host.receive(Saved)
    directions = own.directions[own.estimable] @ transform
    forms = covariance.quadratic_forms(directions, inverses[..., 1 : ends[0], 1 : ends[0]])
    intercept = _intercept(model.intercept, [Place.of(own, transform), *origins], inverses, spread)
    estimates = covariance.own_estimates(own, forms, ridge, spread)
    widened = are_widened(block.matrix, left_out, np.pad(directions, [(0, 0), (1, 0)]))
    covariance.note_left_out(estimates, list(itertools.compress(own.estimable, widened)))
    return intercept, estimates


def host_summarise(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    party: Party,
    part: HostPart | CardHostPart,
    table: dict[str, Cells],
    rows: Rows,
    workers: Workers,
) -> None:
    party._floors.check_rows(len(rows))
    loss, columns = LOSSES[part.algorithm], part.design(table)
    own = Contrasts(party.name, part.linear, columns, rows)
    ridge, widths = summary_terms.host_agree(guest, request, own, party._floors)
    transform = secret_transform(own.features, ridge=0)
    summary_terms.host_origin(guest, Place.of(own, transform))

    pool = Group.at_host(guest, request.position, request.hosts, workers)
    block = Block(own.features, transform, penalty=0, intercept=False)
    shared = hessian.SharedColumns(pool, block, widths)
    scores = part.linear.scores(columns, rows)
    if isinstance(part, HostPart) and loss == "squared":
        shared.host_hessian(curvatures.constant(pool, HessianScales(len(rows))))
        hessian.host_squared_residuals(pool, scores[:, 0] / part.unit)
    else:
        weigh = curvatures.host_poisson if loss == "poisson" else curvatures.host_logistic
        for of_problem in scores.T:
            shared.host_hessian(weigh(guest, pool, of_problem))

    directions = own.directions[own.estimable] @ transform
    forms, spread = host_variances(guest, directions, scores.shape[1], workers)
    hosting.keep_estimates(part.run, covariance.own_estimates(own, forms, ridge, spread))
    guest.send(Saved())


def _guest_inverses(
    scoring: Scoring,
    pool: Group,
    shared: hessian.SharedColumns,
    problems: Problems,
    scores: Matrix,
    kept: Flags,
) -> tuple[Matrix, int]:
    """Each problem's `inverse_parts`, and the rank of the last."""
    hosts, scales = scoring.aligned.channels, HessianScales(len(scores))
    inverses = []
    for problem, own in enumerate(scores.T):
        tick = scoring.job.progress.stage(f"Hessian {problem + 1}" if problem else "Hessian")
        if problems.loss == "squared":
            weights = curvatures.constant(pool, scales)
        elif problems.loss == "poisson":
            weights = curvatures.guest_poisson(hosts, pool, own + np.log(problems.weights[:, 0]))
        else:
            weights = curvatures.guest_logistic(hosts, pool, own, kept)
        matrix = shared.guest_hessian(weights, tick)
        total = problems.targets.sum()
        if problems.loss == "poisson" and abs(matrix[0, 0] - total) > _SAME_TOTAL * total:
            raise InputError(f"{scoring.guest.name}: {OTHER_ROWS}")
        noise = weights.scale * (scales.noise(len(matrix)) + scales.rows * weights.error)
        inverse, rank = covariance.inverse_parts(matrix, noise)
        inverses.append(inverse)
    return np.stack(inverses), rank


def _residual_spread(
    guest: str, pool: Group, problems: Problems, scores: Matrix, rank: int
) -> covariance.Spread:
    rows, terms = len(scores), scores / problems.unit - problems.targets[:, 0]
    if abs(terms.mean()) > _SAME_TOTAL:
        raise InputError(f"{guest}: {OTHER_ROWS}")
    try:
        squares = hessian.guest_squared_residuals(pool, terms)
    except EncodingError:  # A fit's residuals are never more spread than its label.
        raise InputError(f"{guest}: {OTHER_ROWS}") from None
    resolution = 2.0 ** -HessianScales(rows).residual.bits
    if rank >= rows or math.sqrt(max(0.0, squares) / rows) < _LEAST_RESIDUAL * resolution:
        raise InputError(
            f"The columns give {problems.label!r} exactly, so there is no error to estimate. One "
            "of them may be computed from the label."
        )
    return covariance.Spread(problems.unit**2 * squares / (rows - rank), rows - rank)


def _intercept(
    at_centres: Matrix, origins: list[Place], inverses: Matrix, spread: covariance.Spread
) -> Estimates:
    direction = np.concatenate([[1], *(origin.direction for origin in origins)])
    forms = covariance.quadratic_forms(direction[None], inverses)[..., 0]
    notes = [covariance.FLAT * covariance.is_flat(form) for form in forms]
    if not all(origin.identified for origin in origins):
        notes = ["collinear with a party's columns"] * len(forms)
    errors = np.sqrt(spread.dispersion * forms[:, 0]) * [not note for note in notes]
    values = at_centres + sum(origin.scores for origin in origins)
    by_problem = [[note] for note in notes]
    return Estimates(
        ["(intercept)"], values[None], errors[None], by_problem, spread.degrees_of_freedom
    )
