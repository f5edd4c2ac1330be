"""DP-SGD's sums of clipped per-example gradients.

Each gradient comes from copies of the module and the loss that are given one example and are then
thrown away. So no example can change another's gradient, unless the user's code keeps state outside
those objects. `vmap` runs many such calls at once, and what it cannot run goes one at a time.
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import default_collate

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._horizontal.neural.config import LENGTH
from vfl._horizontal.neural.losses import measure
from vfl._horizontal.neural.trainer import Trainer, for_each_tensor
from vfl._horizontal.neural.weights import flat

_VALUES_AT_ONCE = 1 << 24
"""Per-example gradients take a copy of the parameters for each example."""
_Gradients = tuple[Sequence[torch.Tensor], torch.Tensor]
"""Each parameter's gradients, with the examples as the first dimension, and their weights."""


def clipped_sum(trainer: Trainer, dataset: Any, rows: NDArray[np.intp], clip: float) -> Matrix:
    """The sum divided by `clip`, so that each example adds an L2 norm of at most 1."""
    totals = [torch.zeros(p.numel(), dtype=torch.float64) for p in trainer.weights.parameters]
    with unchanged(trainer.module):
        for gradients, weights in _gradients(trainer, dataset, rows.tolist()):
            parts = [part.cpu().double().reshape(len(weights), -1) for part in gradients]
            norms = torch.stack([part.norm(dim=1) for part in parts]).norm(dim=0)
            factors = weights.cpu().double() / norms.clamp(min=clip)
            # An example whose gradient overflows adds nothing. An error would reveal it.
            usable = norms.isfinite()
            if not usable.all():
                factors, parts = factors[usable], [part[usable] for part in parts]
            for total, part in zip(totals, parts, strict=True):
                total.addmv_(part.T, factors)
    return flat(totals)


def total_divisor(trainer: Trainer, dataset: Any) -> float:
    """What the sum over all examples would be divided by. Each adds from 0 to 1."""
    with torch.no_grad(), unchanged(trainer.module):
        return float(np.nan_to_num([*trainer.divisors(dataset)]).clip(0, 1).sum())


@contextlib.contextmanager
def unchanged(module: torch.nn.Module) -> Iterator[None]:
    """The copies share the module's tensors, so none may write to them."""
    before = [tensor.detach().clone() for tensor in (*module.parameters(), *module.buffers())]
    yield
    if not all(map(torch.equal, before, (*module.parameters(), *module.buffers()))):
        raise InputError(
            "The module is refused under record-level privacy: a layer changes its own state in "
            "training, so a record would change the module without noise."
        )


def without_padding(example: Any) -> Any:
    """A `MultimodalDataset` pads to its longest example, which must not reach the others."""
    inputs, *rest = example
    if not isinstance(inputs, Mapping):
        return example
    shorter = {
        name: steps[: max(1, int(length))]
        for name, steps in inputs.items()
        if np.ndim(steps) == 2 and np.ndim(length := inputs.get(name + LENGTH, [])) == 0
    }
    return ({**inputs, **shorter}, *rest) if shorter else example


def _gradients(trainer: Trainer, dataset: Any, rows: list[int]) -> Iterator[_Gradients]:
    at_once = max(1, _VALUES_AT_ONCE // trainer.weights.trainable)
    together = trainer.takes_any_module
    for start in range(0, len(rows), at_once):
        examples = [dataset[row] for row in rows[start : start + at_once]]
        if together and len(examples) > 1:
            try:
                found = _vectorised(trainer, examples)
            except Exception:  # An error that is not vmap's own is raised again below.
                together = False
            else:
                yield found
                continue
        for example in examples:
            yield _alone(trainer, example)


def _vectorised(trainer: Trainer, examples: list[Any]) -> _Gradients:
    def loss(parameters: list[torch.Tensor], batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        alone = trainer.disposable(parameters)
        return measure(alone.loss, *alone.call_alone(batch)).per_example()[:2]

    batch = default_collate([without_padding(each) for each in examples])
    batches = for_each_tensor(lambda part: part[:, None], batch)
    each = torch.func.vmap(torch.func.grad(loss, has_aux=True), (None, 0), randomness="different")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        return each([p.detach() for p in trainer.weights.parameters], batches)  # type: ignore[no-any-return]


def _alone(trainer: Trainer, example: Any) -> _Gradients:
    parameters, shorter = trainer.weights.parameters, without_padding(example)
    try:
        loss, weight, _ = trainer.loss_alone(shorter).per_example()
    except RuntimeError:
        if shorter is example:
            raise
        loss, weight, _ = trainer.loss_alone(example).per_example()  # The module needs more steps.
    gradients = (
        torch.autograd.grad(loss, parameters, materialize_grads=True)
        if loss.requires_grad
        else [torch.zeros_like(parameter) for parameter in parameters]
    )
    return [gradient.to_dense() for gradient in gradients], weight.reshape(1)
