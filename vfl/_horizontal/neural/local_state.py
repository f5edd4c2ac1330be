"""The state that stays with a client: FedBN's layers, counters, control variates and heads."""

import warnings
from typing import Any, Literal

import msgspec
import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from vfl._base.errors import DataWarning
from vfl._base.storage import Array
from vfl._horizontal.codec import Payload, unpack
from vfl._horizontal.neural.weights import Weights, batch_norm_layers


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
"""By name, the tensors that differ from their initial values."""


def put(module: torch.nn.Module, changes: Changes) -> None:
    for name, saved in changes.items():
        layer, _, attribute = name.rpartition(".")
        tensor = getattr(module.get_submodule(layer), attribute)
        tensor.data = saved.tensor().to(tensor)


class LocalState:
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


class Carried(msgspec.Struct, forbid_unknown_fields=True):
    """A client's state after one round."""

    control: Array | None = None
    """SCAFFOLD's local control variate."""
    own: Changes = {}
    head: Array | None = None
    """FedAU's auxiliary head."""


class Memory(Payload, tag="vfl/client-memory/1"):
    """What a client's checkpoint stores of its state."""

    by_round: dict[int, Carried]
    """The client's last two rounds. The later may not have reached the coordinator."""
    has_asked: bool = False
    """Whether it has asked to be forgotten. It then joins every later unlearning too."""

    @staticmethod
    def of(data: bytes) -> "Memory":
        found: Memory | _Controls = unpack(data, Memory | _Controls) if data else Memory({})
        if isinstance(found, Memory):
            return found
        return Memory({round: Carried(control) for round, control in found.by_round.items()})

    def before(self, round: float) -> Carried:
        earlier = [stored for stored in self.by_round if stored < round]
        return self.by_round[max(earlier)] if earlier else Carried()


class _Controls(Payload):
    """`Memory` as the oldest checkpoints store it, tagged with this class's name."""

    by_round: dict[int, Array]


class _MissingStatisticsWarning:
    """A hook on FedBN's global module. It stops once the statistics change, as by loading."""

    def __init__(self, layers: list[_BatchNorm]) -> None:
        self._untrained: list[tuple[Any, torch.Tensor]] = [
            (layer, layer.running_var.cpu().clone())
            for layer in layers
            if layer.running_var is not None
        ]

    def __call__(self, module: torch.nn.Module, inputs: object) -> None:
        same = (layer.running_var.to(start).equal(start) for layer, start in self._untrained)
        if self._untrained and not module.training and all(same):
            warnings.warn(
                "This module has no client's batch normalisation, since batch_norm='local' leaves "
                "that with the clients, and its outputs may be no better than chance. Use "
                "client_module(name), or adapt_batch_norm(module_, inputs).",
                DataWarning,
                stacklevel=5,
            )


def add_statistics_warning(module: torch.nn.Module, batch_norm: str) -> None:
    if batch_norm == "local":
        module.register_forward_pre_hook(_MissingStatisticsWarning(batch_norm_layers(module)))


def without_statistics_warning(module: torch.nn.Module) -> torch.nn.Module:
    """Remove the hook in place. Its handle would not reach a copy of the module."""
    for part in module.modules():
        hooks = part._forward_pre_hooks
        for key, hook in list(hooks.items()):
            if isinstance(hook, _MissingStatisticsWarning):
                del hooks[key]
    return module
