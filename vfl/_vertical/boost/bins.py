"""A party's columns cut into bins, and the splits of a node that its floors let it offer."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vfl._base.arrays import Mask, Matrix, Rows
from vfl._base.errors import DataWarning, PrivacyWarning, listing
from vfl._data.columns import Cells, is_missing
from vfl._data.edges import halfway_quantile_edges, middle, ranges_of, spaced_cuts
from vfl._data.encoding import (
    Categories,
    CodedNumbers,
    Encoder,
    Numbers,
    Unused,
    code_notices,
    fit_codes,
    is_among,
)
from vfl._vertical.boost.trees import EVERY_NUMBER, GroupedCategories, Rule
from vfl_crypto.shares import Integers

MAX_BINS = 255


@dataclass(frozen=True)
class Sizes:
    max_bins: int
    """Of a column's ordinary numbers."""
    bin_rows: int
    """The fewest training rows in a bin."""
    leaf_rows: int
    """The fewest of a node's rows on each side of a split."""
    rows_apart: int
    """The fewest of a node's rows in which two splits of one column differ."""


@dataclass(frozen=True, repr=False)
class Candidate:
    column: int
    rule: Rule
    bins: list[int]
    """Those that go left."""


@dataclass(frozen=True, repr=False)
class _Column:
    place: int
    first: int
    """Bins are numbered across columns. A numeric column's last is for missing values."""
    count: int
    thresholds: list[float] | None
    """None for categories."""
    many_missing: bool = False


class Binned:
    """The training rows alone: held-out ones are in no bin and no node."""

    def __init__(self, columns: dict[str, Cells], rows: Rows, sizes: Sizes) -> None:
        self.sizes, self.bins = sizes, 0
        self.encoders: list[Encoder] = []
        self._columns: list[_Column] = []
        self._values: dict[int, Matrix] = {}
        self._left_out: dict[str, int] = {}
        self._merged: list[str] = []
        codes = [self._add(name, cells[rows]) for name, cells in columns.items()]
        self.codes: Integers = np.hstack([np.empty((len(rows), 0), np.int32), *codes])
        """For each row, its bin in each column that can be split."""

    @property
    def width(self) -> int:
        return len(self._columns)

    def warn(self, party: str) -> None:
        for text in code_notices(self.encoders):
            warnings.warn(f"{party}: {text}", DataWarning, stacklevel=2)
        floor = (
            f"A bin needs {self.sizes.bin_rows:,} rows: the privacy floor rows_per_value, or more "
            "for a host in many trees (cells_per_sum)."
        )
        for merged in self._merged:
            text = f"{party}: {merged} share bins. {floor}"
            warnings.warn(text, DataWarning, stacklevel=2)
        if empty := [name for name, distinct in self._left_out.items() if not distinct]:
            text = f"{party}: left out {listing(empty)}: every value is missing."
            warnings.warn(text, DataWarning, stacklevel=2)
        if sparse := [name for name, distinct in self._left_out.items() if distinct > 1]:
            text = f"{party}: left out {listing(sparse)}: too few rows to fill two bins. {floor}"
            warnings.warn(text, PrivacyWarning, stacklevel=2)

    def goes_left(self, candidate: Candidate, rows: Rows) -> Mask:
        column = candidate.column
        return candidate.rule.goes_left(self.encoders[column], self._values[column][rows])

    def candidates(self, rows: Rows) -> list[Candidate]:
        """The splits of a node with those rows."""
        counts, found = np.bincount(self.codes[rows].ravel(), minlength=self.bins), []
        for column in self._columns:
            own = counts[column.first : column.first + column.count].tolist()
            offer = _categorical_splits if column.thresholds is None else _numeric_splits
            for rule, bins in offer(column, own, self.sizes):
                found.append(Candidate(column.place, rule, [column.first + at for at in bins]))
        return found

    def _add(self, name: str, cells: Cells) -> Integers:
        place, fewest = len(self.encoders), self.sizes.bin_rows
        encoder: Encoder = Unused(name)
        if cells.dtype == object:
            encoder = _categories(name, cells, self.sizes)
        else:
            numbers = fit_codes(name, cells, fewest)
            cells = comparable(numbers, cells)
            thresholds = _thresholds(numbers, cells, self.sizes)
            missing = int(np.isnan(cells).sum())
            many_missing = min(missing, len(cells) - missing) >= fewest
            if thresholds or many_missing:
                encoder = numbers
        self.encoders.append(encoder)
        if isinstance(encoder, Unused):
            self._left_out[name] = len(set(cells[~is_missing(cells)]))
            return np.empty((len(cells), 0), np.int32)
        self._values[place] = values = comparable(encoder, cells)
        if isinstance(encoder, Categories):
            column, codes = _Column(place, self.bins, len(encoder.features()), None), values
            if merged := _merged_categories(encoder, cells):
                self._merged.append(merged)
        else:
            column = _Column(place, self.bins, len(thresholds) + 2, thresholds, many_missing)
            codes = np.where(np.isnan(cells), column.count - 1, ranges_of(thresholds, cells))
        self._columns.append(column)
        self.bins += column.count
        return (column.first + codes[:, None]).astype(np.int32)


def comparable(encoder: Encoder, cells: Cells) -> Matrix:
    """A column as a `Rule` takes it."""
    if isinstance(encoder, Categories):
        return encoder.codes(cells).astype(np.float64)
    if isinstance(encoder, CodedNumbers):
        return np.where(is_among(cells, encoder.as_missing), np.nan, cells)
    return cells


def _categories(name: str, cells: Cells, sizes: Sizes) -> Encoder:
    counts = (
        pd.Series(cells).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    )
    kept, fewest = counts[counts >= sizes.rows_apart], sizes.bin_rows
    if len(kept) >= MAX_BINS:  # One bin is kept for the rest.
        fewest = max(fewest, -(-len(cells) // (MAX_BINS - 1)))
    # Those too small for a bin share one with the next, which keeps part of their effect.
    groups, count, run = [], 0, 0
    for rows in kept:
        groups.append(count)
        count, run = (count + 1, 0) if run + rows >= fewest else (count, run + rows)
    groups = [group for group in groups if group < count]
    levels = [*map(str, kept.index[: len(groups)])]
    other = bool(counts[len(groups) :].sum() >= sizes.bin_rows)
    if count + other < 2:
        return Unused(name)
    if count == len(levels):
        return Categories(name, levels, other)
    return GroupedCategories(name, levels, other, groups)


def _merged_categories(encoder: Categories, cells: Cells) -> str | None:
    bins = pd.Series(encoder.codes(cells), cells).groupby(level=0).first()
    if not (merged := int(bins.duplicated(keep=False).sum())):
        return None
    return f"{merged:,} of the {len(bins):,} values in column {encoder.name!r}"


def _thresholds(encoder: Numbers, values: Cells, sizes: Sizes) -> list[float]:
    thresholds = halfway_quantile_edges(encoder.ordinary(values), sizes.max_bins, sizes.bin_rows)
    if not isinstance(encoder, CodedNumbers):
        return thresholds
    present, centre = values[~np.isnan(values)], np.nanmedian(encoder.ordinary(values))
    for code in encoder.special:
        # Close to the code, so that a later value beyond training's stays with the ordinary ones.
        step = max(1, abs(code) / 1000)
        if code < centre:
            thresholds.append(middle(code, present[present > code].min(initial=code + step)))
        else:
            thresholds.append(middle(present[present < code].max(initial=code - step), code))
    thresholds.sort()
    counts = np.bincount(ranges_of(thresholds, present)).tolist()
    return [thresholds[cut] for cut in spaced_cuts(counts, sizes.bin_rows)]


_Offers = Iterator[tuple[Rule, list[int]]]


def _numeric_splits(column: _Column, counts: list[int], sizes: Sizes) -> _Offers:
    assert column.thresholds is not None
    *present, missing = counts
    total, below = sum(present), np.cumsum(present).tolist()
    both_sides = column.many_missing and min(missing, total) >= sizes.rows_apart
    for cut in spaced_cuts(present, sizes.rows_apart):
        # Offers that differed in only a few missing values would expose those rows, so
        # then they join the larger side.
        for missing_left in (False, True) if both_sides else (2 * below[cut] > total,):
            left = below[cut] + missing * missing_left
            if min(left, total + missing - left) >= sizes.leaf_rows:
                bins = [*range(cut + 1), *[len(present)] * missing_left]
                yield Rule(column.thresholds[cut], missing_left), bins
    if both_sides and min(missing, total) >= sizes.leaf_rows:
        yield Rule(EVERY_NUMBER), list(range(len(present)))


def _categorical_splits(column: _Column, counts: list[int], sizes: Sizes) -> _Offers:
    """Each category against the rest."""
    total = sum(counts)
    codes = [c for c, count in enumerate(counts) if min(count, total - count) >= sizes.leaf_rows]
    rest = total - sum(counts[code] for code in codes)
    # All offers together show the sum of the rest. And of two categories, one offer is enough.
    if 0 < rest < sizes.rows_apart or (len(codes), rest) == (2, 0):
        codes.remove(min(reversed(codes), key=counts.__getitem__))
    return ((Rule(float(code)), [code]) for code in codes)
