"""A gossip node's rounds: it trains as a federation's client does, and then mixes."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vfl._base.errors import DivergedError
from vfl._base.storage import Array
from vfl._horizontal.codec import Payload, pack
from vfl._horizontal.mechanism import UNIT, Mechanism
from vfl._horizontal.neural.config import TrainingConfig
from vfl._horizontal.neural.learner import (
    ClassWeights,
    Examples,
    Final,
    ModuleLearner,
    Update,
    UpdateSummary,
)
from vfl._horizontal.neural.local_state import Changes
from vfl._horizontal.neural.rounds import COUNT_SHARE, fraction_bits, mean_class_weight
from vfl._horizontal.privacy import Budget, Ledger, Release, calibrated, charged, share_of, spent
from vfl._horizontal.topologies.mixing import Neighbours

_ACCOUNTING = threading.Lock()
"""With this lock and rounded sampling rates, similar nodes share the accountant's cache."""
_RATES_IN_AN_OCTAVE = 4


class Introduction(Payload):
    examples: int
    weight: int
    shares: dict[int, float]


class Snapshot(Payload):
    """A node after a round's mixing."""

    weights: Array
    own: Changes
    loss: float
    clipped: float
    epsilon: float
    bytes: int


@dataclass(frozen=True, repr=False)
class Schedule:
    """What all nodes agree on beforehand."""

    start: Array
    """The starting weights, at the precision in which weights are sent."""
    config: TrainingConfig
    budget: Budget | None
    rounds: int
    mixing_steps: int
    by_examples: bool
    link_failure_rate: float
    seed: int | None
    link_seed: int
    scored: bool
    """Whether each round's models are used, and not only the last one's."""
    weighs_classes: bool
    """Whether class weights are applied to clipped gradients."""

    def is_down(self, one: int, other: int, round: int) -> bool:
        if not self.link_failure_rate:
            return False
        draw = np.random.default_rng([self.link_seed, round, *sorted((one, other))]).random()
        return draw < self.link_failure_rate


class Node:
    def __init__(self, learner: ModuleLearner, schedule: Schedule) -> None:
        self._learner, self._schedule = learner, schedule
        self._ledger: Ledger = ()
        self._class_weight = 1.0

    def run(self, neighbours: Neighbours) -> Iterator[bytes]:
        """Yield an `Introduction`, and then a `Snapshot` for each round. Nothing comes back."""
        schedule, examples = self._schedule, self._count()
        release, weight = self._release(examples), examples if schedule.by_examples else 1
        shares = neighbours.shares(weight)
        yield pack(Introduction(examples, weight, shares))

        model, exchange, budget = schedule.start, 0, schedule.budget
        for round in range(1, schedule.rounds + 1):
            sent = neighbours.bytes_sent
            model, loss, clipped = self._train(model, round, examples, release)
            down = [other for other in shares if schedule.is_down(neighbours.place, other, round)]
            for _ in range(schedule.mixing_steps):
                exchange += 1
                model = neighbours.mix(model, shares, exchange, down).astype(model.dtype)
            with _ACCOUNTING:
                epsilon = spent(self._ledger, budget) if budget else math.inf
            if schedule.scored or round == schedule.rounds:
                # This fits any local layers' statistics to the mixed weights.
                self._learner.finish(pack(Final(model)), "")
            own, sent = self._learner.own, neighbours.bytes_sent - sent
            yield pack(Snapshot(model, own, loss, clipped, epsilon, sent))

    def _count(self) -> int:
        budget = self._schedule.budget
        if budget is None:
            return int(self._learner.respond(Examples(), None)[0])
        release = share_of(budget, COUNT_SHARE)
        noisy = self._learner.respond(Examples(), self._charged_mechanism(release))[0] / UNIT
        # A count below its noise says little, and too low a one would inflate every step.
        examples = math.ceil(max(noisy, release.multiplier))
        if self._schedule.weighs_classes:
            [total] = self._learner.respond(ClassWeights(), self._charged_mechanism(release))
            self._class_weight = mean_class_weight(int(total), release, examples)
        return examples

    def _release(self, examples: int) -> Release | None:
        """The privacy cost of one round's DP-SGD steps."""
        config, budget = self._schedule.config, self._schedule.budget
        if budget is None:
            return None
        octaves = min(0.0, math.log2(config.batch_size / examples))
        rate = 2.0 ** (round(octaves * _RATES_IN_AN_OCTAVE) / _RATES_IN_AN_OCTAVE)
        steps = config.private_steps(rate)
        with _ACCOUNTING:
            step = calibrated(self._ledger, budget, self._schedule.rounds * steps, rate)
        return step.times(steps)

    def _charged_mechanism(self, release: Release | None) -> Mechanism | None:
        budget = self._schedule.budget
        if not (budget and release):
            return None
        self._ledger = charged(self._ledger, release)
        # A neighbour sees this model by itself, so no other node's noise counts.
        return Mechanism(budget, release, honest=1)

    def _train(
        self, model: Array, round: int, examples: int, release: Release | None
    ) -> tuple[Array, float, float]:
        config, seed, start = self._schedule.config, self._schedule.seed, model.astype(np.float64)
        bits, batch = fraction_bits(examples, config), examples * (release.rate if release else 1)
        query = Update(start, None, round, config, bits, seed, batch * self._class_weight)
        response = self._learner.respond(query, self._charged_mechanism(release))
        summary = UpdateSummary.of(response)
        change = np.ldexp(response[: -UpdateSummary.SIZE], -bits) / summary.weight
        with np.errstate(over="ignore"):
            trained = (start + change).astype(model.dtype)
        if not np.isfinite(trained).all():
            raise DivergedError
        return trained, summary.loss, summary.clipped / len(model)
