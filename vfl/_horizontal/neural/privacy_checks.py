"""Refuses the modules and losses that differential privacy rules out.

The layer checks are part of the guarantee. The separability checks are not: they find a module or
loss that means something else for one example at a time, from which DP-SGD would learn nothing.
The coordinator learns of a refusal outside any budget, so each is decided on synthetic values.
Only their shapes and types come from an example.
"""

import contextlib
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.utils.data import default_collate

from vfl._base.errors import InputError
from vfl._horizontal.neural.config import LENGTH
from vfl._horizontal.neural.loss_probes import OnCpu
from vfl._horizontal.neural.losses import fresh, measure
from vfl._horizontal.neural.per_example import unchanged, without_padding
from vfl._horizontal.neural.trainer import Trainer, for_each_tensor, privacy_refusal
from vfl._horizontal.neural.weights import BatchNorm
from vfl._horizontal.privacy import Budget

_MORE_STEPS, _FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 16, 3, 13, 1 << 22


def prepare_for_budget(trainer: Trainer, dataset: Any, budget: Budget | None) -> None:
    if budget:
        _check_layers(trainer.module, budget, trainer.weights.batch_norm)
    if budget and budget.level == "record":
        trainer.require_stateless()
        if trainer.takes_any_module:
            _check_module_is_separable(trainer, dataset)
            trainer.needs_pairs |= _needs_pairs(trainer, dataset)
        if trainer.has_own_loss:
            _check_loss_is_separable(trainer, dataset)


def _check_layers(module: torch.nn.Module, budget: Budget, batch_norm: BatchNorm) -> None:
    by_record = budget.level == "record"
    for name, layer in module.named_modules():
        is_batch_norm = isinstance(layer, _BatchNorm)
        if by_record and getattr(layer, "max_norm", None) is not None:
            reason = "max_norm rescales the rows that a record touches, with no noise. Remove it"
        elif by_record and is_batch_norm:
            reason = (
                "it mixes the records of a batch, so clipping each one's gradient bounds nothing. "
                "Use GroupNorm or LayerNorm"
            )
        elif is_batch_norm and batch_norm == "local":
            continue  # It only shapes the update, which is clipped whatever its cause.
        elif isinstance(layer, _NormBase) and layer.track_running_stats:
            reason = (
                "it keeps running statistics of the data, which noise would ruin. Use GroupNorm or "
                "LayerNorm" + ", or batch_norm='local'" * is_batch_norm
            )
        else:
            continue
        raise privacy_refusal(f"Layer {name!r} ({type(layer).__name__})", reason, budget.level)


def _check_module_is_separable(trainer: Trainer, dataset: Any) -> None:
    one, other = (_synthetic_like(dataset[0], seed) for seed in (0, 1))
    with unchanged(trainer.module):
        outputs = [_first_output(trainer, [one, each], training=True) for each in (one, other)]
    if not all(each is None or isinstance(each, torch.Tensor) for each in outputs):
        raise InputError("Under record-level privacy, the module must return one tensor.")
    if _differ(outputs):
        raise InputError(
            "The module is refused under record-level privacy: an example's output depends on the "
            "rest of its batch, and each example's gradient must come from that example alone."
        )
    if _reads_padding(trainer, one):
        raise InputError(
            "The module is refused under record-level privacy: an example's output depends on its "
            "padding, which the longest record sets. Each encoder must ignore the steps beyond an "
            "example's length."
        )


def _needs_pairs(trainer: Trainer, dataset: Any) -> bool:
    """Whether a batch of one may fail or mean something else, as it can after a `squeeze()`."""
    example = _synthetic_like(dataset[0], 0)
    alone, paired = (_first_output(trainer, [example] * count) for count in (1, 2))
    return alone is None or _differ([alone, paired])


def _synthetic_like(example: Any, seed: int) -> Any:
    """Its integers are all `1 - seed`, which is a valid token in nearly any vocabulary."""
    generator = torch.Generator().manual_seed(seed)

    def made(batch: torch.Tensor) -> torch.Tensor:
        if batch.is_floating_point() or batch.is_complex():
            return torch.rand(batch.shape[1:], generator=generator).to(batch.dtype)
        return torch.full(batch.shape[1:], 1 - seed, dtype=batch.dtype)

    inputs, *rest = for_each_tensor(made, default_collate([example]))
    if isinstance(inputs, Mapping):
        for name, steps in inputs.items():
            if name + LENGTH in inputs and steps.ndim == 2:
                inputs[name + LENGTH].fill_(length := (len(steps) + 1) // 2)
                steps[length:] = 0
    return inputs, *rest


def _first_output(trainer: Trainer, examples: list[Any], *, training: bool = False) -> Any:
    """None if the module does not take them. Training reports any real fault."""
    with trainer.training(trainer.weights.read(), seed=0), torch.no_grad():
        copy = trainer.disposable()
        copy.module.train(training)
        with contextlib.suppress(Exception):
            [(outputs, _)] = copy.outputs(examples, [[*range(len(examples))]])
            if not isinstance(outputs, torch.Tensor):
                return outputs if training else None
            return outputs[0] if outputs.shape[:1] == (len(examples),) else outputs
    return None


def _reads_padding(trainer: Trainer, example: Any) -> bool:
    if (shorter := without_padding(example)) is example:
        return False
    inputs: Mapping[str, Any] = shorter[0]
    padded = {
        name: torch.nn.functional.pad(steps, (0, 0, 0, _MORE_STEPS))
        for name, steps in inputs.items()
        if steps is not example[0][name]
    }
    forms = example, shorter, ({**inputs, **padded}, *shorter[1:])
    return _differ([_first_output(trainer, [each] * 2) for each in forms])


def _differ(outputs: list[Any]) -> bool:
    return not all(
        one.shape == other.shape and one.allclose(other, rtol=1e-3, atol=1e-5, equal_nan=True)
        for one, other in itertools.pairwise(each for each in outputs if each is not None)
    )


def _check_loss_is_separable(trainer: Trainer, dataset: Any) -> None:
    with trainer.training(trainer.weights.read(), seed=0), torch.no_grad():
        [pair] = trainer.disposable().outputs(dataset, [[0, 0]])
    if any(_couples(trainer, *batch) for batch in _synthetic_batches(*pair)):
        raise InputError(
            "The loss is refused under record-level privacy: it couples the examples of a batch, "
            "as a Cox, ranking or contrastive loss does, and each example's gradient must come "
            "from that example alone. Use a mean of each example's own loss. Class weights belong "
            "in the weight= of torch's cross-entropy, or the pos_weight= of its binary one.",
            for_peers="Its loss couples the examples of a batch, which privacy rules out.",
        )


def _synthetic_batches(outputs: torch.Tensor, targets: torch.Tensor) -> Iterator[tuple[Any, Any]]:
    """Batches with those shapes and types, one for each kind of target that fits."""
    rows = min(max(_FEWEST_ROWS, _MOST_VALUES // outputs[0].numel()), _MOST_ROWS)
    generator = torch.Generator().manual_seed(0)
    # These pass for logits and for probabilities.
    scores = 0.05 + 0.9 * torch.rand(rows, *outputs.shape[1:], generator=generator)
    # From 0 to 1, and so evenly that few classes are missed.
    spread = (torch.arange(rows * targets[0].numel()).double() * math.sqrt(3) + 0.6) % 1
    kinds = [spread > 0.6]
    if targets.is_floating_point():
        kinds += [spread, 1 + 9 * spread]
    else:
        kinds += [spread * n for n in {*outputs.shape[1:2], *outputs.shape[1:][-1:]} if n > 2]
    for kind in kinds:
        yield scores.to(outputs.dtype), kind.reshape(rows, *targets.shape[1:]).to(targets.dtype)


def _couples(trainer: Trainer, outputs: torch.Tensor, targets: torch.Tensor) -> bool:
    """A batch's gradient must be its examples' own, each times a weight that is known."""
    try:
        with trainer.seeded(0), warnings.catch_warnings(action="ignore"):
            together, _ = _gradient(trainer, outputs, targets)
            pairs = zip(outputs[:, None], targets[:, None], strict=True)
            alone, weights = zip(*(_gradient(trainer, *pair) for pair in pairs), strict=True)
    except Exception:  # The loss may refuse such targets with any error.
        return False
    tolerance = max(1e-3, torch.finfo(outputs.dtype).eps ** 0.5)
    for each in weights, [1] * len(alone):
        expected = torch.cat([weight * part for weight, part in zip(each, alone, strict=True)])
        # Up to a factor, since a sum over the batch serves as well as a mean.
        factor = (expected @ together / (expected @ expected)).nan_to_num(0)
        if (together - factor * expected).norm() <= tolerance * together.norm() + 1e-6:
            return False
    return True


def _gradient(trainer: Trainer, outputs: Any, targets: Any) -> tuple[torch.Tensor, float]:
    """The loss's gradient with respect to the outputs, and the batch's weight."""
    outputs = outputs.clone().requires_grad_()
    with OnCpu():
        measured = measure(fresh(trainer.loss), outputs.clone(), targets)
        weight = measured.weight(1)
    gradient = torch.zeros_like(outputs)
    if measured.value.requires_grad:
        [gradient] = torch.autograd.grad(measured.value, outputs, materialize_grads=True)
    return gradient.double().flatten().nan_to_num(0, 0, 0), weight
