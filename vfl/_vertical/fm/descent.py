"""Train a factorization machine, batch by batch. Each party runs its own optimiser.

A step is `fm_scores`, `fm_residuals` and `fm_gradients`, which say what they open.

Guest learns: with early stopping, one loss an epoch, summed over the held-out rows.
"""

import numpy as np
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._vertical.fm import residuals, score_shares
from vfl._vertical.fm.gradients import GuestGradients, LeadGradients, OtherGradients
from vfl._vertical.fm.learner import Learner
from vfl._vertical.job.epochs import Journal, Next
from vfl._vertical.job.handshake import Request
from vfl._vertical.mpc.host_streams import guest_arithmetic, host_arithmetic
from vfl_crypto import shares
from vfl_crypto.channel import Channel, require
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick, Workers


class LossShare(Share, tag="fm/loss-share/1"):
    """Lead to guest: its share of the loss, summed over the held-out rows."""


def guest_train_fm(
    hosts: list[Channel],
    learner: Learner,
    targets: Matrix,
    patience: int,
    journal: Journal,
    workers: Workers,
    tick: Tick,
) -> None:
    """Leave the result in `learner.machine`."""
    plan, machine, scales = learner.plan, learner.machine, learner.scales
    matrix, held_out = plan.own.matrix, slice(plan.rows, None)
    arithmetic = guest_arithmetic(hosts, workers)
    gradients = GuestGradients(hosts, learner, workers)

    def shared_scores(rows: slice) -> tuple[score_shares.Shared, float]:
        own = machine.terms(matrix[rows])
        bound = score_shares.guest_bound(hosts, own, scales, targets[rows])
        if bound is None:
            journal.guest_diverged(hosts)
        return score_shares.guest_shares(hosts, arithmetic, own, scales.terms), bound

    while True:
        since_best = len(machine.losses) - 1 - machine.losses.argmin() if machine.losses.size else 0
        verdict = Next(
            bool(since_best == 0), bool(since_best < patience) and journal.epoch < plan.epochs
        )
        for host in hosts:
            host.send(verdict)
        if not _follow(learner, verdict):
            break
        gradients.begin_epoch()
        for batch, rows in enumerate(plan.batches):
            shared, bound = shared_scores(rows)
            vectors = residuals.gradient_vectors(arithmetic, shared, scales, bound, targets[rows])
            gradients.step(batch, vectors)
            tick((journal.epoch + (batch + 1) / len(plan.batches)) / plan.epochs)
        if plan.terms.held_out:
            shared, bound = shared_scores(held_out)
            labels = targets[held_out]
            own = residuals.summed_loss(arithmetic, shared.scores, scales, bound, labels)
            theirs = shares.from_bytes(hosts[0].receive(LossShare).share, 1)
            loss = residuals.decode_loss(scales, labels.size, own, theirs)
            machine.losses = np.append(machine.losses, loss)
        journal.guest_save(hosts, machine.arrays())

    # No step has yet used the last weights.
    if score_shares.guest_bound(hosts, machine.terms(matrix), scales, targets) is None:
        journal.guest_diverged(hosts)


def host_train_fm(
    guest: Channel, request: Request, learner: Learner, journal: Journal, workers: Workers
) -> None:
    plan, machine, scales = learner.plan, learner.machine, learner.scales
    matrix = plan.own.matrix
    arithmetic, streams = host_arithmetic(guest, request.position, request.hosts, workers)
    gradients = (OtherGradients if request.position else LeadGradients)(guest, learner, workers)

    def shared_scores(rows: sparse.csr_array) -> tuple[score_shares.Shared | None, float]:
        own = machine.terms(rows)
        bound = score_shares.host_bound(guest, own)
        if bound is None:
            journal.host_diverged(guest)
        return score_shares.host_shares(guest, arithmetic, streams, own, scales.terms), bound

    while _follow(learner, guest.receive(Next)):
        require(journal.epoch < plan.epochs, "more epochs than were agreed")
        gradients.begin_epoch()
        for batch, rows in enumerate(plan.batches):
            shared, bound = shared_scores(matrix[rows])
            if isinstance(gradients, OtherGradients):
                gradients.step(batch)
                continue
            assert arithmetic and shared
            vectors = residuals.gradient_vectors(arithmetic, shared, scales, bound, None)
            gradients.step(batch, vectors)
        if plan.terms.held_out:
            shared, bound = shared_scores(matrix[plan.rows :])
            if arithmetic and shared:
                share = residuals.summed_loss(arithmetic, shared.scores, scales, bound, None)
                guest.send(LossShare(shares.to_bytes(share)))
        journal.host_save(guest, machine.arrays())

    if score_shares.host_bound(guest, machine.terms(matrix)) is None:
        journal.host_diverged(guest)


def _follow(learner: Learner, verdict: Next) -> bool:
    """Note the best weights, and at the end go back to them. Return whether to go on."""
    machine = learner.machine
    if verdict.best_so_far:
        machine.best = machine.weights.copy()
    if not verdict.another:
        machine.weights = machine.best
    return verdict.another
