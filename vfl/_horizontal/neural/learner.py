"""A client's answers: its number of examples, an update, a gradient, statistics or a head."""

import contextlib
import math
import secrets
import warnings
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
import torch

from vfl._base.arrays import Matrix
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import DataWarning, DivergedError, InputError, SharedError
from vfl._base.storage import Array
from vfl._horizontal.checkpoints import Provenance
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.mechanism import UNIT, Mechanism
from vfl._horizontal.neural import per_example, separable, statistics
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.losses import Mean
from vfl._horizontal.neural.memory import Carried, Memory
from vfl._horizontal.neural.own_state import Changes
from vfl._horizontal.neural.provenance import example_facts
from vfl._horizontal.neural.recipe import Recipe, check_private, check_sound
from vfl._horizontal.neural.statistics import LayerOrder, Moments
from vfl._horizontal.neural.tail import Tail
from vfl._horizontal.neural.unlearning.head import Head, HeadTrainer, layer_inputs, no_head
from vfl._horizontal.neural.unlearning.protocol import Heads, Requests, offer_head, offer_request
from vfl._horizontal.neural.unlearning.request import Forgettable
from vfl._horizontal.neural.weights import flat
from vfl._horizontal.neural.workbench import Workbench, shuffled_batches
from vfl._horizontal.privacy import Budget
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_ESTIMATING_BATCH = 32
_SAMPLED = 64
"""The examples that a checkpoint compares if it only bridges an interruption."""


class Examples(Payload):
    """The number of them. With no budget, a language model gives that of its target tokens."""


class ClassWeights(Payload):
    """What the sum of all examples' weighted gradients would be divided by, with noise."""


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
    """It reads the examples' targets, so no peer may be waiting for the outcome."""
    bench.check_loss(dataset)
    prepare_for_budget(bench, dataset, budget)


def prepare_for_budget(bench: Workbench, dataset: Any, budget: Budget | None) -> None:
    """A peer may learn of a refusal, so none depends on an example's values."""
    if budget:
        check_private(bench.module, budget, bench.weights.batch_norm)
    if budget and budget.level == "record":
        bench.require_no_memory()
        if bench.takes_any_module:
            separable.check_module_is_separable(bench, dataset)
            bench.needs_pairs |= separable.needs_pairs(bench, dataset)
        if bench.has_own_loss:
            separable.check_loss_is_separable(bench, dataset)


def _asks_to_be_forgotten(name: str) -> InputError:
    return InputError(
        f"{name} asks to be forgotten, so it takes part in unlearn and no longer in fit.",
        for_peers="It takes no further part in training.",
    )


class ModuleLearner:
    questions: Any = (
        Examples | ClassWeights | PrivateGradient | Update | LayerOrder | Moments | Requests | Heads
    )

    def __init__(
        self,
        name: str,
        bench: Workbench,
        dataset: Any,
        keep: Callable[[Matrix], None] | None = None,
        request: Forgettable | None = None,
    ) -> None:
        self._name, self._bench, self._dataset, self._keep = name, bench, dataset, keep
        self.most_bytes, self.memory = 16 * bench.weights.size + (1 << 16), b""
        self._shape = bench.shape()
        self._weight = bench.weight(dataset)
        self._classes: list[int] = []
        self.own: Changes = {}
        """This client's part of the finished module."""
        self._request = request
        self._trainer = HeadTrainer(name, bench, dataset, request) if request else None
        self.head: Head | None = None
        self.asks = False
        """Whether this client asks to be forgotten, and its head stays home until it has."""

    @property
    def is_forgettable(self) -> bool:
        return self._request is not None

    def describe(self) -> Payload:
        return self._shape

    def fingerprint(self) -> str:
        request = [self._request._fingerprint()] if self._request else []
        return fingerprint(len(self._dataset), self._shape, *request)

    def provenance(self, *, whole: bool) -> Provenance:
        bench, dataset = self._bench, self._dataset
        rows = range(0, len(dataset), 1 if whole else math.ceil(len(dataset) / _SAMPLED))
        with bench.seeded(0):
            examples = example_facts(lambda at: bench.as_stored(dataset, rows[at]), len(rows))
        return {"loss": loss_facts(bench), "module": bench.module_facts, "examples": examples}

    def finish(self, model: bytes, run: str) -> None:
        weights = self._checked(unpack(model, Final).weights)
        if self.asks and not Memory.of(self.memory).has_asked:
            raise _asks_to_be_forgotten(self._name)
        with self._finished(weights) as head:
            self.own, self.head = self._bench.own.read(), head
            if self._keep:
                self._keep(weights)

    @contextlib.contextmanager
    def _finished(self, weights: Matrix) -> Iterator[Head | None]:
        """The module as this client will use it, and its head if a round has trained one."""
        bench, latest = self._bench, Memory.of(self.memory).before(math.inf)
        with bench.training(weights, 0, latest.own):
            if bench.weights.batch_norm == "local":
                # Its running statistics fit its own last weights, and not the averaged ones.
                self._estimate(latest.own)
            trainer = self._trainer
            yield trainer.head(latest.head) if trainer and latest.head is not None else None

    def _estimate(self, running: Changes) -> None:
        try:
            statistics.estimate(self._bench, self._dataset, _ESTIMATING_BATCH)
        except InputError as error:
            if not self._bench.private:
                raise
            # To fail would tell the coordinator of the data.
            self._bench.own.write(running)
            text = f"{self._name} keeps its running statistics. {error}"
            warnings.warn(text, DataWarning, stacklevel=1)

    def kept_features(self, weights: Matrix, place: int, most: int) -> list[tuple[Any, Any]]:
        """For up to `most` examples that it does not mean to forget: a layer's inputs, and targets.

        They are for this process alone, and are no answer to any question.
        """
        rows = np.arange(len(self._dataset))
        rows = rows[~self._request._chosen] if self._request else rows
        drawn = np.random.default_rng(0).permutation(rows)[:most]
        with self._bench.training(weights, 0, self.own):
            return layer_inputs(self._bench, place, self._dataset, drawn) if len(drawn) else []

    def answer(self, question: Payload, mechanism: Mechanism | None) -> Integers:
        level = mechanism and mechanism.budget.level
        if isinstance(question, Examples):
            count = np.array([len(self._dataset) if mechanism else self._weight])
            require(level != "client", "a question that no budget can pay for")
            return mechanism.noised(count * 1.0) if mechanism else count
        if isinstance(question, ClassWeights | PrivateGradient):
            require(level == "record", "a question that needs a record-level budget")
            assert mechanism
            if isinstance(question, ClassWeights):
                with self._bench.seeded(secrets.randbits(63)):
                    total = per_example.total_divisor(self._bench, self._dataset)
                return mechanism.noised(np.array([total]))
            with self._bench.training(self._checked(question.weights), secrets.randbits(63)):
                return mechanism.noised(self._clipped_sum(mechanism))
        if isinstance(question, Update):
            return self._update(question, mechanism)
        require(not mechanism, "a question that no budget can pay for")
        if isinstance(question, LayerOrder | Moments):
            return self._statistics(question)
        assert isinstance(question, Requests | Heads)
        return self._offer_head(question)

    def _offer_head(self, question: Requests | Heads) -> Integers:
        memory, module = Memory.of(self.memory), self._bench.module
        asks = self.asks or memory.has_asked
        if asks and memory.before(math.inf).head is None:
            raise no_head(self._name)
        if isinstance(question, Requests):
            return offer_request(module, self._trainer if asks else None)
        if not asks:
            return offer_head(question, module, None)
        self.memory = pack(Memory(memory.by_round, has_asked=True))
        with self._finished(self._checked(question.weights)) as head:
            return offer_head(question, module, head)

    def _statistics(self, question: LayerOrder | Moments) -> Integers:
        bench, own = self._bench, Memory.of(self.memory).before(math.inf).own
        require(bench.weights.batch_norm == "pooled", "a call for statistics that are not pooled")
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
        if mechanism and bench.weights.batch_norm == "local" and recipe.batch_size < 3:
            raise SharedError(
                "Under a budget, batch normalisation needs a batch_size of 3 or more. A batch of "
                "one could stop the job, and so tell of a client's number of examples."
            )
        memory = Memory.of(self.memory)
        if self.asks or memory.has_asked:
            raise _asks_to_be_forgotten(self._name)
        by_record = mechanism is not None and mechanism.budget.level == "record"
        # Under a budget even dropout's pattern is kept from the coordinator, which knows the seed.
        seed = secrets.randbits(63)
        if question.seed is not None and mechanism is None:
            seed = int(fingerprint(question.seed, question.round, self._name)[:15], 16)
        before, loss = memory.before(question.round), Mean()
        own_control = self._control(question, before)
        drift = None if question.control is None else question.control - own_control
        with bench.training(start, seed, before.own), contextlib.ExitStack() as stack:
            head = stack.enter_context(self._trainer.training(before.head)) if self._trainer else []
            if mechanism and by_record:
                gradients = self._private_gradients(mechanism, question.expected_batch)
            else:
                gradients = self._gradients(recipe, seed, loss)
            steps = bench.descend(recipe, gradients, drift, head)
            change, after = bench.weights.read() - start, Carried(own=bench.own.read())
            after.head = flat(head) if head else None

        if mechanism and not by_record:
            norm = float(np.linalg.norm(change))
            if not math.isfinite(norm):
                # A client that diverges adds nothing. An error would tell of its data.
                return mechanism.noised(0 * start)
            self._remember(question.round, before, after)
            return mechanism.noised(change / max(norm, mechanism.budget.clip or 1))
        if not all(np.isfinite(part).all() for part in (change, after.head) if part is not None):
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
        tail = Tail(weight, int(clipped), nova_steps * (recipe.strategy == "fednova"), float(loss))
        return np.concatenate([np.rint(values).astype(np.int64), tail.encoded()])

    def _remember(self, round: int, before: Carried, after: Carried) -> None:
        if self.memory or after.own or after.control is not None or after.head is not None:
            self.memory = pack(Memory({round - 1: before, round: after}))

    def _gradients(self, recipe: Recipe, seed: int, mean: Mean) -> Iterator[None]:
        batches = shuffled_batches(len(self._dataset), recipe, seed)

        def restricted(outputs: Any, targets: torch.Tensor) -> Any:
            return outputs * self._restriction(outputs, targets, recipe.restriction)

        adjust = restricted if recipe.strategy == "fedrs" else None
        for loss, weight in (self._trainer or self._bench).backward(self._dataset, batches, adjust):
            mean.add(loss, weight)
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
