"""Each side of a whole job that trains a linear model."""

import time
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import msgspec
import numpy as np

from vfl._base.arrays import Rows
from vfl._base.checkpoints import Slot
from vfl._base.errors import InputError, SharedError, listing
from vfl._data.columns import Cells, read_features
from vfl._data.labels import Amounts
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._session.session import running
from vfl._vertical.job.alignment import Aligned, as_host, host_entries, local_parts, open_job
from vfl._vertical.job.checkpoints import GuestCheckpoint, HostCheckpoint
from vfl._vertical.job.guest_checkpoints import checkpoint_stem
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, keep_part, slots_at
from vfl._vertical.job.parts import BaseHostPart, GuestPart, HostPart
from vfl._vertical.job.shared_rows import SharedRows
from vfl._vertical.linear.disclosures import linear_disclosures
from vfl._vertical.linear.final_weights import Solution, guest_finish, host_finish
from vfl._vertical.linear.linear_training import (
    Table,
    guest_train_linear,
    host_train_linear,
    linear_terms,
)
from vfl._vertical.linear.planning import Agreement, guest_floors, host_floors, host_terms
from vfl._vertical.linear.proximal_rounds import MAX_ROUNDS
from vfl._vertical.linear.settings import LinearSettings, LogisticSettings, PoissonSettings
from vfl._vertical.mpc.sigmoid import MAX_BOUND
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers

G = TypeVar("G")


@dataclass(frozen=True, repr=False)
class Training:
    """What a model was fitted on, and at what cost. It stays in memory, and is never saved."""

    parties: list[AnyParty]
    rows: Rows
    """Positions in the guest's table."""
    seconds: float
    bytes_crossed: int

    @classmethod
    def of(cls, parties: list[AnyParty], aligned: Aligned) -> Self:
        seconds = time.perf_counter() - aligned.started
        # The user may go on to change a party's table, and `rows` must still index it.
        kept = [party._as_it_is() if isinstance(party, Party) else party for party in parties]
        return cls(kept, aligned.rows, seconds, aligned.bytes_crossed)


@dataclass(frozen=True, repr=False)
class Fitted(Generic[G]):
    guest: G
    hosts: dict[str, BaseHostPart]
    """The parts of the hosts in this process."""
    why_unconverged: str | None
    training: Training


def fit_linear(
    parties: list[AnyParty], settings: LinearSettings, n_jobs: int | None, *, verbose: bool
) -> Fitted[GuestPart]:
    guest = labelled(parties)
    weighted = isinstance(settings, LogisticSettings) and settings.class_weight
    if weighted and settings.loss == "taylor" and len(parties) > 2:
        raise InputError(
            'sigmoid="taylor" takes class weights with one host only. Use sigmoid="exact".'
        )
    labels = settings.read_label(guest)
    exposure = settings.exposure if isinstance(settings, PoissonSettings) else None
    columns = read_features(guest, but=exposure)
    sources: list[Cells] = [
        labels.values,
        *([labels.exposure] if isinstance(labels, Amounts) else []),
    ]
    hosts = [as_host(party) for party in parties if party is not guest]

    with (
        checkpoint_stem(guest, hosts, settings.job_name()) as stem,
        running(guest.name, n_jobs, verbose=verbose) as job,
    ):
        aligned = open_job(job, guest, hosts, "train", settings.algorithm)
        aligned.require_rows(guest)
        channels, rows = aligned.channels, aligned.rows
        floors = guest_floors(channels, guest._floors)
        floors.check_rows(len(rows))
        problems, penalty = settings.objective(labels, rows)
        limits = floors, settings.key_bits, settings.max_iter
        terms = linear_terms(problems, penalty, *limits, settings.l1_ratio or 0.0)
        terms = msgspec.structs.replace(terms, gradients=settings.gradients, may_sample=True)
        table = Table(guest.name, columns, SharedRows(aligned.keys, rows))
        slot = Slot.at(GuestCheckpoint, stem if terms.iterative else None)
        plan, solution = guest_train_linear(
            channels, table, sources, problems, terms, slot, job.workers, job.progress
        )
        intercept_shares = guest_finish(channels, solution)
        slot.clear()

    counts = sum(solution.passes), solution.rounds, solution.sample_passes
    part = GuestPart(
        run=plan.run,
        party=guest.name,
        id_columns=guest._id_columns,
        disclosures=linear_disclosures(guest, aligned, plan, *counts),
        hosts=host_entries(hosts, intercept_shares),
        label=labels.name,
        classes=problems.classes.tolist(),
        settings=settings,
        linear=solution.linear,
        intercept=np.asarray(solution.weights[0][0] + problems.shift),
        passes=solution.passes,
        unit=terms.unit,
        converged=solution.converged,
    )
    cause = why_unconverged(solution, plan)
    return Fitted(part, local_parts(hosts), cause, Training.of(parties, aligned))


def host_fit_linear(
    guest: Channel, hosting: Hosting, request: Request, party: Party, table: Table, workers: Workers
) -> None:
    host_floors(guest, party._floors)
    terms = host_terms(guest, request, party._floors)
    if terms.lasso:
        hosting.approve_extra(request, "l1")
    slot_of = slots_at(hosting, HostCheckpoint)
    run, linear = host_train_linear(guest, request, table, terms, slot_of, workers)
    # A score that uses none of its columns shows nothing.
    if terms.lasso and (used := [n for n in linear.columns_used() if 0 < n < len(table.columns)]):
        try:
            hosting.approve_columns(min(used))
        except SharedError:
            slot_of(run).clear()  # Resuming would end in the same columns.
            raise
    names = run, party.name, party._id_columns, guest.peer
    part = HostPart(*names, linear, request.algorithm, terms.unit)
    keep_part(hosting, party, table.rows.sorted, part, slot_of(run).clear)
    host_finish(guest, linear)
    slot_of(run).clear()


def labelled(parties: list[AnyParty]) -> Party:
    """The guest."""
    found = [p for p in parties if isinstance(p, Party) and p.label is not None]
    for party in found:
        party._require_one_row_an_id()
    if len(found) != 1:
        names = listing(party.name for party in found) or "none"
        raise InputError(
            f"Exactly one party, the guest, needs label=... to train. Parties with one: {names}."
        )
    return found[0]


def why_unconverged(solution: Solution, plan: Agreement) -> str | None:
    if solution.converged:
        return None
    if any(pull.exhausted for pull in solution.pulls):
        return f"{MAX_ROUNDS:,} rounds did not settle the L1 penalty. Lower l1_ratio."
    counts = plan.terms.loss == "poisson"
    remedy = "Raise alpha" if counts else "Lower C"
    if solution.out_of_range and counts:
        return (
            "a party's exp(score) would overflow the sums, or let one row dominate them. A column "
            f"may have extreme values. {remedy}, or clip or remove such columns."
        )
    if solution.out_of_range:
        return (
            f"scores would pass {MAX_BOUND:g}. The classes may be separable, or a column may have "
            "extreme values: lower C, or clip such columns."
        )
    if max(solution.passes) < plan.max_passes:
        return f"the loss is so flat that rounding hides its minimum. {remedy}."
    if plan.max_passes < plan.terms.max_passes:
        return (
            f"the privacy floor cells_per_sum allows only {plan.max_passes} passes on so few rows. "
            f"{remedy} or use more rows."
        )
    return f"{plan.max_passes} passes were not enough. {remedy} or raise max_iter."
