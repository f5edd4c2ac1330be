"""An encoder for each modality, their fusion, and a head."""

from collections.abc import Mapping
from typing import Literal, get_args

import torch
from torch import Tensor, nn

from vfl._base.arguments import choice, real, whole
from vfl._base.errors import InputError, listing
from vfl._horizontal.multimodal.dataset import check_modalities
from vfl._horizontal.multimodal.encoders import MAX_WIDTH, before_relu, within
from vfl._horizontal.multimodal.fusion import Attention, Concatenation
from vfl._horizontal.neural.config import LENGTH

Fusion = Literal["attention", "concatenation"]
_HEAD_UNITS = 64


class MultimodalClassifier(nn.Module):
    """A classifier that encodes each modality, fuses those present, and returns logits.

    It takes the keywords of a `MultimodalDataset`: `NAME`, of (batch, time, features), and
    optionally `NAME_length`. A modality that is left out, or whose length is 0, is missing.

    Parameters
    ----------
    encoders
        A module for each modality, by name. It has an attribute `width`, and maps steps and their
        lengths to states of (batch, time, width) and the states' lengths.
    n_classes
        The number of logits.
    fusion
        "attention" pools the steps of all modalities together. "concatenation" joins their means.
    heads, attention_units
        The number of attention heads, and the width of the layer that scores each step.
    dropout
        The dropout probability in the classification head.
    """

    def __init__(
        self,
        encoders: Mapping[str, nn.Module],
        n_classes: int,
        *,
        fusion: Fusion = "attention",
        heads: int = 6,
        attention_units: int = 512,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.modalities = check_modalities("encoders", encoders)
        self._widths = [_width(name, encoder) for name, encoder in encoders.items()]
        # A list, since a ModuleDict refuses names such as "values" and "type".
        self.encoders = nn.ModuleList(encoders.values())
        self.fusion: Attention | Concatenation
        if choice("fusion", fusion, *get_args(Fusion)) == "concatenation":
            self.fusion = Concatenation(self._widths)
        elif len(set(self._widths)) > 1:
            raise InputError(f"Attention needs encoders of one width, not {self._widths}.")
        else:
            self.fusion = Attention(
                self._widths[0],
                whole("heads", heads, 1, MAX_WIDTH),
                whole("attention_units", attention_units, 1, MAX_WIDTH),
            )
        self.head = nn.Sequential(
            before_relu(nn.Linear(self.fusion.width, _HEAD_UNITS)),
            nn.ReLU(),
            nn.Dropout(real("dropout", dropout, 0, 0.99)),
            nn.Linear(_HEAD_UNITS, whole("n_classes", n_classes, 1, MAX_WIDTH)),
        )

    def forward(self, **inputs: Tensor) -> Tensor:
        given = [name for name in self.modalities if name in inputs]
        if not given or inputs.keys() - {*given, *(name + LENGTH for name in given)}:
            raise InputError(
                f"The classifier has encoders for {listing(self.modalities)}, and was given "
                f"{listing(list(inputs)) or 'nothing'}."
            )
        like, states, masks = inputs[given[0]], [], []
        for name, encoder, width in zip(self.modalities, self.encoders, self._widths, strict=True):
            if name in given:
                encoded, lengths = encoder(inputs[name], _lengths(name, inputs))
            else:
                encoded, lengths = like.new_zeros(len(like), 0, width), like.new_zeros(len(like))
            masks.append(within(lengths, encoded.shape[1]))
            states.append(encoded.where(masks[-1][..., None], 0))
        logits: Tensor = self.head(self.fusion(states, masks))
        return logits


def _width(name: str, encoder: object) -> int:
    if not (isinstance(encoder, nn.Module) and hasattr(encoder, "width")):
        raise InputError(f"The encoder of {name!r} must be a torch module with an attribute width.")
    return whole(f"The width of {name!r}", encoder.width, 1, MAX_WIDTH)


def _lengths(name: str, inputs: Mapping[str, Tensor]) -> Tensor:
    steps, lengths = inputs[name], inputs.get(name + LENGTH)
    if steps.ndim < 2:
        raise InputError(f"{name} needs (batch, time, features), not {tuple(steps.shape)}.")
    if lengths is None:
        return torch.full((len(steps),), steps.shape[1], device=steps.device)
    if lengths.shape != (len(steps),) or lengths.min() < 0 or lengths.max() > steps.shape[1]:
        raise InputError(f"{name + LENGTH} needs 0 to {steps.shape[1]} for each example.")
    return lengths
