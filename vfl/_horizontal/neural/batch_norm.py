"""Exact batch normalisation statistics, over one client's data or pooled over all clients.

A layer's inputs depend on the statistics of the layers before it. So they are measured one at a
time, in the order in which they run, and each gets those of the joined data exactly.
"""

import contextlib
import functools
import secrets
from typing import Annotated, Any

import msgspec
import numpy as np
import torch

from vfl._base.arguments import real, seed, whole
from vfl._base.arrays import Matrix
from vfl._base.errors import DivergedError, InputError
from vfl._base.storage import Array
from vfl._horizontal.codec import Payload
from vfl._horizontal.neural.config import MAX_COUNT, Count
from vfl._horizontal.neural.local_state import without_statistics_warning
from vfl._horizontal.neural.trainer import (
    Data,
    Device,
    Loss,
    ModuleCopy,
    Trainer,
    cut,
    on_input,
    runnable_copy,
)
from vfl._horizontal.neural.weights import batch_norm_layers
from vfl._horizontal.protocol import Coordinator
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_LIMB = 2.0**50
_LIMBS = np.array([_LIMB, 1, 1 / _LIMB])
"""Nobody knows the scale of a layer's inputs beforehand, so each sum is sent as three limbs."""
LARGEST_SUM = _LIMB**2


class LayerOrder(Payload):
    """Asks for each layer's position in the forward pass."""

    weights: Array
    batch_size: Count


class Moments(Payload):
    """Asks for the count, sums and sums of squares of a layer's inputs, minus its running mean."""

    weights: Array
    batch_size: Count
    layer: Annotated[int, msgspec.Meta(ge=0)]


def tracking_layers(module: torch.nn.Module) -> list[Any]:
    """The layers with running statistics, except those that `train()` leaves frozen."""
    module.train()
    layers = [each for each in batch_norm_layers(module) if each.training]
    module.eval()
    return [layer for layer in layers if layer.track_running_stats]


def estimate(trainer: ModuleCopy, dataset: Any, batch_size: int) -> None:
    """Give the module the statistics of `dataset`."""
    layers = tracking_layers(trainer.module)
    for at in np.argsort(layer_order(trainer, dataset, batch_size), kind="stable"):
        _set(layers[at], moments(trainer, dataset, batch_size, layers[at]))


def pool(coordinator: Coordinator, trainer: Trainer, batch_size: int) -> None:
    """Give the module the statistics of the clients' joined data, from sums over them.

    Every client takes part, since the difference of two cohorts' sums would expose the others.
    """
    layers, weights = tracking_layers(trainer.module), trainer.weights
    if not layers:
        return
    query = LayerOrder(weights.for_sending(weights.read()), batch_size)
    order = coordinator.total(query, len(layers)).values
    for at in np.argsort(order, kind="stable").tolist():
        asked = Moments(weights.for_sending(weights.read()), batch_size, at)
        limbs = coordinator.total(asked, response_size(trainer, asked)).values
        _set(layers[at], from_limbs(limbs))


def response_size(trainer: Trainer, query: LayerOrder | Moments) -> int:
    layers = tracking_layers(trainer.module)
    if isinstance(query, LayerOrder):
        return len(layers)
    require(query.layer < len(layers), "a layer that the module lacks")
    return len(_LIMBS) * (1 + 2 * int(layers[query.layer].num_features))


def layer_order(trainer: ModuleCopy, dataset: Any, batch_size: int) -> Integers:
    """Each layer's position in a forward pass of one batch. A layer that never runs comes last."""
    layers, calls = tracking_layers(trainer.module), list[Any]()
    with contextlib.ExitStack() as hooks, torch.no_grad():
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(lambda ran, _: calls.append(ran)))
        list(trainer.outputs(dataset, cut(np.arange(len(dataset)), batch_size)[:1]))
    order = list(dict.fromkeys(calls))
    return np.array([order.index(x) if x in order else len(layers) for x in layers], np.int64)


def moments(trainer: ModuleCopy, dataset: Any, batch_size: int, layer: Any) -> Matrix:
    sums = np.zeros(1 + 2 * layer.num_features)
    with on_input(layer, functools.partial(_add_moments, sums, layer)), torch.no_grad():
        for _ in trainer.in_order(dataset, batch_size):
            pass
    if not (np.abs(sums) < LARGEST_SUM).all():
        text = "The inputs of a batch normalisation layer are not finite, or are far too large."
        raise InputError(text, for_peers=text)
    return sums


def as_limbs(sums: Matrix) -> Integers:
    high = np.trunc(sums / _LIMB)
    fraction, middle = np.modf(sums - high * _LIMB)
    return np.stack([high, middle, np.rint(fraction * _LIMB)], axis=1).astype(np.int64).ravel()


def from_limbs(limbs: Integers) -> Matrix:
    return np.asarray(limbs.reshape(-1, len(_LIMBS)) @ _LIMBS)


def _add_moments(sums: Matrix, layer: Any, inputs: torch.Tensor) -> None:
    by_channel = inputs.transpose(0, 1).reshape(layer.num_features, -1).cpu().double()
    # Centred, so that a large mean does not cancel the variance's digits.
    centred = by_channel - layer.running_mean.cpu()[:, None]
    sums += np.r_[centred.shape[1], centred.sum(1).numpy(), centred.square().sum(1).numpy()]


def _set(layer: Any, sums: Matrix) -> None:
    count, (first, second) = sums[0], torch.tensor(sums[1:]).view(2, -1)
    if count > 1:
        layer.running_mean.copy_(layer.running_mean.cpu() + first / count)
        # Unbiased, as torch keeps it.
        layer.running_var.copy_((second - first**2 / count).clamp(min=0) / (count - 1))


def adapt_batch_norm(
    module: torch.nn.Module,
    data: Data | torch.Tensor,
    *,
    epochs: int = 0,
    loss: Loss | None = None,
    learning_rate: float = 0.05,
    batch_size: int = 32,
    device: Device = "cpu",
    random_state: int | None = None,
) -> torch.nn.Module:
    """Return a copy of `module` whose batch normalisation has the statistics of `data`.

    It suits a client that took no part in training. No other layer changes, and nothing is sent.

    Parameters
    ----------
    module
        A trained module with batch normalisation.
    data
        The client's examples, or without `epochs` just a tensor of unlabelled inputs.
    epochs, loss, learning_rate
        For this many epochs, the layers' scales and shifts are first trained by SGD. The loss
        defaults to cross-entropy.
    batch_size, device, random_state
        The examples in a batch, the torch device, and the seed of the batches' order.
    """
    epochs = whole("epochs", epochs, 0, MAX_COUNT)
    size = whole("batch_size", batch_size, 1, MAX_COUNT)
    rate, given = real("learning_rate", learning_rate, 1e-12, 1e6), seed(random_state)
    if isinstance(data, torch.Tensor | np.ndarray) and data.ndim:
        if epochs:
            raise InputError("epochs needs targets. Pass (inputs, targets), or leave epochs at 0.")
        data = (data, torch.zeros(len(data)))
    trainer = runnable_copy(module, loss, device)
    trainer.require_batch_norm()
    without_statistics_warning(trainer.module)
    dataset = trainer.dataset("data", data)
    with trainer.seeded(secrets.randbits(63) if given is None else given):
        if epochs:
            trainer.check_loss(dataset)
            _train_layers(trainer, dataset, epochs, size, rate)
        estimate(trainer, dataset, size)
    return trainer.module.eval()


def _train_layers(trainer: ModuleCopy, dataset: Any, epochs: int, size: int, rate: float) -> None:
    layers = batch_norm_layers(trainer.module)
    parameters = [p for layer in layers for p in layer.parameters(False) if p.requires_grad]
    if not parameters:
        raise InputError("The module's batch normalisation has nothing to train. Use epochs=0.")
    # All else stays in evaluation mode, in which no other layer moves its buffers.
    for layer in tracking_layers(trainer.module):
        layer.train()
    optimizer = torch.optim.SGD(parameters, rate)
    for _ in range(epochs):
        for outputs, targets in trainer.outputs(dataset, cut(torch.randperm(len(dataset)), size)):
            optimizer.zero_grad()
            trainer.loss(outputs, targets).backward(inputs=parameters)  # type: ignore[no-untyped-call]
            optimizer.step()
    optimizer.zero_grad()
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise DivergedError
