"""The warning of a module that is run without any client's batch normalisation."""

import warnings
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from vfl._base.errors import DataWarning
from vfl._horizontal.neural.recipe import batch_norm_layers


class _Unready:
    """A hook. It falls silent once the statistics are others, as after `load_state_dict`."""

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


def mark_if_unready(module: torch.nn.Module, batch_norm: str) -> None:
    if batch_norm == "local":
        module.register_forward_pre_hook(_Unready(batch_norm_layers(module)))


def unmarked(module: torch.nn.Module) -> torch.nn.Module:
    """It changes `module`. A hook's handle would not reach a copy."""
    for part in module.modules():
        hooks = part._forward_pre_hooks
        for key in [key for key, hook in hooks.items() if isinstance(hook, _Unready)]:
            del hooks[key]
    return module
