"""Each side of a whole job that makes a scorecard."""

import warnings

import msgspec
import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.checkpoints import Slot
from vfl._base.errors import DataWarning, listing
from vfl._data.columns import Cells, read_features
from vfl._data.party import Party
from vfl._ml.problems import Problems
from vfl._session.remote import AnyParty
from vfl._session.session import running
from vfl._vertical.job.alignment import as_host, host_entries, local_parts, open_job
from vfl._vertical.job.checkpoints import GuestCheckpoint, HostCheckpoint
from vfl._vertical.job.guest_checkpoints import checkpoint_stem
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, keep_part, slots_at
from vfl._vertical.job.parts import LinearPart
from vfl._vertical.job.shared_rows import SharedRows
from vfl._vertical.linear import linear_training as linear
from vfl._vertical.linear.final_weights import guest_finish, host_finish
from vfl._vertical.linear.planning import host_terms
from vfl._vertical.linear.training import Fitted, Training, labelled, why_unconverged
from vfl._vertical.scorecard.bin_counts import Binned
from vfl._vertical.scorecard.bins import Binning, Codes
from vfl._vertical.scorecard.counting import Counted, guest_bins, host_bins, two_classes
from vfl._vertical.scorecard.disclosures import scorecard_disclosures
from vfl._vertical.scorecard.evidence import Tally
from vfl._vertical.scorecard.evidence_tables import guest_give, host_take
from vfl._vertical.scorecard.parts import (
    Card,
    CardGuestPart,
    CardHostPart,
    CardSettings,
    evidence_columns,
)
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers

_STRONG = 0.3
"""The information value from which a column is usually called strong."""


def fit_scorecard(
    parties: list[AnyParty], settings: CardSettings, n_jobs: int | None, *, verbose: bool
) -> Fitted[CardGuestPart]:
    guest = labelled(parties)
    labels, table = two_classes(guest), read_features(guest)
    hosts = [as_host(party) for party in parties if party is not guest]
    with (
        checkpoint_stem(guest, hosts, ("scorecard", settings)) as stem,
        running(guest.name, n_jobs, verbose=verbose) as job,
    ):
        aligned = open_job(job, guest, hosts, "train", "scorecard")
        counted = guest_bins(job, aligned, guest, labels, table, settings)
        channels, rows, floors = aligned.channels, aligned.rows, counted.own.terms.floors
        own, *theirs = (
            [_final_groups(counted, tally, settings, floors.rows_per_value) for tally in tallies]
            for tallies in counted.tallies
        )
        _warn_of_pure_bins([guest.name, *(c.peer for c in channels)], counted, settings)
        given = [
            guest_give(channel, tallies, groups, counted.own.terms, settings.pdo)
            for channel, tallies, groups in zip(channels, counted.tallies[1:], theirs, strict=True)
        ]
        merged = list(zip(counted.own.binnings, counted.tallies[0], own, strict=True))
        binnings, woe = _in_use(
            counted.own,
            [binning.merged(groups) for binning, _, groups in merged],
            [tally.merged(groups).woe for _, tally, groups in merged],
        )

        problems = Problems.of_classes(labels.subset(rows), "logistic")
        terms = linear.linear_terms(
            problems, settings.penalty, floors, settings.key_bits, settings.max_iter
        )
        terms = msgspec.structs.replace(terms, gradients=settings.gradients)
        shared, slot = SharedRows(aligned.keys, rows), Slot.at(GuestCheckpoint, stem)
        weighed = linear.Table(
            guest.name, evidence_columns(binnings, woe, table), shared, derived=True
        )
        plan, solution = linear.guest_train_linear(
            channels, weighed, [labels.values], problems, terms, slot, job.workers, job.progress
        )
        intercept_shares = guest_finish(channels, solution)
        slot.clear()

    fit = LinearPart.of(solution.block, solution.weights[0])
    intercept = solution.weights[0][0] + fit.intercept_share() + sum(intercept_shares)
    part = CardGuestPart(
        run=plan.run,
        party=guest.name,
        id_columns=guest._id_columns,
        disclosures=scorecard_disclosures(guest, aligned, counted, given, plan, solution.passes[0]),
        hosts=host_entries(hosts, intercept_shares),
        label=labels.name,
        classes=problems.classes.tolist(),
        settings=settings,
        card=_card(guest.name, binnings, woe, fit, settings.pdo),
        intercept=float(intercept[0]),
        event_rate=float(problems.targets.mean()),
        passes=solution.passes[0],
        converged=solution.converged,
    )
    cause = why_unconverged(solution, plan)
    return Fitted(part, local_parts(hosts), cause, Training.of(parties, aligned))


def host_fit_scorecard(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    party: Party,
    keys: list[bytes],
    table: dict[str, Cells],
    rows: Rows,
    workers: Workers,
) -> None:
    own = host_bins(guest, hosting, request, party, table, rows, workers)
    floors = own.terms.floors
    binnings, woe, pdo = host_take(guest, party.name, own.binnings, own.columns, floors)
    binnings, woe = _in_use(own, binnings, woe)
    if len(binnings) < len(table):
        hosting.approve_columns(len(binnings))

    terms, slot_of = host_terms(guest, request, floors), slots_at(hosting, HostCheckpoint)
    weighed = linear.Table(
        party.name, evidence_columns(binnings, woe, table), SharedRows(keys, rows), derived=True
    )
    run, fit = linear.host_train_linear(guest, request, weighed, terms, slot_of, workers)
    card, aliases = _card(party.name, binnings, woe, fit, pdo), party._aliases()
    used = {binning.name: aliases[binning.name] for binning in binnings}
    part = CardHostPart(run, party.name, party._id_columns, guest.peer, card, used)
    keep_part(hosting, party, rows, part, slot_of(run).clear)
    host_finish(guest, fit)
    slot_of(run).clear()


def _final_groups(counted: Counted, tally: Tally, settings: CardSettings, fewest: int) -> Codes:
    groups = counted.groups(tally, settings, fewest)
    useful = tally.merged(groups).information.sum() >= settings.min_iv
    return groups if useful else np.zeros_like(groups)


def _warn_of_pure_bins(parties: list[str], counted: Counted, settings: CardSettings) -> None:
    """The floor can remove the very strongest columns, which a modeller would want to know."""
    fewest = counted.own.terms.floors.rows_per_value
    for party, labels, tallies in zip(parties, counted.labels, counted.tallies, strict=True):
        if lost := [
            label
            for label, tally in zip(labels, tallies, strict=True)
            if tally.merged(_final_groups(counted, tally, settings, 0)).information.sum() >= _STRONG
            and not _final_groups(counted, tally, settings, fewest).any()
        ]:
            warnings.warn(
                f"{party}: left out {listing(lost)}, whose telling bins have fewer than {fewest} "
                "rows of one class (rows_per_value). Check for a leak of the label, or treat such "
                "rows by a rule of their own.",
                DataWarning,
                stacklevel=2,
            )


def _in_use(
    own: Binned, final: list[Binning], woe: list[Matrix]
) -> tuple[list[Binning], list[Matrix]]:
    used = [each for each in final if each.count > 1]
    own.warn_of_merges(used)
    unused = [first for first, last in zip(own.binnings, final, strict=True) if last.count == 1]
    if lost := [each.name for each in unused if each.apart or own.needs_grouping(each)]:
        warnings.warn(
            f"{own.party}: left out {listing(lost)}, whose missing values, codes or rare "
            "categories do not reach min_iv once they are merged into bins with "
            f"{own.terms.floors.rows_per_value} rows of each class (rows_per_value).",
            DataWarning,
            stacklevel=2,
        )
    return used, [each for each in woe if len(each) > 1]


def _card(
    party: str, binnings: list[Binning], woe: list[Matrix], fit: LinearPart, pdo: float
) -> Card:
    card = Card.of(binnings, woe, fit, pdo)
    lines = zip(binnings, woe, card.points, strict=True)
    if reversed_ := [binning.name for binning, values, points in lines if values @ points < 0]:
        warnings.warn(
            f"{party}: in {listing(reversed_)}, bins with more events get more points, because "
            "other columns already say the same. Leave such columns out. Screening finds only "
            "those that are numbers.",
            DataWarning,
            stacklevel=2,
        )
    return card
