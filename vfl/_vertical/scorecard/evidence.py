"""What follows from a label's counts in one column's bins: weights of evidence, and merges."""

from typing import Self

import msgspec
import numpy as np
from scipy.optimize import isotonic_regression

from vfl._base.arrays import Matrix
from vfl._data.party import MAX_ROWS
from vfl._vertical.scorecard.bins import Binning, Codes
from vfl._vertical.scorecard.categories import category_groups, go_by_rate

_FOR_NO_ROWS = 0.5


class Tally(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An event is a row of the greater label."""

    rows: list[int]
    events: list[int]
    ordered: bool
    has_gap_bin: bool
    """If so, it is the last."""
    code_bins: int = 0
    """They come after the ranges."""

    def __post_init__(self) -> None:
        pairs = zip(self.rows, self.events, strict=True)
        if not all(0 <= events <= rows and 0 < rows <= MAX_ROWS for rows, events in pairs):
            raise ValueError("impossible counts")
        if not 0 < sum(self.events) < sum(self.rows):
            raise ValueError("one class alone")
        if not 0 <= self.code_bins <= self.apart < len(self.rows):
            raise ValueError("no bin of values")

    def __repr__(self) -> str:
        return "<Tally>"

    @classmethod
    def of(cls, binning: Binning, codes: Codes, labels: Codes) -> Self:
        events = np.bincount(codes, labels, binning.count).astype(int).tolist()
        shape = binning.ordered, binning.has_gap_bin, binning.apart - binning.has_gap_bin
        return cls(binning.sizes.tolist(), events, *shape)

    @property
    def apart(self) -> int:
        """How many of the last bins hold only codes or gaps."""
        return self.code_bins + self.has_gap_bin

    @property
    def rates(self) -> Matrix:
        return np.asarray(np.divide(self.events, self.rows))

    @property
    def woe(self) -> Matrix:
        """Above zero in a bin with fewer events than the average."""
        others, events = self._shares()
        return np.asarray(np.log(others / events))

    @property
    def information(self) -> Matrix:
        """Each bin's part of the information value."""
        others, events = self._shares()
        return np.asarray((others - events) * self.woe)

    def merged(self, groups: Codes) -> Self:
        """`groups` has each bin's new number."""
        rows, events = (
            np.bincount(groups, n).astype(int).tolist() for n in (self.rows, self.events)
        )
        alone = np.flatnonzero(groups == groups.max()).tolist() == [len(groups) - 1]
        gap_bin = self.has_gap_bin and alone
        apart = int(groups.max() - groups[: len(groups) - self.apart].max())
        return type(self)(rows, events, self.ordered, gap_bin, apart - gap_bin)

    def _shares(self) -> tuple[Matrix, Matrix]:
        others, events = np.subtract(self.rows, self.events), np.array(self.events)
        return (
            np.maximum(others, _FOR_NO_ROWS) / others.sum(),
            np.maximum(events, _FOR_NO_ROWS) / events.sum(),
        )


def merges(tally: Tally, *, monotone: bool, fewest: int = 0, bins: int, least: int) -> Codes:
    """Each bin's new number, so that every bin has `fewest` rows of each class.

    Categories also come down to `bins` groups of `least` rows, as ranges already are.
    """
    groups, count = np.arange(len(tally.rows)), len(tally.rows) - tally.apart
    if not tally.ordered:
        rows, events = np.array(tally.rows[:count]), np.array(tally.events[:count])
        groups = _with_apart(category_groups(rows, events, bins, least), tally)
    elif monotone:
        trends = [_pooled(tally, rising=rising) for rising in (True, False)]
        groups = max(trends, key=lambda trend: tally.merged(trend).information.sum())
    while groups.max():
        now = tally.merged(groups)
        rarer = np.minimum(now.events, np.subtract(now.rows, now.events))
        if rarer.min() >= fewest:
            break
        at = int(rarer.argmin())
        near = neighbours(at, len(rarer), ordered=now.ordered, apart=now.apart)
        groups = joined(groups, at, near[np.abs(now.rates[near] - now.rates[at]).argmin()])
    return groups


def sums_shown(tally: Tally, groups: Codes, *, bins: int, least: int) -> int:
    """How many sums of the labels a column's owner learns from its merged bins' evidence."""
    count = len(tally.rows) - tally.apart
    rows, events = np.array(tally.rows[:count]), np.array(tally.events[:count])
    if groups.max() and not tally.ordered and go_by_rate(rows, events, bins, least):
        return len(groups) - 1
    return int(groups.max())


def neighbours(at: int, count: int, *, ordered: bool, apart: int) -> list[int]:
    """The bins that one may join. Ranges stay whole, and codes and gaps apart while they can."""
    values, others = count - apart, [to for to in range(count) if to != at]
    near = [to for to in others if to < values and (not ordered or abs(to - at) == 1)]
    return near if near and at < values else others


def joined(groups: Codes, one: int, other: int) -> Codes:
    """The pair takes the earlier number, so that bins of codes and gaps alone stay last."""
    first, last = sorted((one, other))
    return np.asarray(np.where(groups == last, first, groups - (groups > last)))


def _pooled(tally: Tally, *, rising: bool) -> Codes:
    count = len(tally.rows) - tally.apart
    fit = isotonic_regression(tally.rates[:count], weights=tally.rows[:count], increasing=rising)
    return _with_apart(np.repeat(np.arange(len(fit.weights)), np.diff(fit.blocks)), tally)


def _with_apart(groups: Codes, tally: Tally) -> Codes:
    return np.append(groups, groups.max() + 1 + np.arange(tally.apart))
