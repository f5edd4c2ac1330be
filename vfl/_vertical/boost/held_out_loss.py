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
from vfl._vertical.boost.paths import term_count
from vfl._vertical.boost.scoring import blocks, shared_scores
from vfl._vertical.boost.trees import Tree
from vfl._vertical.job.epochs import Journal
from vfl._vertical.job.handshake import Request
from vfl._vertical.mpc import summed_losses
from vfl._vertical.mpc.group import Group, Shared
from vfl._vertical.mpc.sigmoid import MAX_BOUND, coarse_bound
from vfl_crypto import shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Workers

_RESIDUAL_BITS = 15
_LARGEST_SQUARE = (MAX_BOUND + MAX_ROWS**0.5) ** 2
"""No standardised regression target exceeds the root of the number of rows."""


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
        self._share: Integers = np.zeros((len(rows), problems), np.int64)

    def scores(self, group: Group, trees: list[Tree]) -> Shared:
        """Only new trees are scored. No share is saved, so to a resumed job all are new."""
        forest = msgspec.structs.replace(self._empty, trees=trees[self._counted :])
        self._counted = len(trees)
        for problem, new, rows in blocks(forest, self._own):
            more = shared_scores(group, new, self._own.block(rows)).share
            self._share[rows, problem] = shares.add(self._share[rows, problem], more)
        return Shared(self._share, SCORE.bits)


class GuestLoss:
    def __init__(
        self, hosts: list[Channel], held_out: HeldOut, problems: Problems, workers: Workers
    ) -> None:
        self._group, self._held_out = Group.at_guest(hosts, workers), held_out
        self._targets, self._logistic = problems.targets, problems.loss == "logistic"

    def after(self, trees: list[Tree], base: Matrix, journal: Journal) -> float:
        """The mean held-out loss of those trees."""
        group, scores = self._group, self._held_out.scores(self._group, trees)
        targets = self._targets[-len(scores.share) :]
        if not term_count(trees):  # With no host's split, its share is the whole score.
            return _plain_loss(base + SCORE.decode(scores.share), targets, logistic=self._logistic)

        reach = _reach(trees, base)
        bound = coarse_bound(reach) if self._logistic else MAX_BOUND
        fits = max(bound, np.abs(reach).max()) <= MAX_BOUND
        for host in group.peers:
            host.send(LossTerms(self._logistic, bound if fits else None))
        if not fits:
            journal.guest_diverged(group.peers)
        if self._logistic:
            scores += group.from_guest(base, SCORE)
            return summed_losses.log_loss(group, scores, bound, targets, LossShare)
        return _squared_error(group, scores + group.from_guest(base - targets, SCORE))


class HostLoss:
    def __init__(
        self, guest: Channel, request: Request, held_out: HeldOut, workers: Workers
    ) -> None:
        self._group = Group.at_host(guest, request.position, request.hosts, workers)
        self._held_out = held_out

    def after(self, trees: list[Tree], journal: Journal) -> None:
        group, scores = self._group, self._held_out.scores(self._group, trees)
        if not term_count(trees):
            return
        terms = group.peers[0].receive(LossTerms)
        if terms.bound is None:
            journal.host_diverged(group.peers[0])
        if terms.logistic:
            summed_losses.log_loss(group, scores, terms.bound, 0.0, LossShare)
        else:
            _squared_error(group, scores)


def _reach(trees: list[Tree], base: Matrix) -> Matrix:
    """The lowest and the highest score that any row could have, in each problem."""
    values = [[value for _, value in tree.leaves] for tree in trees]
    ends = np.array([(min(leaves), max(leaves)) for leaves in values])
    return np.asarray(base[:, None] + ends.reshape(-1, len(base), 2).sum(axis=0))


def _squared_error(group: Group, residuals: Shared) -> float:
    shorter = group.truncate(residuals, _RESIDUAL_BITS)
    return summed_losses.squared_error(group, shorter, _LARGEST_SQUARE, LossShare)


def _plain_loss(scores: Matrix, targets: Matrix, *, logistic: bool) -> float:
    if logistic:
        return float((np.logaddexp(0, scores) - targets * scores).mean())
    return float(np.square(scores - targets).mean())
