"""A federation's client: the queries that the coordinator sends, and the client's responses."""

import contextlib
import math
import secrets
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
import torch

from vfl._base.arrays import Matrix
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import DataWarning, DivergedError, InputError, SharedError
from vfl._base.storage import Array
from vfl._horizontal.accounts import Contents, marks_of
from vfl._horizontal.checkpoints import Provenance
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.mechanism import UNIT, Mechanism
from vfl._horizontal.neural import batch_norm, per_example
from vfl._horizontal.neural.batch_norm import LARGEST_SUM, LayerOrder, Moments, as_limbs, from_limbs
from vfl._horizontal.neural.config import TrainingConfig, check_strategy
from vfl._horizontal.neural.local_state import Carried, Changes, Memory
from vfl._horizontal.neural.loss_probes import loss_facts
from vfl._horizontal.neural.losses import Mean
from vfl._horizontal.neural.provenance import example_digests, example_facts
from vfl._horizontal.neural.trainer import Trainer, shuffled_batches
from vfl._horizontal.neural.unlearning.head import Head, HeadTrainer, layer_inputs, no_head
from vfl._horizontal.neural.unlearning.protocol import Heads, Requests, offer_head, offer_request
from vfl._horizontal.neural.unlearning.request import Forgettable
from vfl._horizontal.neural.weights import flat
from vfl._horizontal.protocol import Learner
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_STEPS_SCALE = 2.0**16
_ESTIMATING_BATCH = 32
_SAMPLED = 64
"""How many examples a checkpoint compares if it exists only to resume an interrupted job."""


class Examples(Payload):
    """Asks for the number of examples, or without a budget a language model's target tokens."""


class ClassWeights(Payload):
    """Asks for the noisy total of the examples' class weights, which normalises DP-SGD's steps."""


class PrivateGradient(Payload):
    """Asks for the clipped gradients' sum over a Poisson sample, with this client's noise share."""

    weights: Array


class Update(Payload):
    """Asks for one round of local training from `weights`, and for the resulting change."""

    weights: Array
    control: Array | None
    """SCAFFOLD's global control variate."""
    round: int
    config: TrainingConfig
    bits: Annotated[int, msgspec.Meta(ge=0, le=52)]
    seed: int | None
    expected_batch: Annotated[float, msgspec.Meta(gt=0)]
    """The divisor of a noisy gradient, since the size of the sampled batch is private."""


class Final(Payload):
    weights: Array


@dataclass(frozen=True, repr=False)
class UpdateSummary:
    """The figures that follow the updates in a sum: totals, and means weighted like the updates."""

    SIZE: ClassVar[int] = 7
    weight: int
    clipped: int
    """How many values were clipped to `clip_range`."""
    nova_steps: float
    loss: float
    """NaN if any client has no loss, or one too large for the sum."""

    @classmethod
    def of(cls, total: Integers) -> Self:
        weight, clipped, steps, unknown, *limbs = total[-cls.SIZE :].tolist()
        loss = math.nan if unknown else float(from_limbs(np.array(limbs))[0]) / weight
        return cls(weight, clipped, steps / _STEPS_SCALE / weight, loss)


def encode_update(
    query: Update, change: Matrix, weight: int, loss: float, nova_steps: float = 0, clipped: int = 0
) -> Integers:
    """The clipped and weighted change in fixed point, followed by its `UpdateSummary`.

    An edge passes as `clipped` the count among its own clients, and the greater count is reported.
    """
    limit = query.config.clip_range
    values = np.ldexp(weight * change.clip(-limit, limit), query.bits)
    require(np.abs(values).max() < 2**62, "a fixed-point scale at which the update would overflow")
    clipped = max(clipped, int(np.count_nonzero(np.abs(change) >= limit)))
    known, steps = abs(weight * loss) < LARGEST_SUM, round(weight * nova_steps * _STEPS_SCALE)
    limbs = as_limbs(np.array([weight * loss if known else 0]))
    summary = np.array([weight, clipped, steps, not known, *limbs], np.int64)
    return np.concatenate([np.rint(values).astype(np.int64), summary])


def _asks_to_be_forgotten(name: str) -> InputError:
    return InputError(
        f"{name} asks to be forgotten, so it takes part only in unlearn, and not in fit.",
        for_peers="It takes no further part in training.",
    )


class ModuleLearner(Learner):
    queries: Any = (
        Examples | ClassWeights | PrivateGradient | Update | LayerOrder | Moments | Requests | Heads
    )

    def __init__(
        self,
        name: str,
        trainer: Trainer,
        dataset: Any,
        keep: Callable[[Matrix], None] | None = None,
        request: Forgettable | None = None,
    ) -> None:
        self._name, self._trainer, self._dataset, self._keep = name, trainer, dataset, keep
        self.most_bytes, self.memory = trainer.weights.max_message_bytes, b""
        self._shape = trainer.shape()
        self._weight = trainer.weight(dataset)
        self._classes: list[int] = []
        self.own: Changes = {}
        """This client's local state in the finished module."""
        self._request, self.is_forgettable = request, request is not None
        self._head_trainer = HeadTrainer(name, trainer, dataset, request) if request else None
        self.head: Head | None = None
        self.asks = False
        """Whether this client asks to be forgotten. Until it has asked, it never sends its head."""

    def describe(self) -> Payload:
        return self._shape

    def fingerprint(self) -> str:
        request = [self._request._fingerprint()] if self._request else []
        return fingerprint(len(self._dataset), self._shape, *request)

    def contents(self) -> Contents:
        trainer, dataset = self._trainer, self._dataset
        with trainer.seeded(0):
            digests = example_digests(lambda at: trainer.as_stored(dataset, at), len(dataset))
        marks = np.unique(marks_of(digests))
        return Contents(fingerprint(marks.tobytes()), marks)

    def provenance(self, *, whole: bool) -> Provenance:
        trainer, dataset = self._trainer, self._dataset
        rows = range(0, len(dataset), 1 if whole else math.ceil(len(dataset) / _SAMPLED))
        with trainer.seeded(0):
            examples = example_facts(lambda at: trainer.as_stored(dataset, rows[at]), len(rows))
        return {"loss": loss_facts(trainer), "module": trainer.module_facts, "examples": examples}

    def finish(self, model: bytes, run: str) -> None:
        weights = self._trainer.weights.checked(unpack(model, Final).weights)
        if self.asks and not Memory.of(self.memory).has_asked:
            raise _asks_to_be_forgotten(self._name)
        with self._finished(weights) as head:
            self.own, self.head = self._trainer.local_state.read(), head
            if self._keep:
                self._keep(weights)

    @contextlib.contextmanager
    def _finished(self, weights: Matrix) -> Iterator[Head | None]:
        """The module as this client will use it, and its head if a round has trained one."""
        trainer, latest = self._trainer, Memory.of(self.memory).before(math.inf)
        with trainer.training(weights, 0, latest.own):
            if trainer.weights.batch_norm == "local":
                # Its running statistics fit its own last weights, and not the averaged ones.
                self._estimate(latest.own)
            heads = self._head_trainer
            yield heads.head(latest.head) if heads and latest.head is not None else None

    def _estimate(self, running: Changes) -> None:
        try:
            batch_norm.estimate(self._trainer, self._dataset, _ESTIMATING_BATCH)
        except InputError as error:
            if not self._trainer.private:
                raise
            # An error would tell the coordinator something about the data.
            self._trainer.local_state.write(running)
            text = f"{self._name} keeps its running statistics. {error}"
            warnings.warn(text, DataWarning, stacklevel=1)

    def kept_features(self, weights: Matrix, layer: int, most: int) -> list[tuple[Any, Any]]:
        """A linear layer's inputs and the targets, for up to `most` kept examples. Never sent."""
        rows = np.arange(len(self._dataset))
        rows = rows[~self._request._chosen] if self._request else rows
        drawn = np.random.default_rng(0).permutation(rows)[:most]
        with self._trainer.training(weights, 0, self.own):
            return layer_inputs(self._trainer, layer, self._dataset, drawn) if len(drawn) else []

    def respond(self, query: Payload, mechanism: Mechanism | None) -> Integers:
        level = mechanism and mechanism.budget.level
        if isinstance(query, Examples):
            count = np.array([len(self._dataset) if mechanism else self._weight])
            require(level != "client", "a query that no budget can pay for")
            return mechanism.noised(count * 1.0) if mechanism else count
        if isinstance(query, ClassWeights | PrivateGradient):
            require(level == "record", "a query that needs a record-level budget")
            assert mechanism
            if isinstance(query, ClassWeights):
                with self._trainer.seeded(secrets.randbits(63)):
                    total = per_example.total_divisor(self._trainer, self._dataset)
                return mechanism.noised(np.array([total]))
            weights = self._trainer.weights.checked(query.weights)
            with self._trainer.training(weights, secrets.randbits(63)):
                return mechanism.noised(self._clipped_sum(mechanism))
        if isinstance(query, Update):
            return self._update(query, mechanism)
        require(not mechanism, "a query that no budget can pay for")
        if isinstance(query, LayerOrder | Moments):
            return self._statistics(query)
        assert isinstance(query, Requests | Heads)
        return self._offer_head(query)

    def _offer_head(self, query: Requests | Heads) -> Integers:
        memory, module = Memory.of(self.memory), self._trainer.module
        asks = self.asks or memory.has_asked
        if asks and memory.before(math.inf).head is None:
            raise no_head(self._name)
        if isinstance(query, Requests):
            return offer_request(module, self._head_trainer if asks else None)
        if not asks:
            return offer_head(query, module, None)
        self.memory = pack(Memory(memory.by_round, has_asked=True))
        with self._finished(self._trainer.weights.checked(query.weights)) as head:
            return offer_head(query, module, head)

    def _statistics(self, query: LayerOrder | Moments) -> Integers:
        trainer, own = self._trainer, Memory.of(self.memory).before(math.inf).own
        require(trainer.weights.batch_norm == "pooled", "a call for statistics that are not pooled")
        with trainer.training(self._trainer.weights.checked(query.weights), 0, own):
            if isinstance(query, LayerOrder):
                return batch_norm.layer_order(trainer, self._dataset, query.batch_size)
            layers = batch_norm.tracking_layers(trainer.module)
            require(query.layer < len(layers), "a layer that the module lacks")
            sums = batch_norm.moments(trainer, self._dataset, query.batch_size, layers[query.layer])
        return batch_norm.as_limbs(sums)

    def _update(self, query: Update, mechanism: Mechanism | None) -> Integers:
        trainer, config = self._trainer, query.config
        start = trainer.weights.checked(query.weights)
        check_strategy(config, mechanism.budget if mechanism else None)
        if mechanism and trainer.weights.batch_norm == "local" and config.batch_size < 3:
            raise SharedError(
                "Under differential privacy, FedBN needs a batch_size of 3 or more. A batch of "
                "one could stop the job, and so reveal a client's number of examples."
            )
        memory = Memory.of(self.memory)
        if self.asks or memory.has_asked:
            raise _asks_to_be_forgotten(self._name)
        by_record = mechanism is not None and mechanism.budget.level == "record"
        # Under a budget even dropout's pattern is kept from the coordinator, which knows the seed.
        seed = secrets.randbits(63)
        if query.seed is not None and mechanism is None:
            seed = int(fingerprint(query.seed, query.round, self._name)[:15], 16)
        before, loss = memory.before(query.round), Mean()
        own_control = self._control(query, before)
        correction = None if query.control is None else query.control - own_control
        heads = self._head_trainer
        with trainer.training(start, seed, before.own), contextlib.ExitStack() as stack:
            head = stack.enter_context(heads.training(before.head)) if heads else []
            if mechanism and by_record:
                gradients = self._private_gradients(mechanism, query.expected_batch)
            else:
                gradients = self._gradients(config, seed, loss)
            steps = trainer.optimize(config, gradients, correction, head)
            change, after = trainer.weights.read() - start, Carried(own=trainer.local_state.read())
            after.head = flat(head) if head else None

        if mechanism and not by_record:
            norm = float(np.linalg.norm(change))
            if not math.isfinite(norm):
                # A client that diverges adds nothing. An error would leak that it did.
                return mechanism.noised(0 * start)
            self._remember(query.round, before, after)
            return mechanism.noised(change / max(norm, mechanism.budget.clip or 1))
        if not all(np.isfinite(part).all() for part in (change, after.head) if part is not None):
            raise DivergedError
        trainable, nova_steps = trainer.weights.trainable, 0.0
        if query.control is not None:
            control_change = -query.control - change[:trainable] / (steps * config.learning_rate)
            control_change = control_change.clip(-config.clip_range, config.clip_range)
            after.control = own_control + control_change
            change = np.concatenate([change, control_change])
        elif config.strategy == "fednova":
            nova_steps = config.nova_steps(steps)
            change[:trainable] /= nova_steps
        self._remember(query.round, before, after)

        # A count of examples is private under a budget, and SCAFFOLD weighs clients equally.
        weight = 1 if by_record or query.control is not None else self._weight
        return encode_update(query, change, weight, float(loss), nova_steps)

    def _remember(self, round: int, before: Carried, after: Carried) -> None:
        if self.memory or after.own or after.control is not None or after.head is not None:
            self.memory = pack(Memory({round - 1: before, round: after}))

    def _gradients(self, config: TrainingConfig, seed: int, mean: Mean) -> Iterator[None]:
        batches = shuffled_batches(len(self._dataset), config, seed)

        def restricted(outputs: Any, targets: torch.Tensor) -> Any:
            return outputs * self._restriction(outputs, targets, config.restriction)

        adjust = restricted if config.strategy == "fedrs" else None
        backward = (self._head_trainer or self._trainer).backward
        for loss, weight in backward(self._dataset, batches, adjust):
            mean.add(loss, weight)
            yield

    def _private_gradients(self, mechanism: Mechanism, expected_batch: float) -> Iterator[None]:
        scale = (mechanism.budget.clip or 1) / UNIT / expected_batch
        for _ in range(mechanism.release.count):
            noisy = mechanism.noised(self._clipped_sum(mechanism), alone=True)
            self._trainer.set_gradient(scale * noisy)
            yield

    def _clipped_sum(self, mechanism: Mechanism) -> Matrix:
        rows, clip = mechanism.sample(len(self._dataset)), mechanism.budget.clip or 1
        return per_example.clipped_sum(self._trainer, self._dataset, rows, clip)

    def _restriction(self, outputs: Any, targets: torch.Tensor, factor: float) -> torch.Tensor:
        """1 for each class that this client has, and `factor` for the others."""
        if getattr(outputs, "ndim", 0) != 2 or targets.ndim != 1 or targets.is_floating_point():
            raise InputError("strategy='fedrs' needs a row of logits and a class for each example.")
        if not self._classes:
            self._classes = sorted({int(self._dataset[at][-1]) for at in range(len(self._dataset))})
        factors = torch.full_like(outputs[0], factor)
        factors[self._classes] = 1
        return factors

    def _control(self, query: Update, before: Carried) -> Matrix:
        size = self._trainer.weights.trainable
        scaffold = query.config.strategy == "scaffold"
        shape = None if query.control is None else query.control.shape
        require(shape == ((size,) if scaffold else None), "a control variate of the wrong size")
        return np.zeros(size if scaffold else 0) if before.control is None else before.control
