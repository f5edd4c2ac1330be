"""Compares losses by their values on synthetic batches, so that no code or example need be sent.

A coordinator may have no example, so the batches come in all of the usual shapes. A loss is run on
those that fit it, and `None`, `CrossEntropyLoss()` and a lambda around it give equal values.
"""

import contextlib
import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from vfl._base.checkpoints import fingerprint
from vfl._horizontal.checkpoints import Facts
from vfl._horizontal.neural.losses import IGNORED, Loss, LossRecorder, fresh
from vfl._horizontal.neural.provenance import plain_attributes, summary
from vfl._horizontal.neural.trainer import Trainer

_WIDTHS, _MOST_VALUES, _STEPS = 4, 1 << 16, 3


class OnCpu(LossRecorder):
    """A batch that does not fit could trip a GPU's assertion, after which the GPU is unusable."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            return value.cpu() if isinstance(value, torch.Tensor) else value

        named = {name: moved(value) for name, value in (kwargs or {}).items()}
        return super().__torch_function__(func, types, [*map(moved, args)], named)


def loss_facts(trainer: Trainer) -> Facts:
    return _probed(trainer, OnCpu()) or {"code": _code(trainer.loss)}


def has_class_weights(trainer: Trainer) -> bool:
    if not trainer.has_own_loss:
        return False
    _probed(trainer, recorder := OnCpu())
    return any(call.class_weights is not None for call in recorder.calls)


def _probed(trainer: Trainer, mode: LossRecorder) -> Facts:
    values: Facts = {}
    loss = fresh(trainer.loss)
    with trainer.seeded(0), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using a target size")
        for name, outputs, targets in _batches(trainer):
            # Most batches do not fit the loss, and it may refuse them with any error.
            with contextlib.suppress(Exception), mode:
                if math.isfinite(value := float(loss(outputs, targets))):
                    values[name] = value
    if mode.calls:
        # The synthetic batches may lack a class, and none has an ignored label.
        options = mode.calls[0].options
        values["ignored"] = str(options.get("ignore_index", IGNORED))
        for name in "weight", "pos_weight":
            values[name] = "" if options.get(name) is None else summary(options[name])
    return values


def _batches(trainer: Trainer) -> Iterator[tuple[str, torch.Tensor, torch.Tensor]]:
    # The number of classes is nearly always the first dimension of one of the last tensors.
    tensors = [*trainer.module.buffers(), *trainer.module.parameters()]
    sizes = [*dict.fromkeys(len(tensor) for tensor in reversed(tensors) if tensor.ndim)]
    dtype = trainer.weights.parameters[-1].dtype
    for width in sorted({1, 2, *sizes[:_WIDTHS]} - {0}):
        # Every class occurs, unless there are very many.
        rows = max(5, min(width + 4, _MOST_VALUES // width))
        for shape in _shapes(rows, width):
            for name, outputs, targets in _filled(shape, width):
                floats = dtype if targets.dtype.kind == "f" else None
                pair = torch.tensor(outputs, dtype=dtype), torch.tensor(targets, dtype=floats)
                yield f"{shape} {name}", *pair


def _shapes(rows: int, width: int) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Pairs of shapes, for the outputs and the targets."""
    flat = [((rows,), (rows,)), ((rows,), (rows, 2)), ((rows, 1), (rows, 2))] * (width == 1)
    return [
        *flat,
        ((rows, width), (rows,)),
        ((rows, width), (rows, width)),
        ((rows, _STEPS, width), (rows, _STEPS)),
        ((rows, width, 2, 2), (rows, 2, 2)),
        ((rows, width, 2, 2), (rows, width, 2, 2)),
    ]


def _filled(shapes: tuple[Any, Any], width: int) -> Iterator[tuple[str, Any, Any]]:
    """Use no random generator, since another release of NumPy could change its stream."""
    first, second = (np.arange(math.prod(shape)).reshape(shape) for shape in shapes)
    outputs, targets = (first * math.sqrt(2) + 0.3) % 1, (second * math.sqrt(3) + 0.6) % 1
    yield "classes", 8 * outputs - 4, second % max(2, width)
    yield "binary", outputs, targets.round()
    yield "real", 8 * outputs - 4, 3 * targets


def _code(loss: Loss) -> str:
    """A digest of a loss that fits none of the batches, as when a module has several outputs."""
    if code := getattr(loss, "__code__", None):
        numbers = {float(value) for value in code.co_consts if isinstance(value, float)}
        return fingerprint(sorted(code.co_names), sorted(numbers))
    return fingerprint(type(loss).__name__, sorted(plain_attributes(loss).items()))
