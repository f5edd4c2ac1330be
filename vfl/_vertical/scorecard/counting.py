"""The first half of a screening and of a scorecard: every party's bins, and the label's counts."""

import secrets
import warnings
from dataclasses import dataclass

import numpy as np

from vfl._base.errors import DataWarning, InputError, PrivacyFloorError, SharedError
from vfl._data.labels import Labels
from vfl._data.party import Party
from vfl._vertical.job.column_labels import guest_labels, host_labels
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.scorecard.bin_counts import (
    Binned,
    BinTerms,
    guest_count,
    host_bin_terms,
    host_count,
)
from vfl._vertical.scorecard.bins import Codes
from vfl._vertical.scorecard.evidence import Tally, merges
from vfl._vertical.scorecard.isolation import without_near_twins
from vfl._vertical.scorecard.parts import BinSettings, ScreenSettings


@dataclass(frozen=True, repr=False)
class Counted:
    """Both lists have the guest's columns first, and then each host's."""

    own: Binned
    labels: list[list[str]]
    tallies: list[list[Tally]]

    def groups(self, tally: Tally, settings: BinSettings, fewest: int = 0) -> Codes:
        """Each bin's new number, with `fewest` rows of each class in every one."""
        monotone, least = settings.binning == "monotone", self.own.terms.least(self.own.rows)
        return merges(tally, monotone=monotone, fewest=fewest, bins=settings.bins, least=least)


def two_classes(guest: Party) -> Labels:
    labels = Labels.read(guest)
    classes, counts = np.unique(labels.values, return_counts=True)
    if (count := len(classes)) > 2:
        raise InputError(
            f"{guest.name}: label {labels.name!r} has {count:,} values. Weights of evidence need "
            "two, such as default and no default."
        )
    # The alphabet makes "good" the event beside "bad", which turns every figure round.
    if isinstance(classes[-1], str) and counts[-1] > counts[0]:
        warnings.warn(
            f"{guest.name}: in label {labels.name!r} the event is {str(classes[-1])!r}, the later "
            "of its two values, and most rows have it. If the other is the event, write it as 1 "
            "and this one as 0.",
            DataWarning,
            stacklevel=2,
        )
    return labels


def guest_bins(job: GuestJob, labels: Labels, settings: BinSettings) -> Counted:
    guest, hosts, table, rows = job.party, job.channels, job.columns, job.rows
    floors = job.agree_floors()
    events = (labels.values[rows] == labels.subset(rows).classes()[1]).astype(np.int64)
    terms = BinTerms(
        secrets.token_hex(16),
        *(settings.bins, settings.min_bin_fraction, settings.key_bits, floors),
        correlations=isinstance(settings, ScreenSettings) and settings.correlations,
        gradients=settings.gradients,
    )
    own = Binned.of(terms, guest.name, table, rows)
    for host in hosts:
        host.send(terms)
    names = [guest_labels(host) for host in hosts]

    # The guest knows which rows are events, so a few of them would give it those rows' bins.
    widths, rarer = [*map(len, names)], int(min(events.sum(), len(rows) - events.sum()))
    where = f"{guest.name}: label {labels.name!r}"
    floors.check_rarer(where, rarer, "of its rarer class", max(widths))
    if rarer < floors.rows_per_value:
        floor = (
            f"The privacy floor is {floors.rows_per_value} (rows_per_value), or the counts would "
            "show those rows' bins."
        )
        raise PrivacyFloorError(
            f"{where} has only {rarer} shared row(s) of its rarer class. {floor}",
            for_peers=f"The label has too few shared rows of its rarer class. {floor}",
        )
    tick = job.progress.stage("Counting bins")
    theirs = guest_count(hosts, widths, terms, events, job.workers, tick)
    tallies = [Tally.of(*pair, events) for pair in zip(own.binnings, own.codes(), strict=True)]
    return Counted(own, [list(table), *names], [tallies, *theirs])


def host_bins(job: HostJob) -> Binned:
    guest, party, table, rows = job.guest, job.party, job.columns, job.rows
    job.offer_floors()
    terms = host_bin_terms(guest, party._floors, len(rows))
    if terms.correlations:
        job.approve("correlations")
    if not table:
        raise SharedError(f"{party.name} has no column besides its id.")
    terms.floors.check_columns(party.name, len(rows), len(table))
    own = Binned.of(terms, party.name, table, rows)
    if job.request.algorithm == "scorecard":
        own = without_near_twins(own)
    host_labels(guest, party, table)
    host_count(guest, own, job.workers)
    return own
