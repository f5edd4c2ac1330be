"""How a party cuts one of its columns into bins, without any label."""

import math
from typing import Literal, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._base.arrays import Mask
from vfl._data.columns import Cells, is_missing
from vfl._data.edges import ranges_of, reach, round_quantile_edges
from vfl._data.encoding import (
    Categories,
    CodedNumbers,
    Encoder,
    Numbers,
    Unused,
    fit_codes,
    is_among,
)
from vfl._data.party import MAX_ROWS

Codes = NDArray[np.int64]
GAP = "missing"
MAX_LEVELS = 250
"""A column's number of bins is sent in one byte."""
_FOR_NO_ROWS = 0.5


class Binning(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A cell falls in one piece, and each piece belongs to a bin.

    A number's pieces are the ranges that end at the edges, the range above them, each code,
    and the gaps. Text has a piece for each of its encoder's features.
    """

    encoder: Encoder
    edges: list[float]
    bin_of: list[int]
    rows: list[int]
    """In each piece, in training."""
    version: Literal[1, 2] = 1
    """The format under whose rules it was fitted, which saving it again does not change."""

    def __post_init__(self) -> None:
        numeric = isinstance(self.encoder, Numbers)
        pieces = (
            len(self.edges) + len(self._special) + 2 if numeric else len(self.encoder.features())
        )
        numbered = set(self.bin_of) == set(range(len(set(self.bin_of))))
        if not (len(self.bin_of) == len(self.rows) == pieces and numbered):
            raise ValueError("bins do not fit the column")
        if min(self.rows) < 0 or sum(self.rows) > MAX_ROWS or not self.sizes.all():
            raise ValueError("impossible numbers of rows")
        if isinstance(self.encoder, Categories) and not pd.Index(self.encoder.levels).is_unique:
            raise ValueError("a value in two bins")
        limits = self.edges if self.version == 1 else [*map(reach, self.edges)]
        if limits != sorted(limits):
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
    def apart(self) -> int:
        """How many of the last bins hold only codes or gaps."""
        return self.count - 1 - int(np.delete(self.bin_of, self._loose_pieces).max(initial=0))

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

    def drift(self, cells: Cells, strange: Mask, fewest: int) -> float:
        """The population stability index of those cells.

        Gaps, codes, other values and `strange` cells count apart from the bin that they fall in,
        where a shift to them would not show. No count of under `fewest` rows does.
        """
        pieces, then = self._pieces(cells), self.sizes.tolist()
        places, loose = np.array(self.bin_of)[pieces], self._loose_pieces
        unseen = fewest / sum(then)
        if isinstance(self.encoder, Categories):
            if self.encoder.other:
                loose = [*loose, len(self.encoder.levels)]
            else:
                strange = ~pd.Index(cells, dtype=object).isin(self.encoder.levels)
        # Format 1 counted up to `min_bin_fraction` of rare values as the commonest one.
        allowed = max(unseen, 0.04) if self.version == 1 else unseen
        new = [(strange, allowed)]
        for piece in loose:
            at, rows = self.bin_of[piece], self.rows[piece]
            if rows < fewest:
                new.append((pieces == piece, unseen))
            elif then[at] - rows >= fewest:
                places[pieces == piece] = len(then)
                then[at] -= rows
                then.append(rows)
        for among, share in new:
            if among.sum() >= fewest and among.mean() >= share:
                places[among] = len(then)
                then.append(0)
        return _index(np.array(then), np.bincount(places, minlength=len(then)))

    def describe(self) -> list[str]:
        pieces = np.array(self.bin_of)
        return [self._describe(np.flatnonzero(pieces == at).tolist()) for at in range(self.count)]

    def merged_values(self, cells: Cells) -> list[str]:
        """The gaps, codes and categories among the training cells that have no bin of their own."""
        if isinstance(self.encoder, Unused):
            return []
        names, found = self._names(), []
        if isinstance(self.encoder, Categories):
            rare = cells[~pd.Index(cells, dtype=object).isin(self.encoder.levels)]
            if self.encoder.other:
                names[len(self.encoder.levels)] = "the rarest value"
            if len(rare) and (len(set(rare)) > 1 or not self.encoder.other):
                found.append(f"{len(set(rare)):,} rare value(s) ({len(rare):,} rows)")
                names.pop(len(self.encoder.levels), None)
        used = [piece for piece, rows in enumerate(self.rows) if rows]
        for piece, name in names.items():
            others = [p for p in used if p != piece and self.bin_of[p] == self.bin_of[piece]]
            if not (self.rows[piece] and others):
                continue
            if not self.ordered:  # A group of categories goes by its first.
                if piece < others[0] and piece != self._gap_piece:
                    continue
                others = others[:1]
            found.append(f"{name} ({self.rows[piece]:,} rows) with {self._describe(others)}")
        return found

    @property
    def _special(self) -> list[float]:
        return self.encoder.special if isinstance(self.encoder, CodedNumbers) else []

    @property
    def _gap_piece(self) -> int | None:
        if isinstance(self.encoder, Categories):
            return self.encoder.levels.index("") if "" in self.encoder.levels else None
        return len(self.edges) + 1 + len(self._special) if self.ordered else None

    @property
    def _loose_pieces(self) -> list[int]:
        """The codes and the gaps."""
        gaps = self._gap_piece
        return [] if gaps is None else [*range(gaps - len(self._special), gaps + 1)]

    def _pieces(self, cells: Cells) -> NDArray[np.intp]:
        if isinstance(self.encoder, Categories):
            return self.encoder.codes(cells)
        if isinstance(self.encoder, Unused):
            return np.zeros(len(cells), np.intp)
        ordinary = self.encoder.ordinary(cells)
        present, pieces = ~np.isnan(ordinary), np.full(len(cells), self._gap_piece, np.intp)
        pieces[present] = self._ranges(ordinary[present])
        for piece, code in enumerate(self._special, len(self.edges) + 1):
            pieces[is_among(cells, [code])] = piece
        return pieces

    def _ranges(self, values: Cells) -> NDArray[np.intp]:
        found = ranges_of(self.edges, values)
        if self.version > 1:
            return found
        # In format 1 the edge 0.2 came of a float64 0.2 below it, or of a float32 0.2 above it.
        # Only the training counts tell which, so the exact comparison stands unless they refute it.
        exact, then = (
            np.searchsorted(self.edges, values),
            np.array(self.rows[: len(self.edges) + 1]),
        )
        doubtful = values[exact != found]
        if not len(doubtful) or (doubtful != doubtful.astype(np.float32)).any():
            return exact
        loose, strict = (_index(then, np.bincount(r, minlength=len(then))) for r in (found, exact))
        return found if strict > 3 * loose + 15 / len(values) else exact

    def _names(self) -> dict[int, str]:
        """Of the pieces that are not ranges."""
        if isinstance(self.encoder, Categories):
            names = [repr(level) if level else GAP for level in self.encoder.levels]
            return dict(enumerate(names + ["other"] * self.encoder.other))
        return dict(zip(self._loose_pieces, [*map(_number, self._special), GAP], strict=True))

    def _describe(self, pieces: list[int]) -> str:
        if isinstance(self.encoder, Unused):
            return "all rows"
        names, words = self._names(), []
        if ranges := [piece for piece in pieces if piece not in names]:
            ends = [-math.inf, *self.edges, math.inf]
            words = [f"({_number(ends[ranges[0]])}, {_number(ends[ranges[-1] + 1])}]"]
        words += [names[piece] for piece in pieces if piece in names and piece != self._gap_piece]
        if isinstance(self.encoder, Categories) and 0 in pieces and not self.encoder.other:
            words.append("other")
        if self._gap_piece in pieces:
            counted = self.encoder.as_missing if isinstance(self.encoder, CodedNumbers) else []
            words += [*map(_number, counted), GAP]
        return ", ".join(words)


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")


def _index(then: Codes, now: Codes) -> float:
    expected, found = (np.maximum(n, _FOR_NO_ROWS) / n.sum() for n in (then, now))
    return float((found - expected) @ np.log(found / expected))


def fit_binning(name: str, cells: Cells, bins: int, least: int, fewest: int) -> Binning:
    """A range has `least` rows, and any other bin `fewest`. The guest groups rare categories."""
    binning = None
    if (~is_missing(cells)).sum() >= fewest:
        binning = (_by_category if cells.dtype == object else _by_range)(
            name, cells, bins, least, fewest
        )
    if binning is None or binning.count == 1:
        return Binning(Unused(name), [], [0], [len(cells)])
    binning.rows = np.bincount(binning._pieces(cells), minlength=len(binning.rows)).tolist()
    return binning


def _by_range(name: str, cells: Cells, bins: int, least: int, fewest: int) -> Binning:
    encoder = fit_codes(name, cells, fewest)
    codes = encoder.special if isinstance(encoder, CodedNumbers) else []
    ordinary = encoder.ordinary(cells)
    values = ordinary[~np.isnan(ordinary)]
    edges = round_quantile_edges(values, bins, least)
    # Too few ordinary values go with the first code or the gaps.
    bin_of = [max(0, at - (len(values) < fewest)) for at in range(len(edges) + len(codes) + 2)]
    if (np.isnan(ordinary) & ~is_among(cells, codes)).sum() < fewest:
        bin_of[-1] = int(np.bincount(ranges_of(edges, values)).argmax())
    return Binning(encoder, edges, bin_of, [1] * len(bin_of), version=2)


def _by_category(name: str, cells: Cells, bins: int, least: int, fewest: int) -> Binning:
    """The commonest come first. If any is rare or there are over `bins`, the last is the rest."""
    values = pd.Series(cells[~is_missing(cells)])
    counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    kept = counts[counts >= fewest][:MAX_LEVELS]
    if len(values) - kept.sum() < fewest and (len(kept) > bins or kept.min() < least):
        kept = kept[:-1]
    # Unless two groups could have enough rows, counts by category would open for nothing.
    divisible = min(len(values) - counts.iloc[0], len(values) // 2) >= least
    kept = kept if divisible else kept[:1]
    other = bool(len(values) - kept.sum() >= fewest)
    rest = len(kept) if other and divisible else 0
    # Gaps have a piece even with no bin, so that a check of stability knows how many there were.
    gaps = max(len(kept), rest + 1) if len(cells) - len(values) >= fewest else rest
    bin_of = [*range(len(kept)), gaps, *[rest] * other]
    encoder = Categories(name, [*map(str, kept.index), ""], other)
    return Binning(encoder, [], bin_of, [1] * len(bin_of), version=2)
