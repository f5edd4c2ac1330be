"""The coordinator's rounds: sample clients, aggregate their updates, and update the model."""

import bisect
import functools
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix
from vfl._base.errors import DivergedError
from vfl._base.storage import Array
from vfl._horizontal.codec import Payload, pack
from vfl._horizontal.mechanism import UNIT
from vfl._horizontal.neural import batch_norm
from vfl._horizontal.neural.config import TrainingConfig
from vfl._horizontal.neural.learner import (
    ClassWeights,
    Examples,
    Final,
    PrivateGradient,
    Update,
    UpdateSummary,
)
from vfl._horizontal.neural.local_state import Changes
from vfl._horizontal.neural.loss_probes import has_class_weights
from vfl._horizontal.neural.trainer import Trainer
from vfl._horizontal.privacy import Release, affords, calibrated, share_of, spent
from vfl._horizontal.protocol import Coordinator

ServerRule = Literal["sgd", "momentum", "adam", "yogi", "adagrad"]
_SECOND_DECAY, _TAU = 0.99, 1e-3


class ServerOptimizer(msgspec.Struct, frozen=True):
    """The server's optimiser in FedOpt (Reddi et al., ICLR 2021)."""

    kind: ServerRule
    learning_rate: float | None
    momentum: float

    def step(self, change: Matrix, first: Matrix, second: Matrix) -> Matrix:
        """Update the two moments in place, and return the step. There is no bias correction."""
        if self.kind in ("sgd", "momentum"):
            first[:] = (self.kind == "momentum") * self.momentum * first + change
            return (self.learning_rate or 1.0) * first
        decay, squares = (self.kind != "adagrad") * self.momentum, change**2
        first[:] = decay * first + (1 - decay) * change
        if self.kind == "adagrad":
            second += squares
        elif self.kind == "adam":
            second += (1 - _SECOND_DECAY) * (squares - second)
        else:
            second -= (1 - _SECOND_DECAY) * squares * np.sign(second - squares)
        return np.asarray((self.learning_rate or 0.01) * first / (np.sqrt(second) + _TAU))


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """One row of `history_`."""

    round: int
    clients: int = 0
    loss: float = math.nan
    clipped: float = math.nan
    validation_loss: float = math.nan
    validation_accuracy: float = math.nan
    epsilon: float = math.inf
    seconds: float = 0.0
    bytes: int = 0


def as_table(history: list[Record]) -> pd.DataFrame:
    rows = map(msgspec.structs.astuple, history)
    return pd.DataFrame(rows, columns=list(Record.__struct_fields__)).set_index("round")


COUNT_SHARE = 0.01
"""The fraction of the privacy budget that one noisy count costs."""


class State(Payload):
    """The coordinator's state between rounds. Checkpoints store its class and field names."""

    weights: Array
    first_moment: Array
    second_moment: Array
    control: Array | None
    examples: float
    """The total over all clients, which is noisy under a budget."""
    release: Release | None
    """The cost of one step under record-level privacy, or of one round under client-level."""
    history: list[Record]
    unlearned: bool = False
    """The weights stay as trained, so that later requests can be mixed in with earlier ones."""
    class_weight: float | None = None
    """Under record-level privacy, if the loss has class weights: see `mean_class_weight`."""


def mean_class_weight(noisy: int, release: Release, examples: float) -> float:
    """Dividing by it gives DP-SGD's steps the size that they would have without privacy."""
    # A total below its noise says little, and too low a one would inflate every step.
    return min(1.0, max(noisy / UNIT, release.multiplier) / examples)


def fraction_bits(total_weight: float, config: TrainingConfig) -> int:
    """The most fixed-point bits with which a weighted sum of clipped updates cannot overflow."""
    return min(52, max(0, 61 - math.ceil(math.log2(total_weight * config.clip_range))))


def cohort_size(client_fraction: float, clients: int) -> int:
    return max(2, round(client_fraction * clients))


def validate(
    trainer: Trainer, weights: Matrix, dataset: Any, batch_size: int, local: Changes | None = None
) -> tuple[float, float]:
    """The loss and accuracy of those weights, with one client's `local` state if it is given."""
    with trainer.training(weights, 0, local):
        if local is None and trainer.weights.batch_norm == "local":
            # FedBN has no global normalisation layers, so the data is scored as a new client's.
            batch_norm.estimate(trainer, dataset, batch_size)
        scores = trainer.evaluate(dataset, batch_size)
        trainer.local_state.write({})
    return scores


@dataclass(repr=False)
class RoundRunner:
    coordinator: Coordinator
    trainer: Trainer
    config: TrainingConfig
    server: ServerOptimizer
    cohort: int
    seed: int | None = None
    validation: Any = None

    def __post_init__(self) -> None:
        self._budget, self._clients = self.coordinator.join.budget, len(self.coordinator.names)
        self._by_record = self._budget is not None and self._budget.level == "record"

    @property
    def steps_jointly(self) -> bool:
        """Whether each DP-SGD step is one secure sum, so that the clients share its noise.

        Steps that a client takes alone need all of the noise from that client. SCAFFOLD and FedNova
        exist to correct such steps.
        """
        masked = self.coordinator.join.aggregation == "secure"
        return self._by_record and masked and self.config.strategy in ("fedavg", "fedprox")

    @functools.cached_property
    def weighs_classes(self) -> bool:
        """Whether class weights are applied to clipped gradients."""
        return self._by_record and has_class_weights(self.trainer)

    def class_weight(self, examples: float) -> float | None:
        """Ask for `State.class_weight`, if there is one and the budget covers it."""
        if not (self._budget and self.weighs_classes):
            return None
        coordinator, share = self.coordinator, share_of(self._budget, COUNT_SHARE)
        if not coordinator.affords(share):
            return None
        noisy = coordinator.total(ClassWeights(), 1, share).values[0]
        return mean_class_weight(int(noisy), share, examples)

    def start(self, rounds: int) -> State:
        coordinator, budget, weights = self.coordinator, self._budget, self.trainer.weights
        examples, release, class_weight = float(self._clients), None, None
        if budget is None:
            examples = float(coordinator.total(Examples(), 1).values[0])
        elif self._by_record:
            noisy = coordinator.total(Examples(), 1, share_of(budget, COUNT_SHARE)).values[0]
            examples = max(examples, float(noisy) / UNIT)
            class_weight = self.class_weight(examples)
        if budget:
            # The coordinator knows the cohort, so sampling clients amplifies no privacy.
            turns = math.ceil(rounds * self.cohort / self._clients)
            rate = 1.0
            if self._by_record:
                rate = min(1.0, self.config.batch_size * self._clients / examples)
            longest = max(coordinator.ledgers, key=len)
            release = calibrated(longest, budget, turns * self._steps(rate), float(rate))
        control = np.zeros(weights.trainable) if self.config.strategy == "scaffold" else None
        moments = np.zeros(weights.trainable), np.zeros(weights.trainable)
        return State(
            weights.read(), *moments, control, examples, release, [], class_weight=class_weight
        )

    def upgrade_checkpoint(self, state: State, rounds: int) -> None:
        """Release the mean class weight that a checkpoint of version 1 lacks.

        Its calibration left no budget for that, so the remaining rounds get slightly more noise.
        """
        coordinator, budget, release = self.coordinator, self._budget, state.release
        if state.class_weight or not (budget and release and self.weighs_classes):
            return
        steps, left = self._steps(release.rate), rounds - len(state.history)
        able = coordinator.able(release.times(steps)) if left > 0 else []
        if len(able) < coordinator.join.threshold:
            return
        member = max(able, key=lambda m: spent(coordinator.ledgers[m], budget))
        ledger, most = coordinator.ledgers[member], math.ceil(left * self.cohort / self._clients)
        counts = range(steps, most * steps + 1, steps)
        turns = bisect.bisect(
            counts, False, key=lambda n: not affords(ledger, release.times(n), budget)
        )
        state.class_weight = self.class_weight(state.examples)
        if state.class_weight:
            ledger = coordinator.ledgers[member]
            noisier = calibrated(ledger, budget, turns * steps, release.rate)
            # With little left, to end a few rounds early harms less than much more noise.
            if noisier.multiplier < 1.5 * release.multiplier:
                state.release = noisier

    def run_one(self, state: State) -> bool:
        """Run a round. Return False, having done nothing, if the budget does not cover one."""
        coordinator, weights = self.coordinator, self.trainer.weights
        record = Record(len(state.history) + 1)
        started, sent = time.monotonic(), coordinator.bytes_crossed
        release = state.release and state.release.times(self._steps(state.release.rate))
        cohort = self._sample_cohort(coordinator.able(release), record.round)
        if len(cohort) < coordinator.join.threshold:
            return False
        if self.steps_jointly:
            change = self._joint_dp_sgd(state, cohort, record)
        else:
            change = self._average_updates(state, cohort, release, record)

        moments = state.first_moment, state.second_moment
        change[: weights.trainable] = self.server.step(change[: weights.trainable], *moments)
        # Through the module, so that the weights are rounded as every client will hold them.
        weights.write(state.weights + change)
        state.weights = weights.read()
        if not np.isfinite(state.weights).all():
            raise DivergedError
        if self.validation is not None:
            record.validation_loss, record.validation_accuracy = validate(
                self.trainer, self.final_weights(state), self.validation, self.config.batch_size
            )
        record.epsilon, record.bytes = coordinator.epsilon, coordinator.bytes_crossed - sent
        record.seconds = time.monotonic() - started
        state.history.append(record)
        return True

    def final_weights(self, state: State) -> Matrix:
        """Training ignores running statistics, so they are pooled only for a module to be used."""
        self.trainer.weights.write(state.weights)
        if self.trainer.weights.batch_norm == "pooled":
            batch_norm.pool(self.coordinator, self.trainer, self.config.batch_size)
        return self.trainer.weights.read()

    def finish(self) -> None:
        """Send every client the coordinator's module as it stands."""
        weights = self.trainer.weights
        self.coordinator.finish(pack(Final(weights.for_sending(weights.read()))))

    def _steps(self, rate: float) -> int:
        """The releases in a round."""
        return self.config.private_steps(rate) if self._by_record else 1

    def _sample_cohort(self, able: list[int], round: int) -> list[int]:
        """Sample at random. Under a budget, the clients that have spent the least go first."""
        generator = np.random.default_rng(None if self.seed is None else [self.seed, round])
        ledgers = self.coordinator.ledgers
        order = sorted(
            generator.permutation(able).tolist(), key=lambda m: sum(r.count for r in ledgers[m])
        )
        return sorted(order[: self.cohort])

    def _joint_dp_sgd(self, state: State, cohort: list[int], record: Record) -> Matrix:
        trainer, release, budget = self.trainer, state.release, self._budget
        assert release and budget

        def gradients() -> Iterator[None]:
            for _ in range(self._steps(release.rate)):
                query = PrivateGradient(trainer.weights.for_sending(trainer.weights.read()))
                total = self.coordinator.total(query, trainer.weights.size, release, cohort)
                record.clients = len(total.counted)
                expected = release.rate * state.examples * record.clients / self._clients
                expected *= state.class_weight or 1
                trainer.set_gradient(total.values * ((budget.clip or 1) / UNIT / expected))
                yield

        trainer.weights.write(state.weights)
        trainer.optimize(self.config, gradients())
        return np.asarray(trainer.weights.read() - state.weights)

    def _average_updates(
        self, state: State, cohort: list[int], release: Release | None, record: Record
    ) -> Matrix:
        config, weights, budget = self.config, self.trainer.weights, self._budget
        total_weight = self._clients if budget else max(self._clients, state.examples)
        bits = fraction_bits(total_weight, config)
        expected = (release.rate if release else 1) * state.examples / self._clients
        query = Update(
            weights.for_sending(state.weights),
            state.control,
            record.round,
            config,
            bits,
            self.seed,
            expected * (state.class_weight or 1),
        )
        if budget and not self._by_record:
            total = self.coordinator.total(query, weights.size, release, cohort)
            record.clients = len(total.counted)
            return np.asarray(total.values * ((budget.clip or 1) / UNIT / record.clients), float)

        size = weights.size + (0 if state.control is None else weights.trainable)
        total = self.coordinator.total(query, size + UpdateSummary.SIZE, release, cohort)
        summary, record.clients = UpdateSummary.of(total.values), len(total.counted)
        record.loss, record.clipped = summary.loss, summary.clipped / size / record.clients
        sums = np.ldexp(total.values[:size], -bits)
        change = sums[: weights.size] / summary.weight
        if state.control is not None:
            state.control = state.control + sums[weights.size :] / self._clients
        if config.strategy == "fednova":
            change[: weights.trainable] *= summary.nova_steps
        return np.asarray(change)
