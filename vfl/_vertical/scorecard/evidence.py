"""What follows from a label's counts in one column's bins: weights of evidence, and merges."""

from typing import Self

import msgspec
import numpy as np
from scipy.optimize import isotonic_regression

from vfl._encoding import Matrix
from vfl._party import MAX_ROWS
from vfl._vertical.scorecard.bins import Binning, Codes

_FOR_NO_ROWS = 0.5


class Tally(msgspec.Struct, forbid_unknown_fields=True):
    """An event is a row of the greater label."""

    rows: list[int]
    events: list[int]
    ordered: bool
    has_gap_bin: bool
    """If so, it is the last."""

    def __post_init__(self) -> None:
        pairs = zip(self.rows, self.events, strict=True)
        if not all(0 <= events <= rows and 0 < rows <= MAX_ROWS for rows, events in pairs):
            raise ValueError("impossible counts")
        if not 0 < sum(self.events) < sum(self.rows):
            raise ValueError("one class alone")

    def __repr__(self) -> str:
        return "<Tally>"

    @classmethod
    def of(cls, binning: Binning, codes: Codes, labels: Codes) -> Self:
        events = np.bincount(codes, labels, binning.count).astype(int).tolist()
        return cls(binning.sizes.tolist(), events, binning.ordered, binning.has_gap_bin)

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
        return type(self)(rows, events, self.ordered, self.has_gap_bin and alone)

    def _shares(self) -> tuple[Matrix, Matrix]:
        others, events = np.subtract(self.rows, self.events), np.array(self.events)
        return (
            np.maximum(others, _FOR_NO_ROWS) / others.sum(),
            np.maximum(events, _FOR_NO_ROWS) / events.sum(),
        )


def merges(tally: Tally, *, monotone: bool, fewest: int = 0) -> Codes:
    """Each bin's new number, so that every bin has `fewest` rows of each class."""
    groups = np.arange(len(tally.rows))
    if monotone and tally.ordered:
        trends = [_pooled(tally, rising=rising) for rising in (True, False)]
        groups = max(trends, key=lambda trend: tally.merged(trend).information.sum())
    while groups.max():
        now = tally.merged(groups)
        rarer = np.minimum(now.events, np.subtract(now.rows, now.events))
        if rarer.min() >= fewest:
            break
        at = int(rarer.argmin())
        near = neighbours(at, len(rarer), ordered=now.ordered, has_gap_bin=now.has_gap_bin)
        groups = joined(groups, at, near[np.abs(now.rates[near] - now.rates[at]).argmin()])
    return groups


def neighbours(at: int, count: int, *, ordered: bool, has_gap_bin: bool) -> list[int]:
    """The bins that one may join. Ranges stay whole, and the gaps stay apart while they can."""
    values = count - has_gap_bin
    anywhere = not ordered or at == values
    near = [to for to in range(values) if to != at and (anywhere or abs(to - at) == 1)]
    return near or [count - 1]


def joined(groups: Codes, at: int, to: int) -> Codes:
    moved = np.where(groups == at, to, groups)
    return np.asarray(moved - (moved > at))


def _pooled(tally: Tally, *, rising: bool) -> Codes:
    count = len(tally.rows) - tally.has_gap_bin
    fit = isotonic_regression(tally.rates[:count], weights=tally.rows[:count], increasing=rising)
    groups = np.repeat(np.arange(len(fit.weights)), np.diff(fit.blocks))
    return np.append(groups, groups[-1] + 1) if tally.has_gap_bin else groups
