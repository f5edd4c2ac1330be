"""Examples that have several modalities, each of its own length or missing."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from vfl._base.errors import InputError
from vfl._horizontal.neural.config import LENGTH


def check_modalities(argument: str, by_name: object) -> list[str]:
    if not (isinstance(by_name, Mapping) and by_name):
        raise InputError(f"{argument} must be a dict with an entry for each modality.")
    for name in by_name:
        if not isinstance(name, str) or name.endswith(LENGTH) or name == "self":
            raise InputError(
                f"{name!r} cannot name a modality. Use text, other than 'self', that does not end "
                f"in {LENGTH!r}."
            )
    return list(by_name)


def as_floats(what: str, values: Any) -> Tensor:
    """A copy in single precision."""
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"{what} has rows of several lengths.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must hold real numbers.")
    with np.errstate(over="ignore"):
        array = array.astype(np.float32, order="C")
    if not np.isfinite(array).all():
        raise InputError(f"{what} has a value that is NaN or infinite.")
    return torch.from_numpy(array)


def each_of(what: str, items: Any) -> Iterable[Any]:
    if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"{what} must be a list with an entry for each example.")
    return items.to_numpy() if hasattr(items, "to_numpy") else items


class MultimodalDataset(Dataset[tuple[dict[str, Tensor], Tensor]]):
    """An in-memory dataset for `MultimodalClassifier`.

    An example is `({NAME: steps, NAME_length: count, ...}, label)`, padded with zeros to the
    modality's longest example. A modality that no example has is left out.

    Parameters
    ----------
    modalities
        For each name, one entry per example: an array of (time, features), a vector, which counts
        as one step, or None where the modality is missing.
    labels
        Classes counted from 0, or a row of 0s and 1s for each example.
    """

    def __init__(self, modalities: Mapping[str, Iterable[Any]], labels: Any) -> None:
        self.labels = _labels(labels)
        self._steps: dict[str, list[Tensor]] = {}
        self._lengths: dict[str, Tensor] = {}
        self._longest: dict[str, int] = {}
        for name in check_modalities("modalities", modalities):
            steps = _steps(name, modalities[name], len(self.labels))
            if longest := max(map(len, steps)):
                self._steps[name], self._longest[name] = steps, longest
                self._lengths[name] = torch.tensor([len(part) for part in steps])
        if not self._steps:
            raise InputError("No example has any modality.")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, at: int) -> tuple[dict[str, Tensor], Tensor]:
        inputs = {}
        for name, all_steps in self._steps.items():
            steps = all_steps[at]
            if short := self._longest[name] - steps.shape[0]:
                steps = torch.nn.functional.pad(steps, (0, 0, 0, short))
            inputs[name], inputs[name + LENGTH] = steps, self._lengths[name][at]
        return inputs, self.labels[at]


def _labels(labels: Any) -> Tensor:
    values = as_floats("labels", labels)
    if values.numel() and values.ndim == 1 and (values == values.abs().round()).all():
        return values.long()
    if values.numel() and values.ndim == 2 and ((values == 0) | (values == 1)).all():
        return values
    raise InputError("labels must be classes from 0, or a row of 0s and 1s for each example.")


def _steps(name: str, entries: Any, count: int) -> list[Tensor]:
    entries, present = list(each_of(repr(name), entries)), {}
    if len(entries) != count:
        raise InputError(f"{name!r} has {len(entries):,} examples, and there are {count:,} labels.")
    for at, entry in enumerate(entries):
        if entry is not None:
            steps = as_floats(what := f"Example {at} of {name!r}", entry)
            if steps.ndim not in (1, 2):
                raise InputError(f"{what} needs (time, features), not {tuple(steps.shape)}.")
            if steps.numel():
                present[at] = steps.view(-1, steps.shape[-1])
    sizes = sorted({steps.shape[1] for steps in present.values()}) or [0]
    if len(sizes) > 1:
        raise InputError(
            f"The steps of {name!r} have from {sizes[0]} to {sizes[-1]} features. Give each "
            "example as (time, features)."
        )
    missing = torch.zeros(0, sizes[0])
    return [present.get(at, missing) for at in range(count)]
