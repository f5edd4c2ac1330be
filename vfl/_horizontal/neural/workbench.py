"""A copy of the user's module with its loss and device, and the steps of training it."""

import contextlib
import copy
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from vfl._horizontal.neural.weights import Weights, shaped_like

Loss = Callable[[Any, Any], torch.Tensor]
Data = Dataset[Any] | Sequence[Any]
Device = str | torch.device
_ONE_AT_A_TIME = threading.RLock()
"""Torch's generator is global, and local clients share one copy of the module."""


def as_dataset(owner: str, data: Any) -> Any:
    if isinstance(data, tuple) and all(isinstance(p, torch.Tensor | np.ndarray) for p in data):
        if len(data) < 2 or len({len(part) for part in data}) > 1:
            raise InputError(f"{owner}: give inputs and then targets, all of one length.")
        data = TensorDataset(*map(torch.as_tensor, data))
    if not (isinstance(data, Dataset | list) and hasattr(data, "__len__")):
        raise InputError(
            f"{owner}: data must be a torch Dataset with a length, or a tuple of tensors, not "
            f"{type(data).__name__}."
        )
    if not len(data):
        raise InputError(f"{owner} has no examples.")
    if not (isinstance(data[0], tuple | list) and len(data[0]) > 1):
        raise InputError(f"{owner}: each example must be a tuple of inputs and then a target.")
    return data


class Workbench:
    def __init__(
        self,
        module: Any,
        loss: Loss | None,
        device: Device,
        *,
        private: bool,
        batch_norm: BatchNorm = "averaged",
    ) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
        choice("batch_norm", batch_norm, *get_args(BatchNorm))
        if batch_norm != "averaged" and not batch_norm_layers(module):
            raise InputError(
                "The module has no batch normalisation to pool, keep local or adapt. GroupNorm and "
                "LayerNorm have no statistics of a client's data."
            )
        try:
            self.device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError, ImportError):
            raise InputError(f"torch cannot use the device {device!r} on this machine.") from None
        self.module = copy.deepcopy(module).to(self.device)
        # With a budget, the layers that would change a buffer are refused.
        self.weights = Weights(self.module, buffers=not private, batch_norm=batch_norm)
        self.own = OwnState(self.weights)
        self.loss: Loss = loss or torch.nn.functional.cross_entropy

    @contextlib.contextmanager
    def training(self, weights: Matrix, seed: int, own: Changes | None = None) -> Iterator[None]:
        """One client's turn with the module. With no `own`, its state is as at the start."""
        devices = [] if self.device.type == "cpu" else [self.device]
        with _ONE_AT_A_TIME, torch.random.fork_rng(devices), torch.enable_grad():
            torch.manual_seed(seed)
            self.weights.write(weights)
            self.own.write(own or {})
            self.module.train()
            yield

    def outputs(self, dataset: Any, batches: Iterable[list[int]]) -> Iterator[tuple[Any, Any]]:
        """The module's outputs and the targets. A dict of inputs is passed as keywords."""
        for *inputs, targets in DataLoader(dataset, batch_sampler=batches):
            if isinstance(inputs[0], Mapping):
                outputs = self.module(**{k: v.to(self.device) for k, v in inputs[0].items()})
            else:
                outputs = self.module(*(part.to(self.device) for part in inputs))
            yield getattr(outputs, "logits", outputs), targets.to(self.device)

    def descend(
        self, recipe: Recipe, gradients: Iterable[object], drift: Matrix | None = None
    ) -> int:
        """Take a step each time `gradients` has filled the parameters' `grad`. Return how many."""
        parameters, steps = self.weights.parameters, 0
        # Nothing pulls a local parameter towards the others' copies: it is meant to differ.
        trained = [*parameters, *self.own.parameters]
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
            for outputs, targets in self.outputs(dataset, cut(np.arange(count), batch_size)):
                loss += float(self.loss(outputs, targets)) * len(targets)
                classes = getattr(outputs, "ndim", 0) == 2 and targets.ndim == 1
                classes = classes and not targets.is_floating_point()
                right += float((outputs.argmax(1) == targets).sum()) if classes else math.nan
        return loss / count, right / count


def cut(order: Any, batch_size: int) -> list[list[int]]:
    """Near-equal batches, so that batch normalisation never meets a last one of a single row."""
    return [batch.tolist() for batch in np.array_split(order, math.ceil(len(order) / batch_size))]


def shuffled_batches(count: int, recipe: Recipe, seed: int) -> list[list[int]]:
    generator = np.random.default_rng(seed)
    epochs = itertools.count() if recipe.local_steps else range(recipe.local_epochs)
    batches = (b for _ in epochs for b in cut(generator.permutation(count), recipe.batch_size))
    return list(itertools.islice(batches, recipe.local_steps))
