"""Open to the guest one loss a round, summed over held-out rows that are in no opened node.

Each round's trees score those rows as in prediction, but the scores stay as shares.

Guest learns: that sum.
Host learns:  which loss it is, and for the log-loss a coarse bound on any score of the trees.
Not covered:  the guest and the lead together can read the other hosts' factors.
"""

from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._data.columns import Cells
from vfl._data.encoding import Encoder
from vfl._data.party import MAX_ROWS
from vfl._ml.problems import Problems
from vfl._vertical.boost.parts import SCORE, Forest
from vfl._vertical.boost.paths import OwnRows, term_count
from vfl._vertical.boost.scoring import blocks, guest_share, host_share
from vfl._vertical.boost.trees import Tree
from vfl._vertical.job.epochs import Journal
from vfl._vertical.job.handshake import Request
from vfl._vertical.mpc import summed_losses
from vfl._vertical.mpc.host_streams import guest_arithmetic, host_arithmetic
from vfl._vertical.mpc.sigmoid import MAX_BOUND, coarse_bound
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.channel import Channel, Message
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Workers

_RESIDUAL_BITS = 15
_LARGEST_SQUARE = (MAX_BOUND + MAX_ROWS**0.5) ** 2
"""No standardised amount exceeds the root of the number of rows."""


class LossTerms(Message, tag="boost/loss-terms/1"):
    """Guest to host. A bound of None says that training has diverged."""

    logistic: bool
    bound: Annotated[float, msgspec.Meta(ge=1, le=MAX_BOUND)] | None


class LossShare(Share, tag="boost/loss-share/1"):
    """Lead to guest: its share of the loss, summed over the held-out rows."""


class HeldOut:
    """A party's held-out rows, and its share of their scores."""

    def __init__(
        self,
        party: int,
        encoders: list[Encoder],
        problems: int,
        columns: dict[str, Cells],
        rows: Rows,
    ) -> None:
        self._empty, self._counted = Forest(party, encoders, problems, []), 0
        self._own = self._empty.own_rows(columns, rows)
        self.share: Integers = np.zeros((len(rows), problems), np.int64)

    def unscored(self, trees: list[Tree]) -> list[tuple[tuple[slice, int], list[Tree], OwnRows]]:
        """The blocks for trees that `share` lacks. No share is saved, so a resumed job has all."""
        forest = msgspec.structs.replace(self._empty, trees=trees[self._counted :])
        self._counted = len(trees)
        return [
            ((rows, problem), own, self._own.block(rows))
            for problem, own, rows in blocks(forest, self._own)
        ]


class GuestLoss:
    def __init__(
        self, hosts: list[Channel], held_out: HeldOut, problems: Problems, workers: Workers
    ) -> None:
        self._hosts, self._held_out = hosts, held_out
        self._targets = problems.targets[-len(held_out.share) :]
        self._logistic = problems.loss == "logistic"
        self._arithmetic = guest_arithmetic(hosts, workers)

    def after(self, trees: list[Tree], base: Matrix, journal: Journal) -> float:
        """The mean held-out loss of those trees."""
        hosts, arithmetic, targets = self._hosts, self._arithmetic, self._targets
        share = self._held_out.share
        for place, new, rows in self._held_out.unscored(trees):
            share[place] = shares.add(share[place], guest_share(hosts, arithmetic, new, rows))
        if not term_count(trees):  # With no host's split, its share is the whole score.
            return _plain_loss(base + SCORE.decode(share), targets, logistic=self._logistic)

        reach = _reach(trees, base)
        bound = coarse_bound(reach) if self._logistic else MAX_BOUND
        fits = max(bound, np.abs(reach).max()) <= MAX_BOUND
        for host in hosts:
            host.send(LossTerms(self._logistic, bound if fits else None))
        if not fits:
            journal.guest_diverged(hosts)
        if self._logistic:
            scores, largest = shares.add(share, SCORE.encode(base)), summed_losses.LARGEST_LOG_LOSS
            own = summed_losses.log_loss(arithmetic, scores, SCORE.bits, bound, targets)
        else:
            residuals, largest = shares.add(share, SCORE.encode(base - targets)), _LARGEST_SQUARE
            own = _squared_error(arithmetic, residuals)
        theirs = shares.from_bytes(hosts[0].receive(LossShare).share, 1)
        return summed_losses.mean_loss(targets.size, largest, own, theirs)


class HostLoss:
    def __init__(
        self, guest: Channel, request: Request, held_out: HeldOut, workers: Workers
    ) -> None:
        self._guest, self._held_out = guest, held_out
        self._arithmetic, self._streams = host_arithmetic(
            guest, request.position, request.hosts, workers
        )

    def after(self, trees: list[Tree], journal: Journal) -> None:
        guest, arithmetic, share = self._guest, self._arithmetic, self._held_out.share
        for place, new, rows in self._held_out.unscored(trees):
            if (more := host_share(guest, arithmetic, self._streams, new, rows)) is not None:
                share[place] = shares.add(share[place], more)
        if not term_count(trees):
            return

        terms = guest.receive(LossTerms)
        if terms.bound is None:
            journal.host_diverged(guest)
        if arithmetic is None:
            return
        if terms.logistic:
            own = summed_losses.log_loss(arithmetic, share, SCORE.bits, terms.bound, None)
        else:
            own = _squared_error(arithmetic, share)
        guest.send(LossShare(shares.to_bytes(own)))


def _reach(trees: list[Tree], base: Matrix) -> Matrix:
    """The lowest and the highest score that any row could have, in each problem."""
    values = [[value for _, value in tree.leaves] for tree in trees]
    ends = np.array([(min(leaves), max(leaves)) for leaves in values])
    return np.asarray(base[:, None] + ends.reshape(-1, len(base), 2).sum(axis=0))


def _squared_error(arithmetic: Arithmetic, residuals: Integers) -> Integers:
    shorter = arithmetic.truncate(residuals, SCORE.bits - _RESIDUAL_BITS)
    return summed_losses.squared_error(arithmetic, shorter, _RESIDUAL_BITS)


def _plain_loss(scores: Matrix, targets: Matrix, *, logistic: bool) -> float:
    if logistic:
        return float((np.logaddexp(0, scores) - targets * scores).mean())
    return float(np.square(scores - targets).mean())
