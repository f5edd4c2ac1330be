"""The trainer: a copy of the user's module with its loss and device, and local training."""

import contextlib
import copy
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, TensorDataset, default_collate
from torch.utils.hooks import RemovableHandle

from vfl._base.arguments import choice
from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._horizontal.neural import losses
from vfl._horizontal.neural.config import TrainingConfig
from vfl._horizontal.neural.local_state import Changes, LocalState, without_statistics_warning
from vfl._horizontal.neural.losses import BatchLoss, Mean, fresh, measure
from vfl._horizontal.neural.losses import Loss as Loss
from vfl._horizontal.neural.provenance import module_facts
from vfl._horizontal.neural.weights import BatchNorm, Shape, Weights, batch_norm_layers, shaped_like

Adjust = Callable[[Any, Any], Any]
"""Maps the outputs and targets to new outputs before the loss, as FedRS does."""
Data = Dataset[Any] | Sequence[Any] | Mapping[str, Any]
Device = str | torch.device
_CHECKED = 32
_ONE_AT_A_TIME = threading.RLock()
"""Torch's generator is global, and local clients share one copy of the module."""


def as_examples(owner: str, data: Any) -> Any:
    """Any accepted form of data as an indexable sequence. A dict of columns gives dicts."""
    if isinstance(data, tuple) and all(isinstance(p, torch.Tensor | np.ndarray) for p in data):
        if len(data) < 2 or len({len(part) for part in data}) > 1:
            raise InputError(f"{owner}: give inputs and then targets, all of one length.")
        data = TensorDataset(*map(torch.as_tensor, data))
    if isinstance(data, Mapping) and all(isinstance(c, Sized) for c in data.values()):
        if len({len(column) for column in data.values()}) > 1:
            raise InputError(f"{owner}: the columns must all be of one length.")
        data = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    hugging_face = hasattr(data, "with_format") and not isinstance(data, Mapping)
    if not ((isinstance(data, Dataset | list) or hugging_face) and isinstance(data, Sized)):
        raise InputError(
            f"{owner}: data must be a torch Dataset with a length, or a tuple of tensors, not "
            f"{type(data).__name__}."
        )
    if not len(data):
        raise InputError(f"{owner} has no examples.")
    return data


def as_dataset(owner: str, data: Any) -> Any:
    data = as_examples(owner, data)
    if not (isinstance(data[0], tuple | list) and len(data[0]) > 1):
        raise InputError(
            f"{owner}: each example must be a tuple of inputs and then a target."
            + " Only a vfl.horizontal.Transformer takes dicts." * isinstance(data[0], Mapping)
        )
    return data


def for_each_tensor(change: Callable[[torch.Tensor], torch.Tensor], batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {name: for_each_tensor(change, part) for name, part in batch.items()}
    if isinstance(batch, tuple | list):
        return [for_each_tensor(change, part) for part in batch]
    return change(batch) if torch.is_tensor(batch) else batch


def usable_device(device: Device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError):
        raise InputError(f"torch cannot use the device {device!r} on this machine.") from None


def privacy_refusal(subject: str, reason: str, level: str = "record") -> InputError:
    return InputError(
        f"{subject} is refused under {level}-level privacy: {reason}.",
        for_peers="Its module has a layer that differential privacy rules out.",
    )


def on_input(layer: torch.nn.Module, see: Callable[[torch.Tensor], None]) -> RemovableHandle:
    """Call `see` with the layer's input, until the handle is left as a context manager."""
    return layer.register_forward_pre_hook(
        lambda _, args, kwargs: see([*args, *kwargs.values()][0]), with_kwargs=True
    )


class ModuleCopy:
    """A copy of a module that can be run, even if it has no parameter to train."""

    def __init__(self, module: Any, loss: Loss | None, device: Device) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
        self.device = usable_device(device)
        self.module = copy.deepcopy(module).to(self.device)
        self.loss: Loss = loss or torch.nn.functional.cross_entropy
        self.has_own_loss = loss is not None

    def dataset(self, owner: str, data: Any) -> Any:
        return as_dataset(owner, data)

    def in_order(self, dataset: Any, batch_size: int) -> Iterator[tuple[Any, Any]]:
        """The outputs and targets of all examples, batch by batch."""
        return self.outputs(dataset, cut(np.arange(len(dataset)), batch_size))

    def require_batch_norm(self) -> None:
        if not batch_norm_layers(self.module):
            raise InputError(
                "The module has no batch normalisation to pool, keep local or adapt. GroupNorm and "
                "LayerNorm have no statistics of a client's data."
            )

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        devices = [] if self.device.type == "cpu" else [self.device]
        with _ONE_AT_A_TIME, torch.random.fork_rng(devices), torch.enable_grad():
            # Seeding every kind of device takes as long as a small module's step.
            (torch if devices else torch.default_generator).manual_seed(seed)
            yield

    def outputs(self, dataset: Any, batches: Iterable[list[int]]) -> Iterator[tuple[Any, Any]]:
        """The module's outputs and the targets."""
        for batch in DataLoader(dataset, batch_sampler=batches):
            yield self._call(self.module, batch)

    def _call(self, module: torch.nn.Module, batch: Any) -> tuple[Any, Any]:
        """A dict of inputs is passed as keywords."""
        *inputs, targets = batch
        if isinstance(inputs[0], Mapping):
            outputs = module(**{k: v.to(self.device) for k, v in inputs[0].items()})
        else:
            outputs = module(*(part.to(self.device) for part in inputs))
        return getattr(outputs, "logits", outputs), targets.to(self.device)

    def check_loss(self, dataset: Any) -> None:
        """Refuse cross-entropy, which is the default, where the examples do not suit it."""
        if not losses.is_cross_entropy(self.loss):
            return
        with self.seeded(0), torch.no_grad():
            try:
                # Two rows, or a module's `squeeze` would drop the batch's dimension.
                pair = default_collate([dataset[0]] * 2)
                outputs, _ = self._call(copy.deepcopy(self.module).train(), pair)
            except Exception:  # It may take one example at a time. Training reports other faults.
                return
            for at in range(0, len(dataset), math.ceil(len(dataset) / _CHECKED)):
                losses.check_cross_entropy(outputs, default_collate([dataset[at][-1]]))


class Trainer(ModuleCopy):
    weighed_by = "examples"
    takes_any_module = True
    """False in a subclass for known modules, which pads examples itself and avoids `vmap`."""
    needs_pairs = False
    """Whether the module fails on a batch of one, so that a lone example must be duplicated."""

    def __init__(
        self,
        module: Any,
        loss: Loss | None,
        device: Device,
        *,
        private: bool,
        batch_norm: BatchNorm = "averaged",
    ) -> None:
        super().__init__(module, loss, device)
        without_statistics_warning(self.module)
        if choice("batch_norm", batch_norm, *get_args(BatchNorm)) != "averaged":
            self.require_batch_norm()
        # With a budget, the layers that would change a buffer are refused.
        self.weights = Weights(self.module, buffers=not private, batch_norm=batch_norm)
        self.local_state, self.private = LocalState(self.weights), private
        self.module_facts = module_facts(self.module, set(self.weights.names))

    def require_stateless(self) -> None:
        """Refuse layers that could carry state from one example's loss to the next."""

    def as_stored(self, dataset: Any, at: int) -> Any:
        """An example before any random masking, for the checkpoint's digest."""
        return dataset[at]

    def disposable(self, parameters: Sequence[torch.Tensor] | None = None) -> Self:
        """A trainer with throwaway copies of the module and loss, which absorb any stored state.

        The module's tensors are shared, but for any `parameters` that stand for the trained ones.
        Unlike `functional_call`, this replaces a parameter wherever the module refers to it.
        """
        trained = parameters or self.weights.parameters
        tensors: dict[int, Any] = {
            id(t): t for t in (*self.module.parameters(), *self.module.buffers())
        }
        tensors |= zip(map(id, self.weights.parameters), trained, strict=True)
        trainer = copy.copy(self)
        trainer.module, trainer.loss = copy.deepcopy(self.module, tensors), fresh(self.loss)
        if {id(p) for p in trainer.module.parameters() if p.requires_grad} != {*map(id, trained)}:
            raise privacy_refusal(
                "The module",
                "a copy of it cannot be given its trained parameters, as with TorchScript or a "
                "custom __deepcopy__. Pass the module as it was before torch.jit.script or trace",
            )
        return trainer

    def call_alone(self, batch: Any) -> tuple[Any, Any]:
        """The outputs and the targets for a batch of one."""
        if self.needs_pairs:
            pair = for_each_tensor(lambda part: torch.cat([part, part]), batch)
            outputs, targets = self._call(self.module, pair)
            return outputs[:1], targets[:1]
        outputs, targets = self._call(self.module, batch)
        # A module that ends in `squeeze()` drops the dimension of such a batch.
        return outputs if outputs.shape[:1] == (1,) else outputs[None], targets

    def loss_alone(self, example: Any) -> BatchLoss:
        trainer = self.disposable()
        return measure(trainer.loss, *trainer.call_alone(default_collate([example])))

    def divisors(self, dataset: Any) -> Iterator[float]:
        """Each example's `ExampleLoss.divisor`, from its targets alone."""
        blanks: dict[torch.Size, torch.Tensor] = {}
        by_class: dict[float | None, float] = {}
        for at in range(len(dataset)):
            targets = torch.as_tensor((example := dataset[at])[-1])[None].to(self.device)
            label = targets.item() if targets.numel() == 1 else None
            if targets.shape not in blanks:
                outputs, _ = self.disposable().call_alone(default_collate([example]))
                blanks[targets.shape] = torch.zeros_like(outputs)
            if label is None or label not in by_class:
                targets = default_collate([example[-1]]).to(self.device)
                loss = measure(fresh(self.loss), blanks[targets.shape], targets)
                by_class[label] = float(loss.per_example().divisor)
            yield by_class[label]

    def weight(self, dataset: Any) -> int:
        """A client's weight in the average: how many terms its loss is the mean of."""
        return len(dataset)

    def shape(self) -> Shape:
        return self.weights.shape()

    @contextlib.contextmanager
    def training(self, weights: Matrix, seed: int, own: Changes | None = None) -> Iterator[None]:
        """One client's turn with the module. `own` is its local state, by default the initial."""
        with self.seeded(seed):
            self.weights.write(weights)
            self.local_state.write(own or {})
            self.module.train()
            yield

    def backward(
        self, dataset: Any, batches: Iterable[list[int]], adjust: Adjust | None = None
    ) -> Iterator[tuple[float, float]]:
        """Add each batch's gradient to `grad`, and yield its loss and its weight in a mean."""
        for outputs, targets in self.outputs(dataset, batches):
            loss = measure(self.loss, adjust(outputs, targets) if adjust else outputs, targets)
            loss.value.backward()  # type: ignore[no-untyped-call]
            yield loss.value.item(), loss.weight(len(targets))

    def optimize(
        self,
        config: TrainingConfig,
        gradients: Iterable[object],
        correction: Matrix | None = None,
        extra: Sequence[torch.Tensor] = (),
    ) -> int:
        """Take a step each time `gradients` has filled the parameters' `grad`. Return how many.

        `correction` is SCAFFOLD's, and `extra` are parameters outside the module to train too.
        """
        parameters, steps = self.weights.parameters, 0
        # FedProx and SCAFFOLD do not correct local parameters, which are meant to differ.
        trained = [*parameters, *self.local_state.parameters, *extra]
        common: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
        optimizer = (
            torch.optim.SGD(trained, momentum=config.momentum, **common)
            if config.optimizer == "sgd"
            else torch.optim.AdamW(trained, **common)
        )
        anchors = [p.detach().clone() for p in parameters] if config.strategy == "fedprox" else None
        corrections = None if correction is None else shaped_like(correction, parameters)
        optimizer.zero_grad()
        for _ in gradients:
            if config.gradient_clip:
                torch.nn.utils.clip_grad_norm_(trained, config.gradient_clip)
            if anchors:
                pairs = zip(parameters, anchors, strict=True)
                corrections = [config.proximal_mu * (p.detach() - anchor) for p, anchor in pairs]
            for parameter, term in zip(parameters, corrections or [], strict=False):
                parameter.grad = term + (0 if parameter.grad is None else parameter.grad)
            optimizer.step()
            optimizer.zero_grad()
            steps += 1
        return steps

    def set_gradient(self, values: NDArray[Any]) -> None:
        parameters = self.weights.parameters
        for parameter, part in zip(parameters, shaped_like(values, parameters), strict=True):
            parameter.grad = part

    @torch.no_grad()
    def evaluate(self, dataset: Any, batch_size: int) -> tuple[float, float]:
        """The mean loss, and the accuracy if the targets are classes."""
        loss, hits = Mean(), []
        with _ONE_AT_A_TIME, torch.random.fork_rng([]):
            self.module.eval()
            for measured, terms, outputs, targets in self._scored(dataset, batch_size):
                loss.add(float(measured.value), measured.weight(terms))
                hits.append(measured.hits(outputs, targets) or (math.nan, math.nan))
        right, asked = sum(each for each, _ in hits), sum(each for _, each in hits)
        return float(loss), right / asked if asked else math.nan

    def _scored(self, dataset: Any, batch_size: int) -> Iterator[tuple[BatchLoss, int, Any, Any]]:
        """Each batch's loss, how many terms that has, the outputs and the targets."""
        for outputs, targets in self.in_order(dataset, batch_size):
            yield measure(self.loss, outputs, targets), len(targets), outputs, targets


def trainer_for(module: Any, loss: Loss | None, device: Device, **options: Any) -> Trainer:
    """A module can name its own subclass of `Trainer`, as `Transformer` does."""
    kind: type[Trainer] = getattr(type(module), "_vfl_trainer", Trainer)
    return kind(module, loss, device, **options)


def runnable_copy(module: Any, loss: Loss | None, device: Device) -> ModuleCopy:
    if hasattr(type(module), "_vfl_trainer"):
        return trainer_for(module, loss, device, private=False)
    return ModuleCopy(module, loss, device)


def cut(order: Any, batch_size: int) -> list[list[int]]:
    """Near-equal batches, so that batch normalisation never meets a last one of a single row."""
    return [batch.tolist() for batch in np.array_split(order, math.ceil(len(order) / batch_size))]


def shuffled_batches(count: int, config: TrainingConfig, seed: int) -> list[list[int]]:
    generator = np.random.default_rng(seed)
    epochs = itertools.count() if config.local_steps else range(config.local_epochs)
    batches = (b for _ in epochs for b in cut(generator.permutation(count), config.batch_size))
    return list(itertools.islice(batches, config.local_steps))
