"""Compute each row's score under boosted trees on shares, and open no direction at any split.

The score is a sum of products, with one term for each split that a host owns. If every such split
sent a row right, the guest could score it alone. Each term corrects that for one split: the change
in score if the row goes left there, times each party's indicator that its own splits on the path
lead there. The guest and the lead host multiply in the other hosts' factors as shares, and then
take one row product.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vfl._base.arrays import Mask, Matrix, Rows
from vfl._data.columns import Cells
from vfl._data.encoding import Encoder, Unused
from vfl._vertical.boost.bins import comparable
from vfl._vertical.boost.parts import SCORE, BoostGuestPart, BoostHostPart
from vfl._vertical.boost.trees import Tree, children, lineage
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.joint_scores import JointScores, rounded
from vfl._vertical.job.parties import Job
from vfl._vertical.mpc.group import GUEST, LEAD, Group, Shared
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers
from vfl_crypto.workers import even_slices, no_tick

_FACTORS_IN_MEMORY = 1 << 20


@dataclass(frozen=True, repr=False)
class OwnRows:
    """One party's columns on the rows to be scored."""

    encoders: list[Encoder]
    values: dict[int, Matrix]
    count: int

    @classmethod
    def of(cls, encoders: list[Encoder], columns: dict[str, Cells], rows: Rows) -> Self:
        values = {
            at: comparable(encoder, columns[encoder.name][rows])
            for at, encoder in enumerate(encoders)
            if not isinstance(encoder, Unused)
        }
        return cls(encoders, values, len(rows))

    def block(self, rows: slice) -> "OwnRows":
        values = {column: cells[rows] for column, cells in self.values.items()}
        return OwnRows(self.encoders, values, rows.stop - rows.start)

    def lefts(self, tree: Tree) -> dict[int, Mask]:
        return {
            s.node: s.rule.goes_left(self.encoders[s.column], self.values[s.column])
            for s in tree.splits
            if s.rule and s.column is not None
        }


def scores(job: Job, group: Group, part: BoostGuestPart | BoostHostPart) -> JointScores:
    forest = part.forest
    require(forest.party == group.party, "another position than in training")
    tick = job.progress.stage("Scoring") if isinstance(job, GuestJob) else no_tick
    own = OwnRows.of(forest.encoders, job.columns, job.rows)
    found = np.zeros((own.count, forest.outputs), np.int64)
    for output, trees, rows in blocks(forest.trees, forest.outputs, own.count):
        found[rows, output] = shared_scores(group, trees, own.block(rows)).share
        tick((output + rows.stop / own.count) / forest.outputs)
    joint = rounded(job, group, Shared(found, SCORE.bits), SCORE.limit)
    if isinstance(part, BoostHostPart):
        return JointScores(*joint)
    return JointScores(*joint, part.unit, part.unit * part.base + part.shift)


def shared_scores(group: Group, trees: list[Tree], rows: OwnRows) -> Shared:
    """If no host has a split, the guest's share is the whole score."""
    if group.is_guest:
        score, own = _guest_factors(trees, rows)
    else:
        score, own = np.zeros(rows.count, np.int64), _host_factors(trees, rows)
    products = own if group.is_guest else np.zeros_like(own)
    for host in group.other_hosts:
        if terms := _terms_with(trees, host):
            # As one column, since a message for each term would dwarf a single row's factors.
            theirs = group.from_other_host(host, own[:, terms].ravel(), 0).reshape(-1, len(terms))
            so_far = Shared(products[:, terms], SCORE.bits)
            products[:, terms] = group.multiply(so_far, theirs).share
    result = Shared(score, SCORE.bits)
    if group.party == LEAD:  # Its factors are 0 or 1, so they weigh its own share as they are.
        result += Shared(products * own, SCORE.bits).sum(axis=1)
    return result + group.inner(own, SCORE.bits) if own.shape[1] else result


def blocks(trees: list[Tree], outputs: int, rows: int) -> Iterator[tuple[int, list[Tree], slice]]:
    """Each output and its trees, with as many rows at a time as fit in memory."""
    for output in range(outputs):
        own = trees[output::outputs]
        most = max(1, _FACTORS_IN_MEMORY // max(1, term_count(own)))
        for block in even_slices(rows, most):
            yield output, own, block


def term_count(trees: list[Tree]) -> int:
    return sum(len(tree.host_splits) for tree in trees)


def _terms_with(trees: list[Tree], host: int) -> list[int]:
    """The terms on whose path that host has a split. In any other, its factor is 1."""
    found = []
    for tree in trees:
        own = {split.node for split in tree.splits if split.party == host}
        found += [not own.isdisjoint(lineage(split.node)) for split in tree.host_splits]
    return [term for term, involved in enumerate(found) if involved]


def _host_factors(trees: list[Tree], rows: OwnRows) -> Integers:
    """0 or 1, for each row and term."""
    factors = []
    for tree in trees:
        reached = _reachable(tree, rows.lefts(tree), rows.count)
        factors += [reached[children(split.node)[0]] for split in tree.host_splits]
    return _by_row(factors, rows.count)


def _guest_factors(trees: list[Tree], rows: OwnRows) -> tuple[Integers, Integers]:
    """The score if hosts send every row right, and the factors, both in fixed point."""
    score, factors, unit = np.zeros(rows.count, np.int64), [], 2**SCORE.bits
    for tree in trees:
        lefts = rows.lefts(tree)
        values = {node: np.full(rows.count, round(value * unit)) for node, value in tree.leaves}
        changes = {}
        for split in reversed(tree.splits):
            left, right = (values[child] for child in children(split.node))
            if split.party == GUEST:
                values[split.node] = np.where(lefts[split.node], left, right)
            else:
                values[split.node], changes[split.node] = right, left - right
        reached = _reachable(tree, lefts, rows.count)
        score += values[0]
        factors += [reached[split.node] * changes[split.node] for split in tree.host_splits]
    return score, _by_row(factors, rows.count)


def _reachable(tree: Tree, lefts: dict[int, Mask], rows: int) -> dict[int, Mask]:
    """For each node, the rows that one party's own splits do not turn away from it."""
    reached = {0: np.ones(rows, bool)}
    for split in tree.splits:
        here, (left, right) = reached[split.node], children(split.node)
        own = lefts.get(split.node)
        reached[left], reached[right] = (here, here) if own is None else (here & own, here & ~own)
    return reached


def _by_row(factors: list[Integers] | list[Mask], rows: int) -> Integers:
    return np.array(factors, np.int64).reshape(len(factors), rows).T
