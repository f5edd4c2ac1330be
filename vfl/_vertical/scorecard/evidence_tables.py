"""Give each host the weights of evidence of its own bins, which its points table needs.

The guest merges bins until each has many rows of both classes. The host merges further wherever
some combination of its bins would still isolate a few rows.

Guest learns: which further bins each host merged.
Host learns:  its merged bins and their weights of evidence, and so each one's number of events.
              Where categories are grouped by rate, roughly each one's, so each counts as a sum.
"""

from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError, PrivacyFloorError
from vfl._base.floors import Floors
from vfl._data.columns import Cells
from vfl._vertical.scorecard.bin_counts import BinTerms
from vfl._vertical.scorecard.bins import Binning, Codes
from vfl._vertical.scorecard.evidence import Tally, sums_shown
from vfl._vertical.scorecard.isolation import safe_merges
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

MAX_PDO = 100
"""Whole points then blur a sum of them, which would otherwise spell out each of a row's bins."""


class Merges(Message, tag="scorecard/merges/1"):
    """Both ways: each bin's new number. A column that becomes one bin is left out."""

    groups: bytes


class Evidence(Message, tag="scorecard/evidence/1"):
    """Guest to host."""

    woe: bytes
    pdo: Annotated[float, msgspec.Meta(ge=1, le=MAX_PDO)]


def guest_give(
    host: Channel, tallies: list[Tally], groups: list[Codes], terms: BinTerms, pdo: float
) -> list[Tally]:
    """Return the counts in the host's final bins."""
    _check_sums(host.peer, tallies, groups, terms)
    tallies = [tally.merged(own) for tally, own in zip(tallies, groups, strict=True)]
    _send(host, groups)
    further = _receive(host, [len(tally.rows) for tally in tallies])
    tallies = [tally.merged(own) for tally, own in zip(tallies, further, strict=True)]
    host.send(Evidence(pack_array(np.concatenate([t.woe for t in tallies]), "<f8"), pdo))
    return tallies


def host_take(
    guest: Channel, party: str, binnings: list[Binning], columns: dict[str, Cells], floors: Floors
) -> tuple[list[Binning], list[Matrix], float]:
    """Return the final bins, their weights of evidence, and the points that double the odds."""
    groups = _receive(guest, [each.count for each in binnings])
    binnings = [each.merged(own) for each, own in zip(binnings, groups, strict=True)]
    further = safe_merges(party, binnings, columns, floors)
    _send(guest, further)
    binnings = [each.merged(own) for each, own in zip(binnings, further, strict=True)]
    counts, evidence = [each.count for each in binnings], guest.receive(Evidence)
    woe = unpack_array(evidence.woe, "<f8", sum(counts))
    return binnings, np.split(woe, np.cumsum(counts[:-1])), evidence.pdo


def _check_sums(host: str, tallies: list[Tally], groups: list[Codes], terms: BinTerms) -> None:
    floors, rows, events = terms.floors, sum(tallies[0].rows), sum(tallies[0].events)
    sums = sum(
        sums_shown(tally, own, bins=terms.bins, least=terms.least(rows))
        for tally, own in zip(tallies, groups, strict=True)
    )
    if not sums:
        raise InputError(
            f"No column of {host}'s reaches min_iv in bins with {floors.rows_per_value} rows of "
            f"each class (rows_per_value). Lower min_iv, or leave {host} out.",
            for_peers="No column of one host tells enough about the label.",
        )
    if sums > floors.widest_allowed(rows, min(events, rows - events)):
        message = (
            f"{host}'s points table would show it {sums} sums of the labels. The privacy floors "
            f"are {floors.rows_per_column} rows a sum (rows_per_column) and "
            f"{floors.rarer_per_column} of the rarer class (rarer_per_column). Use more rows, "
            "fewer bins or a greater min_iv."
        )
        if ranked := sums - sum(int(own.max()) for own in groups):
            message += (
                f" {ranked} of the sums come of grouping categories by their rates: leave out a "
                "text column that has many, or have its owner merge some."
            )
        raise PrivacyFloorError(message, for_peers="There are too few rows for so many bins.")


def _send(peer: Channel, groups: list[Codes]) -> None:
    peer.send(Merges(pack_array(np.concatenate(groups), "u1")))


def _receive(peer: Channel, counts: list[int]) -> list[Codes]:
    flat = unpack_array(peer.receive(Merges).groups, "u1", sum(counts)).astype(np.int64)
    groups = np.split(flat, np.cumsum(counts[:-1]))
    require(all(np.bincount(own).all() for own in groups), "merges that skip a bin")
    return groups
