"""LoRA and FFA-LoRA through `peft`, such that every party's frozen weights are the same."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from vfl._base.errors import InputError
from vfl._horizontal.language.task import Task


@torch.no_grad()
def with_adapters(
    model: Any, task: Task, rank: int, alpha: float, targets: str | list[str] | None, *, ffa: bool
) -> Any:
    """Add adapters to `model` in place. Only they and the head stay trainable."""
    import peft
    from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL_TARGETS
    from peft.utils import ModulesToSaveWrapper
    from transformers.pytorch_utils import Conv1D

    head = _head(model, task)
    targets = targets or USUAL_TARGETS.get(model.config.model_type, "all-linear")
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=alpha,
        target_modules=_linear_layers(model, head) if targets == "all-linear" else targets,
        modules_to_save=head or None,
        fan_in_fan_out=any(isinstance(layer, Conv1D) for layer in model.modules()),
    )
    try:
        adapted = peft.get_peft_model(model, config)
    except ValueError as error:
        raise InputError(f"peft cannot add adapters to these target_modules: {error}") from error

    for name, layer in model.named_modules():
        if len(getattr(layer, "lora_embedding_A", ())) or (
            layer is model.get_output_embeddings() and hasattr(layer, "lora_A")
        ):
            raise InputError(
                f"{name!r} cannot be in target_modules: embeddings are often tied to the output "
                "layer, and merging an adapter into one would change the other."
            )
        if isinstance(layer, ModulesToSaveWrapper):
            # peft trains a copy. This one is unused, and each party would have drawn its own.
            for parameter in layer.original_module.parameters():
                parameter.zero_()
    for name, parameter in model.named_parameters():
        if ffa and ".lora_A." in name:
            parameter.requires_grad_(False).copy_(_common_factor(name, parameter.shape))
    return adapted


def _head(model: Any, task: Task) -> list[str]:
    """The layers that a checkpoint may lack, so that they start at random and must be trained."""
    body, vocabulary = model.base_model, model.get_output_embeddings()
    if body is model:
        if task.kind in ("causal", "sequence"):
            return []
        raise InputError(
            f"{type(model).__name__} has no base_model, so its head cannot be told from the rest. "
            "Use tuning='full', and freeze what should stay."
        )

    def outside(parent: torch.nn.Module, prefix: str) -> Iterator[str]:
        for name, layer in parent.named_children():
            if layer is body:
                if list(getattr(getattr(body, "pooler", None), "parameters", list)()):
                    yield f"{prefix}{name}.pooler"
            elif any(each is vocabulary for each in layer.modules()):
                yield from outside(layer, f"{prefix}{name}.")
            elif list(layer.parameters()):
                yield prefix + name

    return list(outside(model, ""))


def _linear_layers(model: Any, head: list[str]) -> list[str]:
    """Outside the head, which peft's own "all-linear" does not always leave alone."""
    from transformers.pytorch_utils import Conv1D

    return [
        name
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D)
        and layer is not model.get_output_embeddings()
        and not any(f"{name}.".startswith(f"{part}.") for part in head)
    ]


def _common_factor(name: str, shape: torch.Size) -> torch.Tensor:
    """Uniform within 1 / √inputs, as peft draws A, but equal to the bit on every machine."""
    stream = hashlib.shake_256(f"vfl/1/ffa-lora/{name}".encode()).digest(2 * shape.numel())
    uniform = np.frombuffer(stream, "<i2") / 2**15
    return torch.tensor(uniform / math.sqrt(shape[1:].numel())).reshape(shape)
