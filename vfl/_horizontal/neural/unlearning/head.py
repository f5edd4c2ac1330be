"""The auxiliary head: a requester's second last layer, trained on altered labels."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._horizontal.neural.losses import measure
from vfl._horizontal.neural.trainer import Adjust, Trainer, cut, on_input
from vfl._horizontal.neural.unlearning.request import Forgettable
from vfl._horizontal.neural.weights import flat, shaped_like

_BLEND = 0.5
"""With no examples to keep, the head forgets all unless it is blended with the shared layer."""
LARGEST_SHARE = 0.9
"""The heads' largest weight in a mix with the shared layer: the paper's alpha of 0.1."""
_LEFT_OVER = 0.01
_PROBE, _BATCH = 8, 32


@dataclass(frozen=True, repr=False)
class Head:
    layer: int
    """Its index in `linear_layers`."""
    label: int | None
    """The class that it always gives, or None if it gives wrong labels to some examples."""
    values: Matrix
    share: float
    """The weight that it asks for in the mix, unless it forgets a class."""


def linear_layers(module: torch.nn.Module) -> list[torch.nn.Linear]:
    return [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]


def tensors_of(layer: torch.nn.Linear) -> list[torch.Tensor]:
    return [tensor for tensor in (layer.weight, layer.bias) if tensor is not None]


@torch.no_grad()
def layer_inputs(trainer: Trainer, place: int, dataset: Any, rows: Any) -> list[tuple[Any, Any]]:
    """For each batch of those rows, what reaches that linear layer, and the targets."""
    seen: list[torch.Tensor] = []
    layer = linear_layers(trainer.module.eval())[place]
    with on_input(layer, seen.append):
        return [(seen.pop(), targets) for _, targets in trainer.outputs(dataset, cut(rows, _BATCH))]


def no_head(name: str) -> InputError:
    return InputError(
        f"{name} has no head to unlearn with. Its data must be a Forgettable from the start of "
        "training, and some round must have drawn it.",
        for_peers="It cannot do its part in unlearning.",
    )


class HeadTrainer:
    def __init__(self, name: str, trainer: Trainer, dataset: Any, request: Forgettable) -> None:
        self._layer, self.label = _last_layer(name, trainer, dataset), request._label
        self.place = linear_layers(trainer.module).index(self._layer)
        classes = self._layer.out_features
        if self.label is not None and self.label >= classes:
            raise InputError(f"{name}: label must be below {classes}, the module's classes.")
        # From a fixed seed, so that every round and every resumed run has the same wrong labels.
        wrong = np.random.default_rng(0).integers(1, classes, len(request._chosen))
        self._offsets = torch.tensor(wrong * request._chosen)
        self._trainer, self._dataset, self._keeps_none = trainer, dataset, request._chosen.all()
        self._features = torch.empty(0)
        self._parameters: list[torch.Tensor] = []

    @contextlib.contextmanager
    def training(self, earlier: Matrix | None) -> Iterator[list[torch.Tensor]]:
        """Continue training the `earlier` head, alongside the module's current weights."""
        tensors = tensors_of(self._layer)
        shared = flat(tensors)
        if earlier is None:
            # Subtracting a class's head that began as the shared one would undo the other classes.
            earlier = shared if self.label is None else 0 * shared
        start = earlier + _BLEND * self._keeps_none * (shared - earlier)
        self._parameters = [part.clone().requires_grad_() for part in shaped_like(start, tensors)]
        with on_input(self._layer, lambda inputs: setattr(self, "_features", inputs)):
            yield self._parameters
        self._features = torch.empty(0)

    def backward(
        self, dataset: Any, batches: list[list[int]], adjust: Adjust | None
    ) -> Iterator[tuple[float, float]]:
        """As `Trainer.backward`, with the head's loss too. That also shapes the features."""
        trainer, classes = self._trainer, self._layer.out_features
        for rows, (outputs, targets) in zip(
            batches, trainer.outputs(dataset, batches), strict=True
        ):
            if self.label is None:
                wanted = (targets + self._offsets[rows].to(targets.device)) % classes
            else:
                wanted = torch.full_like(targets, self.label, dtype=torch.long)
            logits = functional.linear(self._features, *self._parameters)
            loss = measure(trainer.loss, adjust(outputs, targets) if adjust else outputs, targets)
            (loss.value + functional.cross_entropy(logits, wanted)).backward()  # type: ignore[no-untyped-call]
            yield loss.value.item(), loss.weight(len(targets))

    def head(self, values: Matrix) -> Head:
        """Call this while the module has its final weights."""
        share = self._least_share(values) if self._keeps_none else LARGEST_SHARE
        return Head(self.place, self.label, values, share)

    @torch.no_grad()
    def _least_share(self, values: Matrix) -> float:
        """A head that saw no example to keep harms the others, so mix in no more than it takes."""
        layer, shares = self._layer, np.linspace(0, LARGEST_SHARE, 91)
        head, right = shaped_like(values, tensors_of(layer)), np.zeros(len(shares))
        rows = np.arange(len(self._dataset))
        for features, targets in layer_inputs(self._trainer, self.place, self._dataset, rows):
            shared, own = (functional.linear(features, *each) for each in (tensors_of(layer), head))
            right += [int((shared.lerp(own, s).argmax(1) == targets).sum()) for s in shares]
        enough = shares[right <= _LEFT_OVER * len(self._dataset)]
        return float(enough.min(initial=LARGEST_SHARE))


def _last_layer(name: str, trainer: Trainer, dataset: Any) -> torch.nn.Linear:
    """The linear layer that runs last, provided that the module's output is that layer's."""
    calls: list[tuple[torch.nn.Linear, torch.Tensor]] = []
    with (
        trainer.training(trainer.weights.read(), 0),
        torch.no_grad(),
        contextlib.ExitStack() as hooks,
    ):
        trainer.module.eval()
        for each in linear_layers(trainer.module):
            hooks.enter_context(each.register_forward_hook(lambda m, _, y: calls.append((m, y))))
        [(outputs, targets)] = trainer.outputs(dataset, [list(range(min(_PROBE, len(dataset))))])

    if not (calls and _ranks_alike(outputs, calls[-1][1])):
        fault = "its output must be a torch.nn.Linear's logits, or their softmax"
    elif targets.ndim != 1 or targets.is_floating_point():
        fault = "each example's target must be a class"
    elif not _is_its_own(layer := calls[-1][0], trainer) or [m for m, _ in calls].count(layer) > 1:
        fault = "its last layer must be trained, and share its weights with no other use"
    else:
        return layer
    raise InputError(
        f"{name}: this module cannot unlearn, since {fault}.",
        for_peers="Its module does not suit its data.",
    )


def _ranks_alike(outputs: Any, logits: torch.Tensor) -> bool:
    if getattr(outputs, "shape", None) != logits.shape or logits.ndim != 2 or logits.shape[1] < 2:
        return False
    return bool((outputs.gather(1, logits.argsort(1)).diff(dim=1) >= 0).all())


def _is_its_own(layer: torch.nn.Linear, trainer: Trainer) -> bool:
    uses = [p for _, p in trainer.module.named_parameters(remove_duplicate=False)]
    return all(t.requires_grad and sum(t is p for p in uses) == 1 for t in tensors_of(layer))
