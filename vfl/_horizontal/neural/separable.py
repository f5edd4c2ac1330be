"""Refuses a module or a loss that would mean something else with one example at a time.

Record-level privacy does not rest on these checks, which try a few examples. They keep a job from
ending well with a model that learned nothing. Nothing that they compute leaves the client.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from vfl._errors import InputError
from vfl._horizontal.neural.losses import IGNORED, measure
from vfl._horizontal.neural.per_example import unchanged, without_padding
from vfl._horizontal.neural.workbench import Workbench

_MORE_STEPS, _SEARCHED, _TRIED = 16, 512, 8


def check_module_is_separable(bench: Workbench, dataset: Any) -> None:
    weights, firsts = bench.weights.read(), []
    for other in (0, len(dataset) - 1):
        with bench.training(weights, seed=0), torch.no_grad(), unchanged(bench.module):
            [(outputs, _)] = bench.outputs(dataset, [[0, other]])
        if not isinstance(outputs, torch.Tensor):
            raise InputError("Under record-level privacy, the module must return one tensor.")
        firsts.append(outputs[0])
    if not _alike(*firsts):
        raise InputError(
            "The module is refused under record-level privacy: an example's output depends on the "
            "rest of its batch, and each example's gradient must come from that example alone."
        )
    if _reads_padding(bench, dataset[0]):
        raise InputError(
            "The module is refused under record-level privacy: an example's output depends on its "
            "padding, which the longest record sets. Each encoder must ignore the steps beyond an "
            "example's length."
        )


def _reads_padding(bench: Workbench, example: Any) -> bool:
    if (shorter := without_padding(example)) is example:
        return False
    inputs: Mapping[str, Any] = shorter[0]
    padded = {
        name: torch.nn.functional.pad(torch.as_tensor(steps), (0, 0, 0, _MORE_STEPS))
        for name, steps in inputs.items()
        if steps is not example[0][name]
    }
    outputs = []
    for each in example, shorter, ({**inputs, **padded}, *shorter[1:]):
        with bench.training(bench.weights.read(), seed=0), torch.no_grad():
            bench.module.eval()
            # A module may take only one number of steps.
            with contextlib.suppress(RuntimeError):
                outputs.append(next(bench.outputs([each], [[0]]))[0])
    return not all(_alike(outputs[0], other) for other in outputs[1:])


def _alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and one.allclose(other, rtol=1e-3, atol=1e-5, equal_nan=True)


def check_loss_is_separable(bench: Workbench, dataset: Any) -> None:
    """A batch's gradient must be its examples' own, each times a weight that is known."""
    with bench.training(bench.weights.read(), seed=0), torch.no_grad():
        [(outputs, targets)] = bench.outputs(dataset, [_varied_rows(dataset)])
    # An outlier would hide the other examples.
    usable = ~(outputs.isnan() | outputs.isposinf()).reshape(len(outputs), -1).any(1)
    usable &= targets.isfinite().reshape(len(targets), -1).all(1)
    if not usable.any():
        return
    outputs, targets = outputs[usable], targets[usable]
    with bench.seeded(0):
        together, _ = _gradient(bench, outputs, targets)
        pairs = zip(outputs.split(1), targets.split(1), strict=True)
        alone, weights = zip(*(_gradient(bench, *pair) for pair in pairs), strict=True)
    labelled = (targets.double() != IGNORED).reshape(len(targets), -1).sum(1).tolist()
    tolerance = max(1e-3, torch.finfo(outputs.dtype).eps ** 0.5)
    for each in weights, labelled:
        expected = torch.cat([weight * part for weight, part in zip(each, alone, strict=True)])
        # Up to a factor, since a sum over the batch serves as well as a mean.
        factor = (expected @ together / (expected @ expected)).nan_to_num(0)
        if (together - factor * expected).norm() <= tolerance * together.norm() + 1e-6:
            return
    raise InputError(
        "The loss is refused under record-level privacy: it couples the examples of a batch, as a "
        "Cox, ranking or contrastive loss does, and each example's gradient must come from that "
        "example alone. Use a mean of each example's own loss. Class weights belong in the "
        "weight= of torch's cross-entropy, or the pos_weight= of its binary one.",
        for_peers="Its loss couples the examples of a batch, which privacy rules out.",
    )


def _varied_rows(dataset: Any) -> list[int]:
    """Some with different targets, as a rare class has, and some that may have the same."""
    spread = np.linspace(0, len(dataset) - 1, min(len(dataset), _SEARCHED)).astype(int).tolist()
    by_target: dict[str, int] = {}
    for row in spread:
        by_target.setdefault(str(torch.as_tensor(dataset[row][-1]).flatten()[:64].tolist()), row)
        if len(by_target) == _TRIED:
            break
    rows = sorted({*by_target.values(), *spread[:: max(1, len(spread) // _TRIED)]})
    return rows if len(rows) > 1 else rows * 2


def _gradient(bench: Workbench, outputs: Any, targets: Any) -> tuple[torch.Tensor, float]:
    """Of the loss with respect to the outputs, and what the batch weighs."""
    outputs = outputs.clone().requires_grad_()
    measured = measure(bench.loss, outputs.clone(), targets)
    gradient = torch.zeros_like(outputs)
    if measured.value.requires_grad:
        [gradient] = torch.autograd.grad(measured.value, outputs, materialize_grads=True)
    return gradient.double().flatten().nan_to_num(0, 0, 0), measured.weight(1)
