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
from vfl._vertical.mpc.group import Group
from vfl_crypto import shares
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Tick, even_slices, no_tick

_PRODUCTS_AT_ONCE = 1 << 21


class HessianShare(Share, tag="summary/hessian-share/1"):
    """Lead host to guest: its share of the Hessian's upper half, or of the squared residuals."""


class SharedColumns:
    """One party's share of all parties' columns. Of the guest's or the lead's, the owner has all.

    `widths` has the guest's first, with its intercept.
    """

    def __init__(self, pool: Group, block: Block, widths: list[int]) -> None:
        self._pool = pool
        self._scales = scales = HessianScales(len(block.matrix))
        self._owners = np.repeat(np.arange(len(widths)), widths)
        own = scales.column.encode(block.matrix)
        self._share = np.zeros((scales.rows, sum(widths)), np.int64)
        self._share[:, self._owners == pool.place] = shares.add(own)
        for place, share in enumerate(pool.of_other_hosts(own, widths[2:]), 2):
            self._share[:, self._owners == place] = share

    def guest_hessian(self, curvatures: Curvatures, tick: Tick) -> Matrix:
        upper = np.triu_indices(len(self._owners))
        hessian = np.zeros([len(self._owners)] * 2)
        own = self._hessian_share(curvatures, tick)
        hessian[upper] = hessian[upper[::-1]] = _guest_open(self._pool, own, self._scales)
        return hessian * curvatures.scale

    def host_hessian(self, curvatures: Curvatures) -> None:
        _host_open(self._pool, self._hessian_share(curvatures, no_tick))

    def _hessian_share(self, curvatures: Curvatures, tick: Tick) -> Integers:
        pool, scales, count = self._pool, self._scales, len(self._owners)
        first, second = np.triu_indices(count)
        sums = np.zeros(len(first), np.int64)
        if pool.arithmetic is None or curvatures.share is None:
            return sums
        for run in even_slices(scales.rows, max(1, _PRODUCTS_AT_ONCE // len(first))):
            columns = self._share[run].T
            weights = np.broadcast_to(curvatures.share[run], columns.shape)
            weighted = self._inner(weights[..., None], columns[..., None], np.arange(count))
            weighted = pool.arithmetic.truncate(weighted, scales.curvature.bits)
            sums = shares.add(sums, self._inner(weighted[first], columns[second], second))
            tick(run.stop / scales.rows)
        return sums

    def _inner(self, left: Integers, right: Integers, columns: NDArray[np.intp]) -> Integers:
        """Shares of the inner products along the last axis. `right[i]` is of column `columns[i]`.

        A party's share of a column that the other holds whole is zero, and costs no product.
        """
        pool = self._pool
        assert pool.arithmetic is not None
        at_guest, at_lead = self._owners[columns] != 1, self._owners[columns] != 0
        for_guest, for_lead = (right, left) if pool.is_guest else (left, right)
        operands = np.concatenate([for_guest[at_guest], for_lead[at_lead]])
        crossed = pool.arithmetic.inner(operands.reshape(-1, operands.shape[-1]))
        halves = np.split(crossed.reshape(operands.shape[:-1]), [at_guest.sum()])
        result = np.zeros(left.shape[:-1], np.int64)
        held = at_guest if pool.is_guest else at_lead
        result[held] = _sums(shares.multiply(left[held], right[held]))
        for chosen, half in zip((at_guest, at_lead), halves, strict=True):
            result[chosen] = shares.add(result[chosen], half)
        return result


def guest_squared_residuals(pool: Group, terms: Matrix) -> float:
    """`terms` is the guest's part of each residual: its score less the label."""
    own = _squared_residuals(pool, terms)
    return float(_guest_open(pool, own, HessianScales(len(terms)))[0])


def host_squared_residuals(pool: Group, scores: Matrix) -> None:
    _host_open(pool, _squared_residuals(pool, scores))


def _squared_residuals(pool: Group, terms: Matrix) -> Integers:
    residuals = pool.total(HessianScales(len(terms)).residual.encode(terms))
    if pool.arithmetic is None:
        return residuals[:0]
    return _sums(pool.arithmetic.squared_norms(residuals[:, None])[None])


def _guest_open(pool: Group, own: Integers, scales: HessianScales) -> Matrix:
    theirs = shares.from_bytes(pool.peers[0].receive(HessianShare).share, len(own))
    return scales.entry.decode(own, theirs)


def _host_open(pool: Group, own: Integers) -> None:
    if pool.arithmetic is not None:
        pool.peers[0].send(HessianShare(shares.to_bytes(own)))


def _sums(values: Integers) -> Integers:
    """Along the last axis, in halves that cannot overflow."""
    high, low = (half.sum(axis=-1) for half in np.divmod(values, 1 << 30))
    return shares.add(shares.shifted_left(high, 30), low)
