"""The part of a module that each client has to itself, and never sends."""

from typing import Literal

import msgspec
import numpy as np
import torch

from vfl._horizontal.neural.weights import Weights


class Saved(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    dtype: Literal["<f8", "<i8"]
    shape: tuple[int, ...]
    data: bytes

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Saved":
        values, shape = tensor.detach().cpu(), tuple(tensor.shape)
        if tensor.is_floating_point():
            return cls("<f8", shape, values.double().numpy().astype("<f8").tobytes())
        return cls("<i8", shape, values.numpy().astype("<i8").tobytes())

    def tensor(self) -> torch.Tensor:
        return torch.tensor(np.frombuffer(self.data, self.dtype).reshape(self.shape))


Changes = dict[str, Saved]
"""By name, the tensors that no longer have their starting values."""


def put(module: torch.nn.Module, changes: Changes) -> None:
    for name, saved in changes.items():
        layer, _, attribute = name.rpartition(".")
        tensor = getattr(module.get_submodule(layer), attribute)
        tensor.data = saved.tensor().to(tensor)


class OwnState:
    """Whatever training can change and `weights` leaves out: local layers, counters and masks.

    Clients in one process take turns with one module, so each puts its own state in first.
    """

    def __init__(self, weights: Weights) -> None:
        module, shared = weights.module, set(weights.names)
        self._module, stored = module, module.state_dict().keys() - shared
        self._parameters = {
            n: p for n, p in module.named_parameters() if p.requires_grad and n not in shared
        }
        self.parameters = list(self._parameters.values())
        self._buffers = [n for n, b in module.named_buffers() if n in stored and not b.is_complex()]
        self._start = {name: tensor.detach().clone() for name, tensor in self._tensors().items()}

    def read(self) -> Changes:
        return {n: Saved.of(t) for n, t in self._tensors().items() if not t.equal(self._start[n])}

    def write(self, changes: Changes) -> None:
        for name, tensor in self._tensors().items():
            # Not `copy_`, since a layer may have resized its buffer.
            tensor.data = self._start[name].clone()
        put(self._module, changes)

    def _tensors(self) -> dict[str, torch.Tensor]:
        return self._parameters | {name: self._module.get_buffer(name) for name in self._buffers}
