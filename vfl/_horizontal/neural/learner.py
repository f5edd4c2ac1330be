"""A client's answers: its number of examples, an update, a private gradient, or statistics."""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
import torch

from vfl._checkpoints import fingerprint
from vfl._encoding import Matrix
from vfl._errors import DivergedError, InputError
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.mechanism import UNIT, Mechanism
from vfl._horizontal.neural import per_example, statistics
from vfl._horizontal.neural.memory import Carried, Memory
from vfl._horizontal.neural.own_state import Changes
from vfl._horizontal.neural.recipe import Recipe, check_private, check_sound
from vfl._horizontal.neural.statistics import LayerOrder, Moments
from vfl._horizontal.neural.workbench import Workbench, shuffled_batches
from vfl._horizontal.privacy import Budget
from vfl._storage import Array
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

TAIL = 4
"""After an update come its weight, weighted FedNova steps and loss, and its clipped values."""
TAIL_SCALE = 2.0**16
_LARGEST_LOSS = 1e4
_ESTIMATING_BATCH = 32


class Examples(Payload):
    """The number of them. With no budget, a language model gives that of its target tokens."""


class PrivateGradient(Payload):
    """Over a Poisson sample of the examples, with this client's share of the noise."""

    weights: Array


class Update(Payload):
    """Train from those weights, and give the change."""

    weights: Array
    control: Array | None
    round: int
    recipe: Recipe
    bits: Annotated[int, msgspec.Meta(ge=0, le=52)]
    seed: int | None
    expected_batch: Annotated[float, msgspec.Meta(gt=0)]
    """What a noisy gradient is divided by. The size of the batch that was drawn is private."""


class Final(Payload):
    weights: Array


def check_module(bench: Workbench, dataset: Any, budget: Budget | None) -> None:
    if budget:
        check_private(bench.module, budget, bench.weights.batch_norm)
        if budget.level == "record" and bench.suits_opacus:
            per_example.check_supported(bench, dataset)


class ModuleLearner:
    questions: Any = Examples | PrivateGradient | Update | LayerOrder | Moments

    def __init__(
        self,
        name: str,
        bench: Workbench,
        dataset: Any,
        keep: Callable[[Matrix], None] | None = None,
    ) -> None:
        self._name, self._bench, self._dataset, self._keep = name, bench, dataset, keep
        self.most_bytes, self.memory = 16 * bench.weights.size + (1 << 16), b""
        self._shape = bench.shape()
        self._weight = bench.weight(dataset)
        self._classes: list[int] = []
        self.own: Changes = {}
        """This client's part of the finished module."""

    def describe(self) -> Payload:
        return self._shape

    def fingerprint(self) -> str:
        """A dataset can be anything, so a change that keeps its length goes unnoticed."""
        return fingerprint(len(self._dataset), self._shape)

    def finish(self, model: bytes, run: str) -> None:
        bench, weights = self._bench, self._checked(unpack(model, Final).weights)
        memory = Memory.of(self.memory)
        with bench.training(weights, 0, memory.before(math.inf).own):
            if bench.weights.batch_norm == "local" and not memory.by_round:
                # No round drew this client, so its layers have not met its data.
                statistics.estimate(bench, self._dataset, _ESTIMATING_BATCH)
            self.own = bench.own.read()
            if self._keep:
                self._keep(weights)

    def answer(self, question: Payload, mechanism: Mechanism | None) -> Integers:
        level = mechanism and mechanism.budget.level
        if isinstance(question, Examples):
            count = np.array([len(self._dataset) if mechanism else self._weight])
            require(level != "client", "a question that no budget can pay for")
            return mechanism.noised(count * 1.0) if mechanism else count
        if isinstance(question, PrivateGradient):
            require(level == "record", "a question that needs a record-level budget")
            assert mechanism
            with self._bench.training(self._checked(question.weights), secrets.randbits(63)):
                return mechanism.noised(self._clipped_sum(mechanism))
        if isinstance(question, LayerOrder | Moments):
            require(not mechanism, "a question that no budget can pay for")
            return self._statistics(question)
        assert isinstance(question, Update)
        return self._update(question, mechanism)

    def _statistics(self, question: LayerOrder | Moments) -> Integers:
        bench, own = self._bench, Memory.of(self.memory).before(math.inf).own
        require(
            bench.weights.batch_norm == "pooled", "a question on statistics that are not pooled"
        )
        with bench.training(self._checked(question.weights), 0, own):
            if isinstance(question, LayerOrder):
                return statistics.places(bench, self._dataset, question.batch_size)
            layers = statistics.tracking_layers(bench.module)
            require(question.layer < len(layers), "a layer that the module lacks")
            sums = statistics.moments(
                bench, self._dataset, question.batch_size, layers[question.layer]
            )
        return statistics.as_limbs(sums)

    def _update(self, question: Update, mechanism: Mechanism | None) -> Integers:
        bench, recipe, start = self._bench, question.recipe, self._checked(question.weights)
        check_sound(recipe, mechanism.budget if mechanism else None)
        by_record = mechanism is not None and mechanism.budget.level == "record"
        # Under a budget even dropout's pattern is kept from the coordinator, which knows the seed.
        seed = secrets.randbits(63)
        if question.seed is not None and mechanism is None:
            seed = int(fingerprint(question.seed, question.round, self._name)[:15], 16)
        before, losses = Memory.of(self.memory).before(question.round), list[float]()
        own_control = self._control(question, before)
        drift = None if question.control is None else question.control - own_control
        with bench.training(start, seed, before.own):
            if mechanism and by_record:
                gradients = self._private_gradients(mechanism, question.expected_batch)
            else:
                gradients = self._gradients(recipe, seed, losses)
            steps = bench.descend(recipe, gradients, drift)
            change, after = bench.weights.read() - start, Carried(own=bench.own.read())

        if mechanism and not by_record:
            norm = float(np.linalg.norm(change))
            if not math.isfinite(norm):
                # A client that diverges adds nothing. An error would tell of its data.
                return mechanism.noised(0 * start)
            self._remember(question.round, before, after)
            return mechanism.noised(change / max(norm, mechanism.budget.clip or 1))
        if not np.isfinite(change).all():
            raise DivergedError
        trainable, nova_steps = bench.weights.trainable, recipe.nova_steps(steps)
        if question.control is not None:
            control_change = -question.control - change[:trainable] / (steps * recipe.learning_rate)
            control_change = control_change.clip(-recipe.clip_range, recipe.clip_range)
            after.control = own_control + control_change
            change = np.concatenate([change, control_change])
        elif recipe.strategy == "fednova":
            change[:trainable] /= nova_steps
        self._remember(question.round, before, after)

        # A count of examples is private under a budget, and SCAFFOLD weighs clients equally.
        weight = 1 if by_record or question.control is not None else self._weight
        clipped = np.count_nonzero(np.abs(change) >= recipe.clip_range)
        values = np.ldexp(
            weight * change.clip(-recipe.clip_range, recipe.clip_range), question.bits
        )
        require(np.abs(values).max() < 2**62, "a scale at which the update would wrap")
        loss = float(np.clip(np.nan_to_num(np.mean(losses or [0])), -_LARGEST_LOSS, _LARGEST_LOSS))
        nova = nova_steps * (recipe.strategy == "fednova")
        tail = [weight, weight * nova * TAIL_SCALE, weight * loss * TAIL_SCALE, clipped]
        return np.asarray(np.rint(np.concatenate([values, tail])), np.int64)

    def _remember(self, round: int, before: Carried, after: Carried) -> None:
        if self.memory or after.own or after.control is not None:
            self.memory = pack(Memory({round - 1: before, round: after}))

    def _gradients(self, recipe: Recipe, seed: int, losses: list[float]) -> Iterator[None]:
        batches = shuffled_batches(len(self._dataset), recipe, seed)

        def restricted(outputs: Any, targets: torch.Tensor) -> Any:
            return outputs * self._restriction(outputs, targets, recipe.restriction)

        adjust = restricted if recipe.strategy == "fedrs" else None
        for loss in self._bench.backward(self._dataset, batches, adjust):
            if loss is not None:
                losses.append(loss)
            yield

    def _private_gradients(self, mechanism: Mechanism, expected_batch: float) -> Iterator[None]:
        scale = (mechanism.budget.clip or 1) / UNIT / expected_batch
        for _ in range(mechanism.release.count):
            noisy = mechanism.noised(self._clipped_sum(mechanism), alone=True)
            self._bench.set_gradient(scale * noisy)
            yield

    def _clipped_sum(self, mechanism: Mechanism) -> Matrix:
        rows, clip = mechanism.sample(len(self._dataset)), mechanism.budget.clip or 1
        return per_example.clipped_sum(self._bench, self._dataset, rows, clip)

    def _restriction(self, outputs: Any, targets: torch.Tensor, factor: float) -> torch.Tensor:
        """1 for each class that this client has, and `factor` for the others."""
        if getattr(outputs, "ndim", 0) != 2 or targets.ndim != 1 or targets.is_floating_point():
            raise InputError("strategy='fedrs' needs a row of logits and a class for each example.")
        if not self._classes:
            self._classes = sorted({int(self._dataset[at][-1]) for at in range(len(self._dataset))})
        factors = torch.full_like(outputs[0], factor)
        factors[self._classes] = 1
        return factors

    def _control(self, question: Update, before: Carried) -> Matrix:
        size = self._bench.weights.trainable
        scaffold = question.recipe.strategy == "scaffold"
        shape = None if question.control is None else question.control.shape
        require(shape == ((size,) if scaffold else None), "a control that does not fit")
        return np.zeros(size if scaffold else 0) if before.control is None else before.control

    def _checked(self, weights: Matrix) -> Matrix:
        require(weights.shape == (self._bench.weights.size,), "weights that do not fit the module")
        return weights
