"""Each side of a whole job that trains a factorization machine."""

import dataclasses
import math

import msgspec
import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.checkpoints import fingerprint
from vfl._data.labels import Labels, RegressionTarget
from vfl._ml.fm import FmState
from vfl._ml.losses import LOGISTIC, SQUARED
from vfl._ml.outputs import Outputs
from vfl._vertical.fm.descent import guest_train_fm, host_train_fm
from vfl._vertical.fm.gradients import pads_layout
from vfl._vertical.fm.leakage import figures
from vfl._vertical.fm.learner import Learner, random_start, start_columns
from vfl._vertical.fm.parts import FactorPart, FmGuestPart, FmHostPart, FmSettings
from vfl._vertical.fm.planning import FmAgreement, FmTerms, guest_fm_plan, host_fm_plan
from vfl._vertical.job import forecast
from vfl._vertical.job.epochs import EpochCheckpoint, Journal
from vfl._vertical.job.forecast import Cost
from vfl._vertical.job.guest import Fitted, GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.parties import Inputs
from vfl._vertical.job.preparation import Table
from vfl._vertical.job.shared_rows import SharedRows, batch_order
from vfl._vertical.linear import regression as linear
from vfl._vertical.linear.planning import host_terms
from vfl._vertical.mpc.group import Group
from vfl_crypto import bfv_pads

_START_PASSES = 30
"""Enough to converge, but for classes that are nearly separable, where a start need not."""
_MOST_VALUES_A_ROW = 40
"""A table with more sums than this in a batch is taken to be sparse."""


def guest_train(
    job: GuestJob, settings: FmSettings, labels: Labels | RegressionTarget
) -> Fitted[FmGuestPart]:
    hosts, columns, floors = job.channels, job.columns, job.agree_floors()
    rows = batch_order(job.inputs.keys, job.rows)
    outputs = Outputs.of_label(labels.subset(rows))
    terms = FmTerms(
        "logistic" if isinstance(labels, Labels) else "squared",
        *(outputs.count, settings.n_factors, settings.epochs),
        *(settings.optimizer, settings.learning_rate, settings.alpha),
        linear_start=settings.start == "linear",
        held_out=math.ceil(settings.validation_fraction * len(rows)) * settings.early_stopping,
        seed=settings.random_state,
        key_bits=settings.key_bits,
        floors=floors,
        gradients=settings.gradients,
    )
    plan = guest_fm_plan(hosts, terms, job.party.name, columns, rows, outputs, settings.batch_size)
    step = "After the linear start, training" if terms.linear_start else "Training"
    job.announce(step, _cost(plan), plan.rows, len(columns) + terms.vectors)

    shared, sources = SharedRows(job.inputs.keys, rows), [labels.values, *columns.values()]
    journal = Journal(job.resume(EpochCheckpoint, _state(shared.fingerprint(sources), plan)))
    if journal.latest:
        fm_state = FmState(**{k: v.copy() for k, v in journal.latest.arrays.items()})
    else:
        weights = random_start(plan, shared.seed(sources))
        if terms.linear_start:
            _guest_start(job, rows, plan, outputs, weights)
        fm_state = FmState.starting_at(weights)
        journal.guest_save(hosts, fm_state.arrays())
    learner, tick = Learner(plan, fm_state), job.progress.stage("Training factors")
    patience = settings.n_iter_no_change
    group = Group.at_guest(hosts, job.workers)
    guest_train_fm(group, learner, outputs.targets, patience, journal, tick)

    part = FmGuestPart(
        **job.header(journal.run),
        label=labels.name,
        classes=outputs.classes.tolist(),
        settings=settings,
        factors=FactorPart(plan.own.features, fm_state.weights),
        unit=outputs.unit,
        shift=outputs.shift,
        epochs=journal.epoch,
        losses=(fm_state.losses * outputs.unit**2).tolist(),
    )
    warning = (
        f"Training ended early: the privacy floor cells_per_sum allows only {plan.epochs} "
        "epoch(s). Use more rows, larger batches or fewer factors."
    )
    ended_early = journal.epoch == plan.epochs < plan.wanted_epochs
    return job.finish(part, figures(plan, journal.epoch), warning if ended_early else None)


def host_train(job: HostJob) -> None:
    job.offer_floors()
    rows = batch_order(job.inputs.keys, job.rows)
    plan = host_fm_plan(job, rows)

    shared, sources = SharedRows(job.inputs.keys, rows), job.columns.values()
    journal = Journal(job.resume(EpochCheckpoint, _state(shared.fingerprint(sources), plan)))
    if journal.latest:
        fm_state = FmState(**{k: v.copy() for k, v in journal.latest.arrays.items()})
    else:
        weights = random_start(plan, shared.seed(sources))
        if plan.terms.linear_start:
            _host_start(job, rows, plan, weights)
        fm_state = FmState.starting_at(weights)
        journal.host_save(job.guest, fm_state.arrays())
    group = Group.at_host(job.guest, job.request.position, job.request.hosts, job.workers)
    host_train_fm(group, Learner(plan, fm_state), journal)

    factors = FactorPart(plan.own.features, fm_state.weights)
    job.finish(FmHostPart(**job.header(journal.run), factors=factors))


def _guest_start(
    job: GuestJob, rows: Rows, plan: FmAgreement, outputs: Outputs, weights: Matrix
) -> None:
    """Fit the linear model of the same features, and put it into `weights`."""
    chosen, table = _start_table(job.inputs, rows, plan)
    # The FM's scores are in standard units, so the hosts need not know the label's.
    training = dataclasses.replace(outputs.subset(slice(plan.rows)), unit=1.0)
    penalty, floors = max(1.0, plan.terms.alpha * plan.rows), plan.terms.stage_floors
    terms = linear.linear_terms(training, penalty, floors, plan.terms.key_bits, _START_PASSES)
    terms = msgspec.structs.replace(terms, gradients=plan.terms.gradients)
    start = linear.guest_regress(job, table, list(training.targets.T), training, terms)
    start.checkpoint.clear()
    weights[chosen, :, 0] = start.solution.linear.coefficients
    weights[-1, :, 0] = start.intercept


def _host_start(job: HostJob, rows: Rows, plan: FmAgreement, weights: Matrix) -> None:
    chosen, table = _start_table(job.inputs, rows, plan)
    terms = host_terms(job, plan.terms.stage_floors, [LOGISTIC, SQUARED])
    resumption, start = linear.host_regress(job, table, terms)
    resumption.slot.clear()
    weights[chosen, :, 0] = start.coefficients


def _start_table(inputs: Inputs, rows: Rows, plan: FmAgreement) -> tuple[list[int], Table]:
    chosen, columns = start_columns(plan)
    training = SharedRows([inputs.keys[row] for row in rows[: plan.rows]], np.arange(plan.rows))
    return chosen, Table(inputs.party.name, columns, training, derived=True)


def _state(data: str, plan: FmAgreement) -> str:
    return fingerprint(data, plan.terms, plan.shapes, len(plan.batches), plan.own.features.encoders)


def _cost(plan: FmAgreement) -> Cost:
    """Without its linear start, which has a forecast of its own."""
    terms, batches = plan.terms, len(plan.batches)
    scores = terms.outputs * math.ceil(plan.rows / batches)
    a_step = forecast.row_product(scores, terms.n_factors) + forecast.row_product(scores, 1)
    a_step += forecast.row_product(scores * terms.n_factors, 2)
    a_step += (terms.loss is LOGISTIC) * forecast.row_product(scores, forecast.SERIES_TERMS)
    padded = Cost(traffic=8 * plan.rows * terms.vectors * len(plan.shapes))

    layout, owners = pads_layout(plan), [*plan.shapes, *plan.shapes[2:]]
    if isinstance(layout, bfv_pads.Layout):
        pads, a_stock = layout.pads, Cost()
        places = [owner.places(batches) for owner in owners]
        for product in layout.products:
            a_stock += 2 * forecast.encrypting(product.layout)
            for each in places:
                a_stock += forecast.multiplying(product.layout, len(product.sums(each)), 0)
    else:
        values = plan.rows * sum(min(owner.sums / batches, _MOST_VALUES_A_ROW) for owner in owners)
        pads, sums = layout.packing.slots, sum(owner.sums for owner in owners)
        a_stock = forecast.paillier(terms.key_bits, 2 * plan.rows, 4 * values, sums)
    stocks = math.ceil(plan.epochs * terms.vectors / pads)
    return plan.epochs * (batches * a_step + padded) + stocks * a_stock
