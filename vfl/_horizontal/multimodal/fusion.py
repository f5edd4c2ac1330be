"""Two ways to turn the states of all modalities into one vector.

Each takes, for every modality, states of (batch, time, width) that are zero in the padding, and a
mask of the steps that count. An example with no such step gives zeros.

A classifier that its user saved whole with `torch.save` finds these classes by this module's name.
"""

import torch
from torch import Tensor, nn


class Concatenation(nn.Module):
    """Each modality's mean over its own steps, side by side."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.width = sum(widths)

    def forward(self, states: list[Tensor], masks: list[Tensor]) -> Tensor:
        counts = [mask.sum(1, keepdim=True).clamp(min=1) for mask in masks]
        return torch.cat([own.sum(1) / n for own, n in zip(states, counts, strict=True)], 1)


class Attention(nn.Module):
    """For each head, a weighted mean over the steps of all modalities together."""

    def __init__(self, width: int, heads: int, units: int) -> None:
        super().__init__()
        self.width = heads * width
        self.score = nn.Sequential(nn.Linear(width, units), nn.Tanh(), nn.Linear(units, heads))

    def forward(self, states: list[Tensor], masks: list[Tensor]) -> Tensor:
        joined, mask = torch.cat(states, 1), torch.cat(masks, 1)
        scores = self.score(joined)
        # Not minus infinity, which would give NaN for an example that lacks every modality.
        scores = scores.where(mask[..., None], torch.finfo(scores.dtype).min)
        return torch.bmm(scores.transpose(1, 2).softmax(2), joined).flatten(1)
