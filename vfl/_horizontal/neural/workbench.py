"""A copy of the user's module with its loss and device, and the steps of training it."""

import contextlib
import copy
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset, TensorDataset

from vfl._arguments import choice
from vfl._encoding import Matrix
from vfl._errors import InputError
from vfl._horizontal.neural.own_state import Changes, OwnState
from vfl._horizontal.neural.recipe import BatchNorm, Recipe, batch_norm_layers
from vfl._horizontal.neural.unready import unmarked
from vfl._horizontal.neural.weights import Shape, Weights, shaped_like

Loss = Callable[[Any, Any], torch.Tensor]
Adjust = Callable[[Any, Any], Any]
"""New outputs, from the outputs and the targets."""
Data = Dataset[Any] | Sequence[Any] | Mapping[str, Any]
Device = str | torch.device
_ONE_AT_A_TIME = threading.RLock()
"""Torch's generator is global, and local clients share one copy of the module."""


def as_examples(owner: str, data: Any) -> Any:
    """Examples by number, whatever each is. A dict of columns gives a dict for each row."""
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


def usable_device(device: Device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError, ImportError):
        raise InputError(f"torch cannot use the device {device!r} on this machine.") from None


class ModuleCopy:
    """Enough to run a module, which need have nothing to train or to share."""

    def __init__(self, module: Any, loss: Loss | None, device: Device) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
        self.device = usable_device(device)
        self.module = copy.deepcopy(module).to(self.device)
        self.loss: Loss = loss or torch.nn.functional.cross_entropy

    def dataset(self, owner: str, data: Any) -> Any:
        return as_dataset(owner, data)

    def in_order(self, dataset: Any, batch_size: int) -> Iterator[tuple[Any, Any]]:
        """`outputs` for all of the examples."""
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
        """The module's outputs and the targets. A dict of inputs is passed as keywords."""
        for *inputs, targets in DataLoader(dataset, batch_sampler=batches):
            if isinstance(inputs[0], Mapping):
                outputs = self.module(**{k: v.to(self.device) for k, v in inputs[0].items()})
            else:
                outputs = self.module(*(part.to(self.device) for part in inputs))
            yield getattr(outputs, "logits", outputs), targets.to(self.device)


class Workbench(ModuleCopy):
    weighed_by = "examples"
    suits_opacus = True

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
        unmarked(self.module)
        if choice("batch_norm", batch_norm, *get_args(BatchNorm)) != "averaged":
            self.require_batch_norm()
        # With a budget, the layers that would change a buffer are refused.
        self.weights = Weights(self.module, buffers=not private, batch_norm=batch_norm)
        self.own, self.private = OwnState(self.weights), private

    def require_no_memory(self) -> None:
        """Refuse layers that are known to carry something from one example to the next."""

    def weight(self, dataset: Any) -> int:
        """A client's weight in the average: how many terms its loss is the mean of."""
        return len(dataset)

    def shape(self) -> Shape:
        return self.weights.shape()

    @contextlib.contextmanager
    def training(self, weights: Matrix, seed: int, own: Changes | None = None) -> Iterator[None]:
        """One client's turn with the module. With no `own`, its state is as at the start."""
        with self.seeded(seed):
            self.weights.write(weights)
            self.own.write(own or {})
            self.module.train()
            yield

    def backward(
        self, dataset: Any, batches: Iterable[list[int]], adjust: Adjust | None = None
    ) -> Iterator[float | None]:
        """Add each batch's gradient to `grad`, and give its loss, or None if it has no target."""
        for outputs, targets in self.outputs(dataset, batches):
            loss = self.loss(adjust(outputs, targets) if adjust else outputs, targets)
            loss.backward()  # type: ignore[no-untyped-call]
            yield loss.item()

    def descend(
        self,
        recipe: Recipe,
        gradients: Iterable[object],
        drift: Matrix | None = None,
        beside: Sequence[torch.Tensor] = (),
    ) -> int:
        """Take a step each time `gradients` has filled the parameters' `grad`. Return how many.

        `beside` are parameters outside the module, which take the same steps.
        """
        parameters, steps = self.weights.parameters, 0
        # Nothing pulls a local parameter towards the others' copies: it is meant to differ.
        trained = [*parameters, *self.own.parameters, *beside]
        common: dict[str, Any] = {"lr": recipe.learning_rate, "weight_decay": recipe.weight_decay}
        optimizer = (
            torch.optim.SGD(trained, momentum=recipe.momentum, **common)
            if recipe.optimizer == "sgd"
            else torch.optim.AdamW(trained, **common)
        )
        anchors = [p.detach().clone() for p in parameters] if recipe.strategy == "fedprox" else None
        corrections = None if drift is None else shaped_like(drift, parameters)
        optimizer.zero_grad()
        for _ in gradients:
            if recipe.gradient_clip:
                torch.nn.utils.clip_grad_norm_(trained, recipe.gradient_clip)
            if anchors:
                pairs = zip(parameters, anchors, strict=True)
                corrections = [recipe.proximal_mu * (p.detach() - anchor) for p, anchor in pairs]
            for parameter, correction in zip(parameters, corrections or [], strict=False):
                parameter.grad = correction + (0 if parameter.grad is None else parameter.grad)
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
        loss, right, count = 0.0, 0.0, len(dataset)
        with _ONE_AT_A_TIME, torch.random.fork_rng([]):
            self.module.eval()
            for outputs, targets in self.in_order(dataset, batch_size):
                loss += float(self.loss(outputs, targets)) * len(targets)
                classes = getattr(outputs, "ndim", 0) == 2 and targets.ndim == 1
                classes = classes and not targets.is_floating_point()
                right += float((outputs.argmax(1) == targets).sum()) if classes else math.nan
        return loss / count, right / count


def workbench_for(module: Any, loss: Loss | None, device: Device, **options: Any) -> Workbench:
    """A module whose examples or loss need their own treatment names the class that gives it."""
    kind: type[Workbench] = getattr(type(module), "_vfl_workbench", Workbench)
    return kind(module, loss, device, **options)


def runnable_copy(module: Any, loss: Loss | None, device: Device) -> ModuleCopy:
    if hasattr(type(module), "_vfl_workbench"):
        return workbench_for(module, loss, device, private=False)
    return ModuleCopy(module, loss, device)


def cut(order: Any, batch_size: int) -> list[list[int]]:
    """Near-equal batches, so that batch normalisation never meets a last one of a single row."""
    return [batch.tolist() for batch in np.array_split(order, math.ceil(len(order) / batch_size))]


def shuffled_batches(count: int, recipe: Recipe, seed: int) -> list[list[int]]:
    generator = np.random.default_rng(seed)
    epochs = itertools.count() if recipe.local_steps else range(recipe.local_epochs)
    batches = (b for _ in epochs for b in cut(generator.permutation(count), recipe.batch_size))
    return list(itertools.islice(batches, recipe.local_steps))
