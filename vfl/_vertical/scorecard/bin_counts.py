"""Count the label's events in each bin of the hosts' columns, under the guest's Paillier key.

Guest learns: for each host column, whether it is numbers or text, which bins are of codes or gaps,
              and each bin's numbers of rows and events. It gets no edge, code or row's bin.
Host learns:  the settings. It sees the labels only as ciphertexts.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
import numpy as np

from vfl._base.arrays import Rows
from vfl._base.errors import DataWarning, InputError, listing
from vfl._base.floors import Floors
from vfl._data.columns import Cells, is_missing
from vfl._data.encoding import code_notices
from vfl._net.handshake import RunId
from vfl._vertical.job.preparation import MAX_FEATURES
from vfl._vertical.linear.scales import Gradients
from vfl._vertical.scorecard.bins import Binning, Codes, fit_binning
from vfl._vertical.scorecard.categories import are_kept
from vfl._vertical.scorecard.evidence import Tally
from vfl_crypto import bin_sums, shares
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array
from vfl_crypto.paillier.batches import PaillierKey
from vfl_crypto.paillier.keys import check_key_bits
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick, Workers

MAX_BINS = 100
_MOST_NAMED = 5


class BinTerms(Message, tag="bins/terms/1"):
    """Guest to host."""

    run: RunId
    bins: Annotated[int, msgspec.Meta(ge=2, le=MAX_BINS)]
    min_bin_fraction: Annotated[float, msgspec.Meta(ge=0, le=0.5)]
    key_bits: int
    floors: Floors
    correlations: bool
    gradients: Gradients
    """For the correlations' cross-products."""

    def least(self, rows: int) -> int:
        """The fewest rows in a range, or in a group of categories."""
        return max(self.floors.rows_per_value, math.ceil(self.min_bin_fraction * rows))

    def layout(self, rows: int) -> bin_sums.Layout:
        return bin_sums.Layout(self.key_bits, 1, rows)


@dataclass(frozen=True, repr=False)
class Binned:
    """One party's columns on the shared rows, in the agreed order, and their bins."""

    terms: BinTerms
    party: str
    rows: int
    columns: dict[str, Cells]
    binnings: list[Binning]

    @classmethod
    def of(cls, terms: BinTerms, party: str, table: dict[str, Cells], rows: Rows) -> Self:
        if len(table) > MAX_FEATURES:
            message = f"{party} has {len(table):,} columns, over the limit of {MAX_FEATURES:,}."
            raise InputError(message, for_peers=message)
        columns, fewest = (
            {n: cells[rows] for n, cells in table.items()},
            terms.floors.rows_per_value,
        )
        least = terms.least(len(rows))
        binnings = [
            fit_binning(n, cells, terms.bins, least, fewest) for n, cells in columns.items()
        ]
        if lost := [b.name for b in binnings if b.count == 1 and _varies(columns[b.name])]:
            warnings.warn(
                f"{party}: {listing(lost)} can tell nothing, for want of two bins with {least:,} "
                "rows each. Merge rare values, or lower min_bin_fraction.",
                DataWarning,
                stacklevel=2,
            )
        for text in code_notices(each.encoder for each in binnings):
            warnings.warn(f"{party}: {text}", DataWarning, stacklevel=2)
        return cls(terms, party, len(rows), columns, binnings)

    def needs_grouping(self, binning: Binning) -> bool:
        """Whether the guest will merge some of a text column's categories."""
        sizes = binning.sizes[: binning.count - binning.apart]
        return not are_kept(sizes, self.terms.bins, self.terms.least(self.rows))

    def warn_of_merges(self, final: list[Binning]) -> None:
        """For the columns' owner alone. Merged ranges are the usual thing, and get no word."""
        for each in final:
            if values := each.merged_values(self.columns[each.name]):
                more = f" and {len(values) - _MOST_NAMED} more" if values[_MOST_NAMED:] else ""
                warnings.warn(
                    f"{self.party}: in column {each.name!r}, these get no bin of their own (bins, "
                    "min_bin_fraction, rows_per_value of each class), and are merged: "
                    f"{'; '.join(values[:_MOST_NAMED])}{more}.",
                    DataWarning,
                    stacklevel=2,
                )

    def codes(self) -> list[Codes]:
        return [each.codes(self.columns[each.name]) for each in self.binnings]


class BinShapes(Message, tag="bins/shapes/1"):
    """Host to guest."""

    columns: bytes
    """For each: its number of bins, whether they are in order, whether the last is the gaps, and
    how many are of codes or gaps."""
    rows: bytes


class EventShare(Share, tag="bins/event-share/1"):
    """Host to guest: its share of each bin's number of events."""


def host_bin_terms(guest: Channel, own: Floors, rows: int) -> BinTerms:
    terms = guest.receive(BinTerms)
    check_key_bits(terms.key_bits)
    require(terms.run and own.strictest(terms.floors) == terms.floors, "unusable terms")
    terms.floors.check_rows(rows)
    return terms


def guest_count(
    hosts: list[Channel],
    widths: list[int],
    terms: BinTerms,
    labels: Codes,
    workers: Workers,
    tick: Tick,
) -> list[list[Tally]]:
    shapes = []
    for host, width in zip(hosts, widths, strict=True):
        message = host.receive(BinShapes)
        columns = unpack_array(message.columns, "u1", width, 4).astype(np.int64)
        shapes.append((columns, unpack_array(message.rows, "<u4", int(columns[:, 0].sum()))))

    holder = bin_sums.Holder(terms.layout(len(labels)), workers)
    for host in hosts:
        host.send(holder.offer)
    for values in holder.encrypt(labels[:, None], tick):
        for host in hosts:
            host.send(values)

    tallies = []
    for host, (columns, rows) in zip(hosts, shapes, strict=True):
        own = holder.share(host.receive(bin_sums.MaskedBinSums), len(rows))[:, 0]
        events = shares.add(own, shares.from_bytes(host.receive(EventShare).share, len(rows)))
        tallies.append(_tallies(columns, rows, events, labels))
    return tallies


def host_count(guest: Channel, own: Binned, workers: Workers) -> None:
    terms, binnings = own.terms, own.binnings
    shapes = np.array([[b.count, b.ordered, b.has_gap_bin, b.apart] for b in binnings])
    sizes = np.concatenate([each.sizes for each in binnings])
    guest.send(BinShapes(pack_array(shapes, "u1"), pack_array(sizes, "<u4")))

    firsts = np.cumsum(shapes[:, 0]) - shapes[:, 0]
    codes = np.column_stack(own.codes()) + firsts
    evaluator = bin_sums.Evaluator(terms.layout(len(codes)), guest.receive(PaillierKey), workers)
    evaluator.receive(guest, len(codes))
    masked, share = evaluator.sum(np.arange(len(codes)), codes, len(sizes))
    guest.send(masked)
    guest.send(EventShare(shares.to_bytes(share)))


def _varies(cells: Cells) -> bool:
    present = cells[~is_missing(cells)]
    return bool((present != present[:1]).any())


def _tallies(columns: Codes, rows: Codes, events: Codes, labels: Codes) -> list[Tally]:
    starts, tallies = np.cumsum(columns[:-1, 0]), []
    by_column = zip(columns.tolist(), np.split(rows, starts), np.split(events, starts), strict=True)
    for (_, ordered, gap, apart), sizes, hits in by_column:
        adds_up = (sizes.sum(), hits.sum()) == (len(labels), labels.sum())
        require(adds_up and sizes.all() and (hits <= sizes).all(), "counts that do not add up")
        require(gap <= min(1, apart) and apart < len(sizes), "a column of codes or gaps alone")
        tallies.append(Tally(sizes.tolist(), hits.tolist(), bool(ordered), bool(gap), apart - gap))
    return tallies
