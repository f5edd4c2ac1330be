"""Open to the guest the Hessian of the loss: all columns' products, summed with secret weights.

The guest and the lead host hold shares of the weights. Row products give them shares of the
weights times each column, and then of those times each later column, summed over the rows.

Guest learns: the Hessian, with each host's columns in secret coordinates.
              For least squares, also the sum of the squared residuals.
Host learns:  nothing.
Not covered:  a row that dominates a product of two of the guest's columns would show its score.
              The guest keeps such `exposed_rows` out, which a host cannot check. The guest and the
              lead host together can read the other hosts' columns, in their secret coordinates.
"""

import numpy as np
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._vertical.linear.inference.curvatures import Curvatures
from vfl._vertical.linear.inference.scales import HessianScales
from vfl._vertical.linear.whitening import Block
from vfl._vertical.mpc.group import GUEST, LEAD, Group, Shared
from vfl_crypto import shares
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick, even_slices, no_tick

_PRODUCTS_AT_ONCE = 1 << 21


class HessianShare(Share, tag="summary/hessian-share/1"):
    """Lead host to guest: its share of the Hessian's upper half, or of the squared residuals."""


class SharedColumns:
    """One party's share of all parties' columns. Of the guest's or the lead's, the owner has all.

    `widths` has the guest's first, with its intercept.
    """

    def __init__(self, group: Group, block: Block, widths: list[int]) -> None:
        self._group = group
        self._scales = scales = HessianScales(len(block.matrix))
        self._owners = np.repeat(np.arange(len(widths)), widths)
        share = np.zeros((scales.rows, sum(widths)), np.int64)
        share[:, self._owners == group.party] = shares.add(scales.column.encode(block.matrix))
        for host in group.other_hosts:
            its = self._owners == host
            share[:, its] = group.from_other_host(host, share[:, its], scales.column.bits).share
        self._columns = Shared(share.T, scales.column.bits)

    def hessian(self, curvatures: Curvatures, tick: Tick = no_tick) -> Matrix:
        group, scales, count = self._group, self._scales, len(self._owners)
        first, second = np.triu_indices(count)
        sums = Shared(np.zeros(len(first), np.int64), scales.entry.bits)
        runs = even_slices(scales.rows, max(1, _PRODUCTS_AT_ONCE // len(first)))
        for run in runs if group.holds_shares else []:
            columns, weights = self._columns[:, run], curvatures.values[None, run, None]
            weighted = self._inner(weights, columns[..., None], np.arange(count))
            weighted = group.truncate(weighted, columns.bits)
            sums += self._inner(weighted[first], columns[second], second)
            tick(run.stop / scales.rows)
        hessian = np.zeros((count, count))
        upper = group.reveal(sums, scales.entry.limit, HessianShare)
        hessian[first, second] = hessian[second, first] = upper
        return hessian * curvatures.scale

    def _inner(self, left: Shared, right: Shared, columns: NDArray[np.intp]) -> Shared:
        """The inner products along the last axis. `right[i]` is of column `columns[i]`.

        A party's share of a column that the other holds whole is zero, and costs no product.
        """
        group, bits = self._group, left.bits + right.bits
        weights, cells = np.broadcast_arrays(left.share, right.share)
        at_guest, at_lead = self._owners[columns] != LEAD, self._owners[columns] != GUEST
        for_guest, for_lead = (cells, weights) if group.is_guest else (weights, cells)
        operands = np.concatenate([for_guest[at_guest], for_lead[at_lead]])
        crossed = group.inner(operands.reshape(-1, operands.shape[-1]), bits).share
        halves = np.split(crossed.reshape(operands.shape[:-1]), [at_guest.sum()])
        result = np.zeros(cells.shape[:-1], np.int64)
        held = at_guest if group.is_guest else at_lead
        result[held] = shares.total(shares.multiply(weights[held], cells[held]), axis=-1)
        for chosen, half in zip((at_guest, at_lead), halves, strict=True):
            result[chosen] = shares.add(result[chosen], half)
        return Shared(result, bits)


def squared_residuals(group: Group, terms: Matrix) -> float:
    """`terms` is a party's part of each residual: its score, less the label at the guest."""
    scales = HessianScales(len(terms))
    squares = group.squared_norms(group.sum(terms[:, None], scales.residual))
    return float(group.reveal(squares[None].sum(axis=1), scales.entry.limit, HessianShare)[0])
