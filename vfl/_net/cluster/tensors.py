"""Sends objects with torch tensors to a party's own cluster."""

import io
from dataclasses import dataclass
from typing import Any

import cloudpickle
import torch


@dataclass(frozen=True, repr=False)
class WithTensors:
    """Arrives as `value`. Plain pickling would copy a whole tensor for each slice of it."""

    value: object

    def __reduce__(self) -> tuple[Any, ...]:
        torch.save(self.value, saved := io.BytesIO(), pickle_module=cloudpickle)
        return _load, (saved.getvalue(),)


def _load(saved: bytes) -> Any:
    return torch.load(io.BytesIO(saved), weights_only=False)
