"""Runs a user's loss, and finds the class weights and ignored labels that it uses.

A loss may be any function, so this records its calls of torch's classification losses. That sees
`CrossEntropyLoss(weight)` and a lambda around `cross_entropy` alike.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vfl._base.errors import InputError

Loss = Callable[[Any, Any], torch.Tensor]
IGNORED = -100
"""The label that a loss ignores, by default in torch and everywhere in `transformers`."""
_BY_CLASS = functional.cross_entropy, functional.nll_loss
_THRESHOLDS: dict[Any, float] = {
    functional.binary_cross_entropy_with_logits: 0.0,
    functional.binary_cross_entropy: 0.5,
}


@dataclass(frozen=True, repr=False)
class Call:
    """One call of a classification loss of torch."""

    function: Any
    scores: torch.Tensor
    targets: torch.Tensor
    options: dict[str, Any]

    @property
    def by_class(self) -> bool:
        return self.function in _BY_CLASS and not self.targets.is_floating_point()

    @property
    def divides_by_weights(self) -> bool:
        return self.by_class and self.options["reduction"] == "mean"

    @property
    def class_weights(self) -> torch.Tensor | None:
        if self.function in _BY_CLASS:
            return self.options["weight"]  # type: ignore[no-any-return]
        positive = self.options.get("pos_weight")
        if positive is None or positive.numel() > 1:
            return None
        return torch.cat([positive.new_ones(1), positive.reshape(1)])

    @property
    def counted(self) -> torch.Tensor:
        if self.by_class:
            return self.targets.long().ne(self.options["ignore_index"])
        each = self._probabilities[..., 0] if self.function in _BY_CLASS else self.targets
        return torch.ones_like(each, dtype=torch.bool)

    @property
    def _probabilities(self) -> torch.Tensor:
        """Soft targets, with the classes last."""
        return self.targets.movedim(min(1, self.targets.ndim - 1), -1)

    def weights(self) -> torch.Tensor:
        """Each target's class weight, or 0 if it is ignored."""
        table, counted = self.class_weights, self.counted
        if table is None:
            return counted.float()
        if self.by_class:
            return table[self.targets.long() * counted] * counted
        if self.function in _BY_CLASS:
            return (self._probabilities * table).sum(-1)
        return 1 + (table[1] - 1) * self.targets


class LossRecorder(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _BY_CLASS or func in _THRESHOLDS:
            # Torch passes on their first two arguments by position, and the rest by name.
            self.calls.append(Call(func, args[0], args[1], kwargs))
        return func(*args, **kwargs or {})


class ExampleLoss(NamedTuple):
    """How one example enters a sum of clipped gradients."""

    loss: torch.Tensor
    """The loss without its class weight, which clipping would cancel."""
    weight: torch.Tensor
    """That weight over the largest, from 0 to 1. It multiplies the clipped gradient."""
    divisor: torch.Tensor
    """Its part of what the sum must be divided by to give the gradient of a batch's loss."""


@dataclass(frozen=True, repr=False)
class BatchLoss:
    value: torch.Tensor
    call: Call | None = None
    """The loss's first call of a classification loss."""

    def weight(self, default: int) -> float:
        """The batch's weight in a mean over batches, which is 0 if all labels are ignored."""
        if self.call and self.call.divides_by_weights:
            return float(self.call.weights().sum())
        return default

    def per_example(self) -> ExampleLoss:
        """For a batch of one example. It has no branch on values, so `vmap` can run it."""
        call, loss = self.call, self.value.reshape(())
        table, one = call.class_weights if call else None, torch.ones_like(loss).detach()
        if not call or table is None:
            return ExampleLoss(loss, one, one)
        greatest = table.max().detach()
        weight = (call.weights().sum() / call.counted.sum().clamp(min=1)).detach()
        relative = (weight / greatest).nan_to_num(0).clamp(0, 1)
        if call.divides_by_weights:
            return ExampleLoss(loss, relative, relative)
        if call.counted.numel() > 1:
            return ExampleLoss(loss, one, one)  # They weigh its targets against each other.
        return ExampleLoss(loss / weight.where(weight > 0, 1), relative, one / greatest)

    def hits(self, outputs: Any, targets: torch.Tensor) -> tuple[int, int] | None:
        """How many predictions are right, and of how many. None if they are not classes."""
        call = self.call
        if call and call.function in _THRESHOLDS:
            truth = call.targets
            if truth.numel() != len(targets) or not ((truth == 0) | (truth == 1)).all():
                return None
            return int(((call.scores > _THRESHOLDS[call.function]) == truth).sum()), len(targets)
        if getattr(outputs, "shape", ())[:-1] != targets.shape or outputs.shape[-1] < 2:
            return None
        if call and call.by_class and call.targets.numel() == targets.numel():
            # The loss may have recoded them.
            targets, counted = (x.reshape(targets.shape) for x in (call.targets, call.counted))
        elif targets.is_floating_point():
            return None
        else:
            counted = targets.long() != IGNORED
        truth = targets[counted].long()
        if ((truth < 0) | (truth >= outputs.shape[-1])).any():
            return None
        return int((outputs.argmax(-1)[counted] == truth).sum()), len(truth)


def measure(loss: Loss, outputs: Any, targets: torch.Tensor) -> BatchLoss:
    with LossRecorder() as recorder:
        value = loss(outputs, targets)
    return BatchLoss(value, next(iter(recorder.calls), None))


class Mean:
    """A running weighted mean of batches' losses."""

    def __init__(self) -> None:
        self._total, self.weight = 0.0, 0.0

    def add(self, loss: float, weight: float) -> None:
        if weight:
            self._total, self.weight = self._total + loss * weight, self.weight + weight

    def __float__(self) -> float:
        return self._total / self.weight if self.weight else float("nan")


def fresh(loss: Loss) -> Loss:
    """A loss that is a module may keep something from call to call, such as a running mean."""
    return copy.deepcopy(loss) if isinstance(loss, torch.nn.Module) else loss


def is_cross_entropy(loss: Loss) -> bool:
    return loss is functional.cross_entropy or type(loss) is torch.nn.CrossEntropyLoss


def check_cross_entropy(outputs: Any, targets: torch.Tensor) -> None:
    """Refuse outputs and targets for which torch would compute a meaningless cross-entropy.

    `targets` may be those of other examples than `outputs`.
    """
    if not isinstance(outputs, torch.Tensor):
        return
    if outputs.ndim < 2 or outputs.shape[1] < 2:
        fault = "the module gives one output for each example, and it needs one for each class"
    elif targets.is_floating_point() and not (
        targets.shape[1:2] == outputs.shape[1:2]
        and (targets >= 0).all()
        and ((targets.sum(1) - 1).abs() < 0.02).all()
    ):
        fault = "the targets are neither classes, as integers, nor rows of probabilities"
    else:
        return
    raise InputError(
        f"The loss is cross-entropy, which is the default, but {fault}. Pass a loss that fits, "
        "such as torch.nn.MSELoss() for regression or torch.nn.BCEWithLogitsLoss() for labels of "
        "0 and 1.",
        for_peers="Its loss does not fit its module or its targets.",
    )
