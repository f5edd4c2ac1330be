"""A module's shared tensors as one vector."""

import hashlib
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.modules.batchnorm import _BatchNorm

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._horizontal.codec import Payload
from vfl_crypto.channel import require

BatchNorm = Literal["averaged", "pooled", "local"]


class Shape(Payload, omit_defaults=True):
    """What a party sends in the clear about its module. It must be equal at every party."""

    size: int
    layout: str
    """A digest of the shared tensors' names and shapes."""
    frozen: str
    """A digest of the parameters that are not trained, and so never sent."""
    batch_norm: BatchNorm = "averaged"
    """Left out at its default, so that earlier checkpoints keep their fingerprints."""
    settings: str = ""
    """A digest of whatever else gives the weights their meaning, such as a vocabulary."""


class Weights:
    """The trainable parameters, tied ones once, and then any floating-point buffers.

    Integer and boolean buffers, such as counters and masks, have no meaningful average. Local
    batch normalisation is left out too.
    """

    def __init__(
        self, module: torch.nn.Module, *, buffers: bool, batch_norm: BatchNorm = "averaged"
    ) -> None:
        self.module, self.batch_norm = module, batch_norm
        layers = batch_norm_layers(module) if batch_norm == "local" else []
        local = {t for each in layers for t in (*each.parameters(False), *each.buffers(False))}
        named = {n: p for n, p in module.named_parameters() if p.requires_grad and p not in local}
        if any(torch.nn.parameter.is_lazy(p) for p in module.parameters()):
            raise InputError("The module has lazy layers. Call it on one batch first.")
        if not named or any(not p.is_floating_point() for p in named.values()):
            raise InputError(
                "The module needs trainable parameters to share, all of them real numbers."
            )
        self.parameters = list(named.values())
        self.trainable = sum(p.numel() for p in self.parameters)
        stored = module.state_dict().keys() if buffers else ()
        self._buffers = [
            name
            for name, buffer in module.named_buffers()
            if name in stored and buffer.is_floating_point() and buffer not in local
        ]
        self.names = [*named, *self._buffers]
        self.size = sum(tensor.numel() for tensor in self._tensors())
        self.max_message_bytes = 16 * self.size + (1 << 16)
        """Room for the weights and a control variate, both in double precision."""

    def read(self) -> Matrix:
        return flat(self._tensors())

    def named(self) -> dict[str, torch.Tensor]:
        return dict(zip(self.names, self._tensors(), strict=True))

    def checked(self, received: Matrix) -> Matrix:
        require(received.shape == (self.size,), "weights that do not fit the module")
        return received

    def for_sending(self, values: Matrix) -> NDArray[Any]:
        double = any(tensor.dtype == torch.float64 for tensor in self._tensors())
        return values if double else values.astype(np.float32)

    @torch.no_grad()
    def write(self, values: Matrix) -> None:
        """Write in place, which keeps tied parameters tied."""
        tensors = self._tensors()
        for tensor, part in zip(tensors, shaped_like(values, tensors), strict=True):
            tensor.copy_(part)

    def shape(self) -> Shape:
        layout = [(n, tuple(t.shape)) for n, t in self.named().items()]
        frozen = hashlib.sha256()
        for parameter in self.module.parameters():
            if not parameter.requires_grad:
                frozen.update(flat([parameter]).tobytes())
        digest = hashlib.sha256(repr(layout).encode()).hexdigest()
        return Shape(self.size, digest, frozen.hexdigest(), self.batch_norm)

    def _tensors(self) -> list[torch.Tensor]:
        # By name each time, since a layer may replace its buffer instead of changing it.
        return [*self.parameters, *map(self.module.get_buffer, self._buffers)]


def flat(tensors: list[torch.Tensor]) -> Matrix:
    return torch.cat([tensor.detach().cpu().double().reshape(-1) for tensor in tensors]).numpy()


def shaped_like(values: Matrix, tensors: list[Any]) -> list[torch.Tensor]:
    sizes = [tensor.numel() for tensor in tensors]
    parts = torch.split(torch.tensor(values[: sum(sizes)]), sizes)
    return [
        part.view(t.shape).to(t.dtype).to(t.device) for part, t in zip(parts, tensors, strict=True)
    ]


def batch_norm_layers(module: torch.nn.Module) -> list[_BatchNorm]:
    return [layer for layer in module.modules() if isinstance(layer, _BatchNorm)]
