"""Sums of clipped per-example gradients, by Opacus or from one example at a time."""

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vfl._encoding import Matrix
from vfl._errors import InputError
from vfl._horizontal.multimodal.dataset import LENGTH
from vfl._horizontal.neural.weights import flat
from vfl._horizontal.neural.workbench import Workbench

_VALUES_AT_ONCE = 1 << 24
"""Per-example gradients take a copy of the parameters for each example."""
_MORE_STEPS = 16


def check_supported(bench: Workbench, dataset: Any) -> None:
    """Nothing that this computes leaves the client."""
    from opacus.validators import ModuleValidator  # It takes seconds to import.

    for name, layer in bench.module.named_modules():
        validate = ModuleValidator.VALIDATORS.get(type(layer))
        if validate and validate(layer):
            raise InputError(
                f"Opacus cannot give per-example gradients of layer {name!r} "
                f"({type(layer).__name__}). opacus.validators.ModuleValidator.fix replaces it.",
                for_peers="Its module has a layer with no per-example gradients.",
            )
        if getattr(layer, "inplace", False):
            layer.inplace = False  # Opacus's hooks need the inputs.

    # Whatever its layers are, a module must give an example the same output beside any other.
    weights, firsts = bench.weights.read(), []
    for other in (0, len(dataset) - 1):
        with bench.training(weights, seed=0), torch.no_grad():
            [(outputs, _)] = bench.outputs(dataset, [[0, other]])
        if not isinstance(outputs, torch.Tensor):
            raise InputError("Under record-level privacy, the module must return one tensor.")
        firsts.append(outputs[0])
    if not _alike(*firsts):
        raise InputError(
            "The module is refused under record-level privacy: an example's output depends on the "
            "rest of its batch, so clipping each one's gradient bounds nothing."
        )
    if isinstance(dataset[0][0], Mapping) and _reads_padding(bench, dataset[0]):
        raise InputError(
            "The module is refused under record-level privacy: an example's output depends on its "
            "padding, so one long record would change every other's gradient. Each encoder must "
            "ignore the steps beyond an example's length."
        )


def _reads_padding(bench: Workbench, example: Any) -> bool:
    """For an example of a `MultimodalDataset`, which pads all to its longest."""
    inputs, *rest = example
    trimmed = {
        name: torch.as_tensor(steps)[: max(1, int(inputs[name + LENGTH]))]
        for name, steps in inputs.items()
        if name + LENGTH in inputs
    }
    padded = {
        name: torch.cat([steps, steps.new_zeros(_MORE_STEPS, *steps.shape[1:])])
        for name, steps in trimmed.items()
    }
    outputs = []
    for changes in {}, trimmed, padded:
        with bench.training(bench.weights.read(), seed=0), torch.no_grad():
            bench.module.eval()
            # A module that takes only one number of steps is never given another.
            with contextlib.suppress(RuntimeError):
                outputs.append(next(bench.outputs([({**inputs, **changes}, *rest)], [[0]]))[0])
    return not all(_alike(outputs[0], other) for other in outputs[1:])


def _alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and one.allclose(other, rtol=1e-3, atol=1e-5, equal_nan=True)


def clipped_sum(bench: Workbench, dataset: Any, rows: NDArray[np.intp], clip: float) -> Matrix:
    """Over `clip`, so that each example adds an L2 norm of at most 1. No rows give zeros."""
    before = [tensor.detach().clone() for tensor in _state(bench)]
    total = (_by_opacus if bench.suits_opacus else _one_by_one)(bench, dataset, rows, clip)
    if not all(map(torch.equal, before, _state(bench))):
        raise InputError("A layer changes its own state in training, which privacy forbids.")
    return total


def _one_by_one(bench: Workbench, dataset: Any, rows: NDArray[np.intp], clip: float) -> Matrix:
    """Slower, but it needs no hooks, and no example is in a batch with another."""
    parameters, total = bench.weights.parameters, np.zeros(bench.weights.trainable)
    bench.module.zero_grad()
    for _ in bench.backward(dataset, [[row] for row in rows.tolist()]):
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in parameters]
        total += _clip_and_add([gradient.reshape(1, -1) for gradient in gradients], clip)
        bench.module.zero_grad()
    return total


def _by_opacus(bench: Workbench, dataset: Any, rows: NDArray[np.intp], clip: float) -> Matrix:
    from opacus.grad_sample import GradSampleModule

    parameters, total = bench.weights.parameters, np.zeros(bench.weights.trainable)
    at_once = max(1, _VALUES_AT_ONCE // len(total))
    batches = [rows[at : at + at_once].tolist() for at in range(0, len(rows), at_once)]
    hooked = GradSampleModule(bench.module, loss_reduction="sum", strict=False)
    # Opacus reads a convolution's input by fixed strides, so wrongly if its channels come last.
    reorders = [
        layer.register_forward_pre_hook(_in_standard_order)
        for layer in bench.module.modules()
        if isinstance(layer, torch.nn.modules.conv._ConvNd)
    ]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            for outputs, targets in bench.outputs(dataset, batches):
                # One example at a time, so that no loss can make one's gradient depend on another.
                pairs = zip(outputs.split(1), targets.split(1), strict=True)
                torch.stack([bench.loss(*pair) for pair in pairs]).sum().backward()  # type: ignore[no-untyped-call]
                total += _clip_and_add([_samples(p, len(targets)) for p in parameters], clip)
                hooked.zero_grad(set_to_none=True)
    finally:
        hooked.to_standard_module()
        for hook in reorders:
            hook.remove()
    return total


def _in_standard_order(layer: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*(x.clone(memory_format=torch.contiguous_format) for x in inputs[:1]), *inputs[1:])


def _state(bench: Workbench) -> list[torch.Tensor]:
    return [*bench.weights.parameters, *bench.module.buffers()]


def _samples(parameter: Any, examples: int) -> torch.Tensor:
    if parameter.grad_sample is None and parameter.grad is None:
        return torch.zeros(examples, parameter.numel(), device=parameter.device)
    if (
        not isinstance(parameter.grad_sample, torch.Tensor)
        or len(parameter.grad_sample) != examples
    ):
        raise InputError(
            "Opacus gave no gradient for each example. Every layer must take the batch as its "
            "first dimension, and a parameter must be used only by the layer that owns it."
        )
    return parameter.grad_sample.reshape(examples, -1)


def _clip_and_add(samples: list[torch.Tensor], clip: float) -> Matrix:
    each = torch.cat([part.cpu().double() for part in samples], dim=1)
    norms = torch.linalg.vector_norm(each, dim=1)
    # An example whose gradient overflows adds nothing. An error would tell of it.
    usable = norms.isfinite()
    return flat([1 / norms[usable].clamp(min=clip) @ each[usable]])
