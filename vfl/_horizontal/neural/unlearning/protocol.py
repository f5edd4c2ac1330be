"""Gather the heads of the clients that ask to be forgotten, and mix them into the last layer.

Every client responds to both queries, with zeros unless it asks.
"""

import collections
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np
import torch

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError, SharedError
from vfl._base.storage import Array
from vfl._horizontal.codec import Payload
from vfl._horizontal.neural.unlearning.head import (
    LARGEST_SHARE,
    Head,
    HeadTrainer,
    linear_layers,
    tensors_of,
)
from vfl._horizontal.neural.weights import Weights, flat, shaped_like
from vfl._horizontal.protocol import Coordinator
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_SCALE, _LARGEST = 2.0**32, 2.0**20
_Index = Annotated[int, msgspec.Meta(ge=0)]


class Requests(Payload):
    """A requester responds with one-hot codes of its last layer, and of its class or samples."""


class Heads(Payload):
    """A requester responds with 1, its share and its head, in the row of its class or of None."""

    weights: Array
    layer: _Index
    labels: list[_Index | None]


@dataclass(frozen=True, repr=False)
class MeanHeads:
    layer: int
    by_label: dict[int | None, Matrix]
    requesters: int
    shares: float
    """The total weight in the mix that the heads for samples ask for."""

    @classmethod
    def of(cls, heads: list[Head]) -> "MeanHeads":
        groups = collections.defaultdict(list)
        for head in heads:
            groups[head.label].append(head.values)
        means = {label: np.mean(group, axis=0) for label, group in groups.items()}
        shares = sum(head.share for head in heads if head.label is None)
        return cls(_one_layer([head.layer for head in heads]), means, len(heads), shares)

    @torch.no_grad()
    def apply(self, module: torch.nn.Module, alpha: float | None, beta: float) -> Matrix:
        """Change the module's last layer, and return that as it was."""
        tensors = tensors_of(linear_layers(module)[self.layer])
        mixed = trained = flat(tensors)
        if None in self.by_label:
            alpha = 1 - min(LARGEST_SHARE, self.shares) if alpha is None else alpha
            mixed = alpha * mixed + (1 - alpha) * self.by_label[None]
        # Classes add up. A mean over all of them would lower each by only its share.
        mixed = mixed - beta * sum(head for c, head in self.by_label.items() if c is not None)
        for tensor, part in zip(tensors, shaped_like(mixed, tensors), strict=True):
            tensor.copy_(part)
        return trained


def gather_heads(coordinator: Coordinator, weights: Weights) -> MeanHeads:
    layers = linear_layers(weights.module)
    counts = coordinator.total(Requests(), _request_slots(layers)).values
    layer = _one_layer(np.flatnonzero(counts[: len(layers)]).tolist())
    labels = [at - 1 if at else None for at in np.flatnonzero(counts[len(layers) :]).tolist()]
    query = Heads(weights.for_sending(weights.read()), layer, labels)
    size = len(labels) * (2 + _size(layers[layer]))
    sums = coordinator.total(query, size).values.reshape(len(labels), -1) / _SCALE
    if coordinator.clients.lost:
        # Going on without it would bring back whatever it had asked to forget.
        raise SharedError("A client dropped out, and it may be a requester. Call unlearn again.")
    require(sums[:, 0].all() and sums[:, 0].sum() == counts[layer], "heads that fit no request")
    means = {label: row[2:] / row[0] for label, row in zip(labels, sums, strict=True)}
    return MeanHeads(layer, means, int(counts[layer]), sums[0, 1] if None in means else 0)


def offer_request(module: torch.nn.Module, head_trainer: HeadTrainer | None) -> Integers:
    """`head_trainer` is None unless this client asks."""
    layers = linear_layers(module)
    votes = np.zeros(_request_slots(layers), np.int64)
    if head_trainer:
        kind = 0 if head_trainer.label is None else 1 + head_trainer.label
        votes[[head_trainer.place, len(layers) + kind]] = 1
    return votes


def offer_head(query: Heads, module: torch.nn.Module, head: Head | None) -> Integers:
    """`head` is None unless this client asks."""
    layers = linear_layers(module)
    require(query.layer < len(layers), "a layer that the module lacks")
    layer = layers[query.layer]
    require(len(query.labels) <= 1 + layer.out_features, "more classes than the module has")
    rows = np.zeros((len(query.labels), 2 + _size(layer)), np.int64)
    if head and head.layer == query.layer and head.label in query.labels:
        values = np.r_[1, head.share, head.values.clip(-_LARGEST, _LARGEST)]
        rows[query.labels.index(head.label)] = np.rint(values * _SCALE)
    return rows.ravel()


def _request_slots(layers: list[torch.nn.Linear]) -> int:
    return len(layers) + 1 + max((layer.out_features for layer in layers), default=0)


def _size(layer: torch.nn.Linear) -> int:
    return sum(tensor.numel() for tensor in tensors_of(layer))


def _one_layer(layers: list[int]) -> int:
    if not layers:
        text = (
            "No client asks to be forgotten. Its data must be a Forgettable from the first round "
            "on, and a remote client asks with serve(..., unlearn=True)."
        )
        raise InputError(text, for_peers=text)
    if len(set(layers)) > 1:
        raise SharedError("The requesters' modules end in different layers.")
    return layers[0]
