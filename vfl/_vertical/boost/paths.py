"""The trees' score as a sum of products, with one term for each split that a host owns.

Were every host's split to send a row right, the guest could score it alone. Each term corrects
that for one split: the change in score if the row goes left there, times each party's word that
its own splits on the way lead there.
"""

from dataclasses import dataclass

import numpy as np

from vfl._base.arrays import Mask, Matrix
from vfl._data.encoding import Encoder
from vfl._vertical.boost.trees import GUEST, Tree, children, lineage
from vfl_crypto.shares import Integers


@dataclass(frozen=True, repr=False)
class OwnRows:
    """One party's columns on the rows to be scored."""

    party: int
    encoders: list[Encoder]
    values: dict[int, Matrix]
    count: int

    def block(self, rows: slice) -> "OwnRows":
        values = {column: cells[rows] for column, cells in self.values.items()}
        return OwnRows(self.party, self.encoders, values, rows.stop - rows.start)

    def lefts(self, tree: Tree) -> dict[int, Mask]:
        return {
            s.node: s.rule.goes_left(self.encoders[s.column], self.values[s.column])
            for s in tree.splits
            if s.rule and s.column is not None
        }


def term_count(trees: list[Tree]) -> int:
    return sum(len(tree.host_splits) for tree in trees)


def terms_with(trees: list[Tree], host: int) -> list[int]:
    """The terms on whose way that host has a split. In any other, its factor is 1."""
    found = []
    for tree in trees:
        own = {split.node for split in tree.splits if split.party == host}
        found += [not own.isdisjoint(lineage(split.node)) for split in tree.host_splits]
    return [term for term, involved in enumerate(found) if involved]


def host_factors(trees: list[Tree], rows: OwnRows) -> Integers:
    """0 or 1, for each row and term."""
    factors = []
    for tree in trees:
        open_to = _reach(tree, rows.lefts(tree), rows.count)
        factors += [open_to[children(split.node)[0]] for split in tree.host_splits]
    return _by_row(factors, rows.count)


def guest_factors(trees: list[Tree], rows: OwnRows, bits: int) -> tuple[Integers, Integers]:
    """The score if hosts send every row right, and the factors, with that many binary places."""
    score, factors = np.zeros(rows.count, np.int64), []
    for tree in trees:
        lefts = rows.lefts(tree)
        worth = {node: np.full(rows.count, round(value * 2**bits)) for node, value in tree.leaves}
        changes = {}
        for split in reversed(tree.splits):
            left, right = (worth[child] for child in children(split.node))
            if split.party == GUEST:
                worth[split.node] = np.where(lefts[split.node], left, right)
            else:
                worth[split.node], changes[split.node] = right, left - right
        open_to = _reach(tree, lefts, rows.count)
        score += worth[0]
        factors += [open_to[split.node] * changes[split.node] for split in tree.host_splits]
    return score, _by_row(factors, rows.count)


def _reach(tree: Tree, lefts: dict[int, Mask], rows: int) -> dict[int, Mask]:
    """For each node, the rows that one party's own splits do not turn away from it."""
    open_to = {0: np.ones(rows, bool)}
    for split in tree.splits:
        here, (left, right) = open_to[split.node], children(split.node)
        own = lefts.get(split.node)
        open_to[left], open_to[right] = (here, here) if own is None else (here & own, here & ~own)
    return open_to


def _by_row(factors: list[Integers] | list[Mask], rows: int) -> Integers:
    return np.array(factors, np.int64).reshape(len(factors), rows).T
