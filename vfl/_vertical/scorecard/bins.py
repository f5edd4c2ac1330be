"""How a party cuts one of its columns into bins, without any label."""

import decimal
import math
from typing import Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._columns import Cells, gaps_in
from vfl._encoding import Categories, Encoder, Numbers, Unused
from vfl._party import MAX_ROWS

Codes = NDArray[np.int64]
GAP = "missing"
_FOR_NO_ROWS = 0.5


class Binning(msgspec.Struct, forbid_unknown_fields=True):
    """A cell falls in one piece, and each piece belongs to a bin.

    A number's pieces are the ranges that end at the edges, the range above them, and the gaps.
    Text has a piece for each of its encoder's features.
    """

    encoder: Encoder
    edges: list[float]
    bin_of: list[int]
    rows: list[int]
    """In each piece, in training."""

    def __post_init__(self) -> None:
        numeric = isinstance(self.encoder, Numbers)
        pieces = len(self.edges) + 2 if numeric else len(self.encoder.features())
        numbered = set(self.bin_of) == set(range(len(set(self.bin_of))))
        if not (len(self.bin_of) == len(self.rows) == pieces and numbered):
            raise ValueError("bins do not fit the column")
        if min(self.rows) < 0 or sum(self.rows) > MAX_ROWS or not self.sizes.all():
            raise ValueError("impossible numbers of rows")
        if isinstance(self.encoder, Categories) and not pd.Index(self.encoder.levels).is_unique:
            raise ValueError("a value in two bins")
        if self.edges != sorted(self.edges):
            raise ValueError("edges out of order")

    def __repr__(self) -> str:
        return "<Binning>"

    @property
    def name(self) -> str:
        return self.encoder.name

    @property
    def count(self) -> int:
        return max(self.bin_of) + 1

    @property
    def ordered(self) -> bool:
        return isinstance(self.encoder, Numbers)

    @property
    def has_gap_bin(self) -> bool:
        """Whether the last bin holds the gaps and nothing else."""
        last = [piece for piece, at in enumerate(self.bin_of) if at == self.count - 1]
        return last == [self._gap_piece]

    @property
    def sizes(self) -> Codes:
        return np.bincount(self.bin_of, self.rows).astype(np.int64)

    def codes(self, cells: Cells) -> Codes:
        return np.array(self.bin_of, np.int64)[self._pieces(cells)]

    def merged(self, groups: Codes) -> Self:
        """`groups` has each bin's new number."""
        return msgspec.structs.replace(self, bin_of=groups[self.bin_of].tolist())

    def drift(self, cells: Cells) -> float:
        """The population stability index of those cells. It sees gaps even if they have no bin."""
        slots = np.array(self.bin_of)
        if self._gap_piece is not None:
            slots[self._gap_piece] = self.count
        then = np.bincount(slots, self.rows, self.count + 1)
        places = np.where(gaps_in(cells), self.count, slots[self._pieces(cells)])
        now = np.bincount(places, minlength=self.count + 1)
        used = (then > 0) | (now > 0)
        expected, found = (np.maximum(n[used], _FOR_NO_ROWS) / n.sum() for n in (then, now))
        return float((found - expected) @ np.log(found / expected))

    def describe(self) -> list[str]:
        pieces = np.array(self.bin_of)
        return [self._describe(np.flatnonzero(pieces == at).tolist()) for at in range(self.count)]

    @property
    def _gap_piece(self) -> int | None:
        if isinstance(self.encoder, Categories):
            return self.encoder.levels.index("") if "" in self.encoder.levels else None
        return len(self.edges) + 1 if self.ordered else None

    def _pieces(self, cells: Cells) -> NDArray[np.intp]:
        if isinstance(self.encoder, Categories):
            return self.encoder.codes(cells)
        if isinstance(self.encoder, Unused):
            return np.zeros(len(cells), np.intp)
        return np.where(np.isnan(cells), len(self.edges) + 1, np.searchsorted(self.edges, cells))

    def _describe(self, pieces: list[int]) -> str:
        if isinstance(self.encoder, Unused):
            return "all rows"
        words = []
        values = [piece for piece in pieces if piece != self._gap_piece]
        if isinstance(self.encoder, Categories):
            names = [*map(repr, self.encoder.levels), "other"]
            words = [names[piece] for piece in values]
            if 0 in pieces and not self.encoder.other:
                words.append("other")
        elif values:
            ends = [-math.inf, *self.edges, math.inf]
            words = [f"({_number(ends[values[0]])}, {_number(ends[values[-1] + 1])}]"]
        return ", ".join(words + [GAP] * (len(values) < len(pieces)))


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def fit_binning(name: str, cells: Cells, bins: int, least: int, fewest: int) -> Binning:
    """A bin has `least` rows. The gaps, and the rest beside them, need only `fewest`."""
    gaps = gaps_in(cells)
    present, gap_bin = cells[~gaps], bool(gaps.sum() >= fewest)
    if len(present) < fewest:
        binning = None
    elif cells.dtype == object:
        binning = _by_category(name, present, bins, least, gap_bin=gap_bin)
    else:
        edges = _edges(present, bins, least)
        largest = int(np.bincount(np.searchsorted(edges, present)).argmax())
        bin_of = [*range(len(edges) + 1), len(edges) + 1 if gap_bin else largest]
        binning = Binning(Numbers(name, 0.0, False), edges, bin_of, [1] * len(bin_of))
    if binning is None or binning.count == 1:
        return Binning(Unused(name), [], [0], [len(cells)])
    binning.rows = np.bincount(binning._pieces(cells), minlength=len(binning.rows)).tolist()
    return binning


def _edges(values: Cells, bins: int, least: int) -> list[float]:
    distinct, counts = np.unique(values, return_counts=True)
    places = np.arange(len(distinct))
    if len(distinct) > bins:
        quantiles = np.quantile(values, np.arange(1, bins + 1) / bins, method="lower")
        places, repeats = np.unique(np.searchsorted(distinct, quantiles), return_counts=True)
        # A value that spans several quantiles gets a bin of its own.
        places = np.union1d(places, np.maximum(places[repeats > 1] - 1, 0))
    ends, below = places.tolist(), np.cumsum(counts)
    while len(ends) > 1 and (sizes := np.diff(below[ends], prepend=0)).min() < least:
        at = int(sizes.argmin())
        leftwards = at == len(ends) - 1 or (at > 0 and sizes[at - 1] <= sizes[at + 1])
        del ends[at - leftwards]
    return [_roundest(*distinct[end : end + 2].tolist()) for end in ends[:-1]]


def _roundest(low: float, high: float) -> float:
    """An edge that parts two neighbouring values, and is easy to read."""
    contexts = (decimal.Context(digits, decimal.ROUND_CEILING) for digits in range(1, 16))
    rounded = (float(context.create_decimal(repr(low))) for context in contexts)
    return next((edge for edge in rounded if edge < high), low)


def _by_category(name: str, values: Cells, bins: int, least: int, *, gap_bin: bool) -> Binning:
    counts = (
        pd.Series(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    common = counts[counts >= least]
    if len(common) < len(counts) or len(common) > bins:
        common = common[: bins - 1] if len(values) - common[:bins].sum() >= least else common[:bins]
    other = bool(len(values) - common.sum() >= least) or common.empty
    bin_of = list(range(len(common)))
    rest = len(common) if other else 0
    # Gaps have a piece even with no bin, so that a check of stability knows how many there were.
    bin_of += [len(common) + other if gap_bin else rest, *[rest] * other]
    levels = [*map(str, common.index), ""]
    return Binning(Categories(name, levels, other), [], bin_of, [1] * len(bin_of))
