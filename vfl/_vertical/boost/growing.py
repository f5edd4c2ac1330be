"""Grows one tree, a level at a time, from the splits that each party offers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from vfl._base.arrays import Mask, Matrix, Rows
from vfl._vertical.boost.bins import Binned, Candidate
from vfl._vertical.boost.gradients import Packed
from vfl._vertical.boost.trees import Rule, Split, children, parent
from vfl_crypto.shares import Integers

LEAST_HESSIAN = 1e-3
Level = dict[int, Rows]
"""Some nodes of one depth, each with its rows in rising order."""


@dataclass(frozen=True, repr=False)
class Partition:
    column: int
    rule: Rule | None
    left: Mask


class Splitter(Protocol):
    """One party's columns, as the guest reaches them."""

    def ask(self, level: Level, values: Integers) -> None:
        """Take each node's sampled rows. All parties are asked before any is waited for."""

    def offers(self) -> dict[int, Integers]:
        """For each node, the sum of the values on the left of each split."""

    def split(self, node: int, best: Rows, rows: Rows) -> Partition:
        """Split all of a node's rows, by one of the offers that are equally good."""


class _Subtractable(Protocol):
    def __sub__(self, other: Self, /) -> Self: ...


S = TypeVar("S", bound=_Subtractable)


class Histograms(Generic[S]):
    """Sums by bin, with histogram subtraction: only the smaller of two siblings is added up."""

    def __init__(self, add_up: Callable[[Rows], S]) -> None:
        self._add_up = add_up
        self._above: dict[int, tuple[Rows, S]] = {}

    def descend(self, level: Level) -> dict[int, S]:
        sums: dict[int, S] = {}
        for node, rows in level.items():
            if not node:
                sums[node] = self._add_up(rows)
                continue
            both, whole = self._above[parent(node)]
            sibling = sum(children(parent(node))) - node
            if sibling in sums:
                sums[node] = whole - sums[sibling]
            elif 2 * len(rows) <= len(both):
                sums[node] = self._add_up(rows)
            else:
                sums[node] = whole - self._add_up(np.setdiff1d(both, rows, assume_unique=True))
        self._above = {node: (rows, sums[node]) for node, rows in level.items()}
        return sums


class OwnSplitter:
    """The guest's columns, which need no encryption."""

    def __init__(self, binned: Binned) -> None:
        self._binned, self._histograms = binned, Histograms(self._add_up)
        self._packed: Integers = np.empty(0, np.int64)
        self._level: Level = {}
        self._candidates: dict[int, list[Candidate]] = {}

    def ask(self, level: Level, values: Integers) -> None:
        self._level, self._packed = level, values

    def offers(self) -> dict[int, Integers]:
        offers = {}
        for node, sums in self._histograms.descend(self._level).items():
            self._candidates[node] = candidates = self._binned.candidates(self._level[node])
            at = sums.tolist().__getitem__
            offers[node] = np.array([sum(map(at, c.bins)) for c in candidates], np.int64)
        return offers

    def split(self, node: int, best: Rows, rows: Rows) -> Partition:
        chosen = self._candidates[node][best.min()]
        return Partition(chosen.column, chosen.rule, self._binned.goes_left(chosen, rows))

    def _add_up(self, rows: Rows) -> Integers:
        sums, values = np.zeros(self._binned.bins, np.int64), self._packed[rows]
        for codes in self._binned.codes[rows].T:
            np.add.at(sums, codes, values)
        return sums


@dataclass(frozen=True)
class TreeSettings:
    max_depth: int
    leaf_rows: int
    l2: float


def grow(
    splitters: Mapping[int, Splitter], sampled: Mask, packed: Packed, settings: TreeSettings
) -> tuple[list[Split], Level]:
    """Return the splits, and every row of each leaf. `packed` has the sampled rows alone."""
    values = np.zeros(len(sampled), np.int64)
    values[sampled] = packed.values
    splits, leaves = [], {0: np.arange(len(sampled))}
    newest = [0]
    for _ in range(settings.max_depth):
        level = {node: leaves[node][sampled[leaves[node]]] for node in newest}
        level = {node: rows for node, rows in level.items() if len(rows) >= 2 * settings.leaf_rows}
        if not level:
            break
        for splitter in splitters.values():
            splitter.ask(level, values)
        offers, newest = {party: splitter.offers() for party, splitter in splitters.items()}, []
        for node, rows in level.items():
            total = values[rows].sum()
            gains = {p: _gains(offers[p][node], total, packed, settings.l2) for p in offers}
            party = max(gains, key=lambda p: gains[p].max(initial=0))
            if (gain := float(gains[party].max(initial=0))) > packed.noise_gain:
                all_rows = leaves.pop(node)
                found = splitters[party].split(node, np.flatnonzero(gains[party] == gain), all_rows)
                splits.append(Split(node, party, found.column, found.rule, gain))
                left, right = children(node)
                leaves[left], leaves[right] = all_rows[found.left], all_rows[~found.left]
                newest += [left, right]
    return splits, leaves


def _gains(lefts: Integers, total: np.int64, packed: Packed, l2: float) -> Matrix:
    def score(sums: Integers) -> Matrix:
        gradient, hessian = packed.unpack(sums)
        return np.square(gradient) / np.maximum(hessian + l2, LEAST_HESSIAN)

    return (score(lefts) + score(total - lefts) - score(np.array([total]))) / 2
