"""Examples of several lengths as tensors, with as little padding as is worth saving."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from vfl._horizontal.language.examples import Example
from vfl._horizontal.neural.losses import IGNORED


def by_length(lengths: Sequence[int], cost_of_a_pass: int) -> list[list[int]]:
    """Places in `lengths`, in groups. A cut must save more tokens than another pass costs."""
    sizes = np.asarray(lengths)

    def split(order: NDArray[np.intp]) -> list[list[int]]:
        saved = np.arange(1, len(order) + 1) * (sizes[order[-1]] - sizes[order])
        if saved.max() <= cost_of_a_pass:
            return [order.tolist()]
        cut = saved.argmax() + 1
        return split(order[:cut]) + split(order[cut:])

    return split(np.argsort(sizes, kind="stable")) if len(sizes) else []


def padded(examples: Sequence[Example], pad_id: int) -> Example:
    inputs = {
        name: _stack([each[name] for each, _ in examples], pad_id * name.endswith("input_ids"))
        for name in examples[0][0]
    }
    return inputs, _stack([targets for _, targets in examples], IGNORED)


def _stack(tensors: list[torch.Tensor], filler: int) -> torch.Tensor:
    shape = map(max, zip(*(tensor.shape for tensor in tensors), strict=True))
    batch = tensors[0].new_full((len(tensors), *shape), filler)
    for row, tensor in zip(batch, tensors, strict=True):
        row[tuple(map(slice, tensor.shape))] = tensor
    return batch
