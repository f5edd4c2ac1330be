"""Train an FM, batch by batch. Each party runs its own optimiser.

In a step, `score_shares` gives shares of the scores, these become shares of the residuals, and
`gradients` opens each party's own sums of them. Those two modules say what they open.

Guest learns: with early stopping, one loss an epoch, summed over the held-out rows.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.fm import PartialScore
from vfl._ml.losses import LOGISTIC
from vfl._vertical.fm.gradients import PaddedGradients
from vfl._vertical.fm.learner import Learner
from vfl._vertical.fm.score_shares import agreed_bound, shared_scores
from vfl._vertical.job.epochs import Journal, Next
from vfl._vertical.mpc import summed_losses
from vfl._vertical.mpc.group import Group, Shared
from vfl._vertical.mpc.sigmoid import WAVE, SineSeries
from vfl_crypto.channel import require
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick, no_tick


class LossShare(Share, tag="fm/loss-share/1"):
    """Lead to guest: its share of the loss, summed over the held-out rows."""


def guest_train_fm(
    group: Group, learner: Learner, targets: Matrix, patience: int, journal: Journal, tick: Tick
) -> None:
    """Leave the result in `learner.state`."""
    hosts, plan, state = group.peers, learner.plan, learner.state
    steps = _Steps(group, learner, lambda: journal.guest_diverged(hosts), targets)
    while True:
        since_best = len(state.losses) - 1 - state.losses.argmin() if state.losses.size else 0
        verdict = Next(
            bool(since_best == 0), bool(since_best < patience) and journal.epoch < plan.epochs
        )
        for host in hosts:
            host.send(verdict)
        if not _follow(learner, verdict):
            break
        steps.epoch(lambda done: tick((journal.epoch + done) / plan.epochs))
        if plan.terms.held_out:
            state.losses = np.append(state.losses, steps.held_out_loss())
        journal.guest_save(hosts, state.arrays())
    steps.check_weights()


def host_train_fm(group: Group, learner: Learner, journal: Journal) -> None:
    [guest], plan = group.peers, learner.plan
    steps = _Steps(group, learner, lambda: journal.host_diverged(guest))
    while _follow(learner, guest.receive(Next)):
        require(journal.epoch < plan.epochs, "more epochs than were agreed")
        steps.epoch(no_tick)
        if plan.terms.held_out:
            steps.held_out_loss()
        journal.host_save(guest, learner.state.arrays())
    steps.check_weights()


class _Steps:
    """What every party does alike. Only the guest has `targets`."""

    def __init__(
        self,
        group: Group,
        learner: Learner,
        diverged: Callable[[], NoReturn],
        targets: Matrix | None = None,
    ) -> None:
        self._group, self._learner, self._diverged = group, learner, diverged
        self._plan, self._scales = learner.plan, learner.scales
        self._targets = (
            np.zeros((self._plan.own.matrix.shape[0], 1)) if targets is None else targets
        )
        self._gradients = PaddedGradients(group, learner)

    def epoch(self, tick: Tick) -> None:
        self._gradients.begin_epoch()
        for batch, rows in enumerate(self._plan.batches):
            own, bound = self._bounded_terms(rows)
            scores, factor_sums = shared_scores(self._group, own, self._scales.terms)
            residuals = self._residuals(scores, bound, rows)
            products = self._group.multiply(residuals[..., None], factor_sums).share
            vectors = np.hstack([residuals.share, products.reshape(len(products), -1)])
            self._gradients.step(batch, vectors)
            tick((batch + 1) / len(self._plan.batches))

    def held_out_loss(self) -> float:
        group, scales, rows = self._group, self._scales, slice(self._plan.rows, None)
        own, bound = self._bounded_terms(rows)
        scores, _ = shared_scores(group, own, scales.terms)
        if scales.loss is LOGISTIC:
            return summed_losses.log_loss(group, scores, bound, self._targets[rows], LossShare)
        residuals, largest = self._residuals(scores, bound, rows), 1.02 * scales.product_limit**2
        return summed_losses.squared_error(group, residuals, largest, LossShare)

    def check_weights(self) -> None:
        """No step has used the last ones, so they may yet have diverged."""
        self._bounded_terms(slice(None))

    def _bounded_terms(self, rows: slice) -> tuple[PartialScore, float]:
        own = self._learner.state.terms(self._plan.own.matrix[rows])
        bound = agreed_bound(self._group, own, self._scales, self._targets[rows])
        if bound is None:
            self._diverged()
        return own, bound

    def _residuals(self, scores: Shared, bound: float, rows: slice) -> Shared:
        group, predictions, scale = self._group, scores, self._scales.terms.score
        if self._scales.loss is LOGISTIC:
            predictions = group.series(scores, SineSeries(bound), WAVE, WAVE)
            scale = FixedPoint(predictions.bits, 1)
        residuals = predictions - group.from_guest(self._targets[rows], scale)
        return group.truncate(residuals, self._scales.residual_bits)


def _follow(learner: Learner, verdict: Next) -> bool:
    """Note the best weights, and at the end go back to them. Return whether to go on."""
    state = learner.state
    if verdict.best_so_far:
        state.best = state.weights.copy()
    if not verdict.another:
        state.weights = state.best
    return verdict.another
