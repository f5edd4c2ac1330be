"""Each side of a whole job that trains a factorization machine."""

import dataclasses
import math
from collections.abc import Callable

import msgspec
import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.checkpoints import Slot, fingerprint
from vfl._data.columns import Cells, read_features
from vfl._data.labels import Amounts, Labels
from vfl._data.party import Party
from vfl._ml.problems import Problems
from vfl._session.remote import AnyParty
from vfl._session.session import Job, running
from vfl._vertical.fm.descent import guest_train_fm, host_train_fm
from vfl._vertical.fm.disclosures import fm_disclosures
from vfl._vertical.fm.learner import Learner, random_start, start_columns
from vfl._vertical.fm.machine import Machine
from vfl._vertical.fm.parts import FactorPart, FmGuestPart, FmHostPart, FmSettings
from vfl._vertical.fm.planning import FmAgreement, FmTerms, guest_fm_plan, host_fm_plan
from vfl._vertical.job import forecast
from vfl._vertical.job.alignment import Aligned, as_host, host_entries, local_parts, open_job
from vfl._vertical.job.checkpoints import EpochCheckpoint, GuestCheckpoint, HostCheckpoint
from vfl._vertical.job.epochs import guest_resume, host_resume
from vfl._vertical.job.guest_checkpoints import checkpoint_stem
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, keep_part, slots_at
from vfl._vertical.job.parts import LinearPart
from vfl._vertical.job.shared_rows import SharedRows, batch_order
from vfl._vertical.linear import linear_training as linear
from vfl._vertical.linear.final_weights import guest_finish, host_finish
from vfl._vertical.linear.planning import guest_floors, host_floors, host_terms
from vfl._vertical.linear.training import Fitted, Training, labelled
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers

_START_PASSES = 30
"""Enough to converge, but for classes that are nearly separable, where a start need not."""


def fit_fm(
    parties: list[AnyParty],
    settings: FmSettings,
    read_label: Callable[[Party], Labels | Amounts],
    n_jobs: int | None,
    *,
    verbose: bool,
) -> Fitted[FmGuestPart]:
    guest = labelled(parties)
    labels, columns = read_label(guest), read_features(guest)
    hosts = [as_host(party) for party in parties if party is not guest]
    with (
        checkpoint_stem(guest, hosts, ("fm", type(labels).__name__)) as stem,
        running(guest.name, n_jobs, verbose=verbose) as job,
    ):
        aligned = open_job(job, guest, hosts, "train", "fm")
        aligned.require_rows(guest)
        channels, rows = aligned.channels, batch_order(aligned.keys, aligned.rows)
        floors = guest_floors(channels, guest._floors)
        floors.check_rows(len(rows))
        problems = Problems.of_label(labels.subset(rows))
        terms = FmTerms(
            "logistic" if isinstance(labels, Labels) else "squared",
            *(problems.count, settings.n_factors, settings.epochs),
            *(settings.optimizer, settings.learning_rate, settings.alpha),
            linear_start=settings.start == "linear",
            held_out=math.ceil(settings.validation_fraction * len(rows)) * settings.early_stopping,
            seed=settings.random_state,
            key_bits=settings.key_bits,
            floors=floors,
            gradients=settings.gradients,
        )
        plan = guest_fm_plan(
            channels, terms, guest.name, columns, rows, problems, settings.batch_size
        )

        step = "After the linear start, training" if terms.linear_start else "Training"
        size = plan.rows, len(columns) + terms.vectors
        forecast.announce(step, forecast.machine(plan), *size, job.workers, job.progress)

        shared = SharedRows(aligned.keys, rows)
        data = shared.fingerprint([labels.values, *columns.values()])
        journal = guest_resume(channels, Slot.at(EpochCheckpoint, stem), _state(data, plan))
        if journal.latest:
            machine = Machine(**{k: v.copy() for k, v in journal.latest.arrays.items()})
        else:
            weights = random_start(plan, shared.seed([labels.values, *columns.values()]))
            slot = Slot.at(GuestCheckpoint, stem)
            if terms.linear_start:
                _guest_start(job, aligned, guest.name, rows, plan, problems, slot, weights)
            machine = Machine.starting_at(weights)
            journal.guest_save(channels, machine.arrays())
        learner, tick = Learner(plan, machine), job.progress.stage("Training factors")
        patience = settings.n_iter_no_change
        guest_train_fm(channels, learner, problems.targets, patience, journal, job.workers, tick)
        journal.guest_finish(channels)

    part = FmGuestPart(
        run=journal.run,
        party=guest.name,
        id_columns=guest._id_columns,
        disclosures=fm_disclosures(guest, aligned, plan, journal.epoch),
        hosts=host_entries(hosts),
        label=labels.name,
        classes=problems.classes.tolist(),
        settings=settings,
        factors=FactorPart(plan.own.features, machine.weights),
        unit=problems.unit,
        shift=problems.shift,
        epochs=journal.epoch,
        losses=(machine.losses * problems.unit**2).tolist(),
    )
    cause = None
    if journal.epoch == plan.epochs < plan.wanted_epochs:
        cause = (
            f"the privacy floor cells_per_sum allows only {plan.epochs} epoch(s). Use more rows, "
            "larger batches or fewer factors."
        )
    return Fitted(part, local_parts(hosts), cause, Training.of(parties, aligned))


def host_fit_fm(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    party: Party,
    keys: list[bytes],
    columns: dict[str, Cells],
    agreed: Rows,
    workers: Workers,
) -> None:
    host_floors(guest, party._floors)
    rows = batch_order(keys, agreed)
    plan = host_fm_plan(guest, request, party.name, columns, rows, party._floors)

    shared = SharedRows(keys, rows)
    data = shared.fingerprint(columns.values())
    journal = host_resume(guest, slots_at(hosting, EpochCheckpoint), _state(data, plan))
    if journal.latest:
        machine = Machine(**{k: v.copy() for k, v in journal.latest.arrays.items()})
    else:
        weights = random_start(plan, shared.seed(columns.values()))
        if plan.terms.linear_start:
            chosen, table = _start_table(party.name, keys, rows, plan)
            terms = host_terms(guest, request, plan.terms.stage_floors)
            slot_of = slots_at(hosting, HostCheckpoint)
            run, start = linear.host_train_linear(guest, request, table, terms, slot_of, workers)
            host_finish(guest, start)
            slot_of(run).clear()
            weights[chosen, :, 0] = start.coefficients
        machine = Machine.starting_at(weights)
        journal.host_save(guest, machine.arrays())
    host_train_fm(guest, request, Learner(plan, machine), journal, workers)

    factors = FactorPart(plan.own.features, machine.weights)
    part = FmHostPart(journal.run, party.name, party._id_columns, guest.peer, factors)
    keep_part(hosting, party, rows, part, journal.slot.clear)
    journal.host_finish(guest)


def _guest_start(
    job: Job,
    aligned: Aligned,
    name: str,
    rows: Rows,
    plan: FmAgreement,
    problems: Problems,
    slot: Slot[GuestCheckpoint],
    weights: Matrix,
) -> None:
    """Fit the linear model of the same features, and put it into `weights`."""
    chosen, table = _start_table(name, aligned.keys, rows, plan)
    # The machine's scores are in standard units, so the hosts need not know the label's.
    training = dataclasses.replace(problems.subset(slice(plan.rows)), unit=1.0)
    penalty, floors = max(1.0, plan.terms.alpha * plan.rows), plan.terms.stage_floors
    terms = linear.linear_terms(training, penalty, floors, plan.terms.key_bits, _START_PASSES)
    terms = msgspec.structs.replace(terms, gradients=plan.terms.gradients)
    labels = list(training.targets.T)
    _, solution = linear.guest_train_linear(
        aligned.channels, table, labels, training, terms, slot, job.workers, job.progress
    )
    hosts_shares = guest_finish(aligned.channels, solution)
    slot.clear()
    start = LinearPart.of(solution.block, solution.weights[0])
    weights[chosen, :, 0] = start.coefficients
    weights[-1, :, 0] = solution.weights[0][0] + start.intercept_share() + sum(hosts_shares)


def _start_table(
    name: str, keys: list[bytes], rows: Rows, plan: FmAgreement
) -> tuple[list[int], linear.Table]:
    chosen, columns = start_columns(plan)
    training = SharedRows([keys[row] for row in rows[: plan.rows]], np.arange(plan.rows))
    return chosen, linear.Table(name, columns, training, derived=True)


def _state(data: str, plan: FmAgreement) -> str:
    return fingerprint(data, plan.terms, plan.shapes, len(plan.batches), plan.own.features.encoders)
