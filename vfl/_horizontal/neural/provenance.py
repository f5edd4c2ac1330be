"""What a checkpoint records of the module and the examples, so that it resumes no other job."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm

from vfl._horizontal.checkpoints import Facts

_LEAST_REREAD, _MOST_REREAD = 64, 1000
_NO_SETTINGS = {"training", "name_or_path", "transformers_version"}


def module_facts(module: torch.nn.Module, shared: Collection[str]) -> Facts:
    """Its layers, their settings, and the buffers that resuming would not overwrite."""
    layers = dict(module.named_modules())
    kinds = [(name, type(layer).__name__) for name, layer in layers.items()]
    facts: Facts = {"layers": _digest(kinds)}
    seen = set()
    for name, layer in layers.items():
        prefix, config = f"{name}." if name else "", vars(layer).get("config")
        facts |= {prefix + key: value for key, value in plain_attributes(layer).items()}
        if id(config) not in seen:  # All layers of a Hugging Face model have the same one.
            seen.add(id(config))
            facts |= {f"{prefix}config.{k}": value for k, value in plain_attributes(config).items()}
    trained = {buffer for layer in layers.values() for buffer in _trained_buffers(layer)}
    for name, buffer in module.named_buffers():
        if name not in shared and buffer not in trained:
            facts[name] = summary(buffer)
    return facts


def _trained_buffers(layer: torch.nn.Module) -> list[torch.Tensor]:
    """Those that torch's layers change in training. Their starting values may be random."""
    if isinstance(layer, _NormBase | _SpectralNorm):
        return [*layer.buffers(recurse=False)]
    hooks = [hook for hook in layer._forward_pre_hooks.values() if isinstance(hook, SpectralNorm)]
    return [layer.get_buffer(hook.name + end) for hook in hooks for end in ("_u", "_v")]


def plain_attributes(owner: object) -> Facts:
    def text(value: Any) -> str | None:
        if isinstance(value, tuple | list):
            parts = [text(part) for part in value]
            return None if None in parts else str(parts)
        # Not None, which often stands for what a first call fills in.
        if isinstance(value, bool | int | float | str):
            return str(value)
        return getattr(value, "__name__", None) if callable(value) else None

    public = {k: v for k, v in getattr(owner, "__dict__", {}).items() if not k.startswith("_")}
    return {k: found for k, v in public.items() if k not in _NO_SETTINGS and (found := text(v))}


def summary(tensor: torch.Tensor) -> float:
    """A number rather than a digest, since its last digits may differ between machines."""
    values = tensor.detach().cpu().to_dense()
    values = torch.view_as_real(values) if values.is_complex() else values
    values = values.double().flatten().nan_to_num(0, 1, -1).asinh()
    return float(values @ torch.linspace(1, 2, len(values), dtype=torch.float64))


def example_facts(read: Callable[[int], Any], count: int) -> Facts:
    """Digests of the inputs and of the targets, unless they are augmented at random."""

    def digests(at: int) -> dict[str, str]:
        *inputs, targets = read(at)
        return {"inputs": _digest(inputs), "targets": _digest(targets)}

    first, whole = [], {"inputs": hashlib.sha256(), "targets": hashlib.sha256()}
    for at in range(count):
        found = digests(at)
        if at < _MOST_REREAD:
            first.append(found)
        for part, digest in whole.items():
            digest.update(found[part].encode())
    for turn in range(max(len(first), _LEAST_REREAD)):
        again, before = digests(turn % count), first[turn % count]
        whole = {part: digest for part, digest in whole.items() if again[part] == before[part]}
    return {"count": str(count), **{part: digest.hexdigest() for part, digest in whole.items()}}


def example_digests(read: Callable[[int], Any], count: int) -> list[bytes]:
    return [_digest(read(at)).encode() for at in range(count)]


def _digest(value: Any) -> str:
    digest = hashlib.sha256()

    def add(part: Any) -> None:
        if isinstance(part, Mapping):
            add(sorted(part.items(), key=lambda item: str(item[0])))
        elif isinstance(part, tuple | list):
            for each in part:
                add(each)
        elif isinstance(part, torch.Tensor):
            part = part.detach().cpu().to_dense()
            add((part.float() if part.dtype == torch.bfloat16 else part).numpy())
        elif (array := np.asarray(part)).dtype.kind != "O":
            digest.update(str(array.shape).encode() + array.tobytes())

    add(value)
    return digest.hexdigest()
