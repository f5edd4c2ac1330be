"""How a client that took no part in training fits batch normalisation to its own data."""

import secrets
from typing import Any

import numpy as np
import torch

from vfl._base.arguments import real, seed, whole
from vfl._base.errors import DivergedError, InputError
from vfl._horizontal.neural import statistics
from vfl._horizontal.neural.recipe import MAX_COUNT, batch_norm_layers
from vfl._horizontal.neural.unready import unmarked
from vfl._horizontal.neural.workbench import Data, Device, Loss, ModuleCopy, cut, runnable_copy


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

    That needs no labels, so `data` may be one tensor of inputs. With `epochs`, the layers' scales
    and shifts are first trained on `data` by SGD. No other layer changes, and nothing is sent.
    """
    epochs = whole("epochs", epochs, 0, MAX_COUNT)
    size = whole("batch_size", batch_size, 1, MAX_COUNT)
    rate, given = real("learning_rate", learning_rate, 1e-12, 1e6), seed(random_state)
    if isinstance(data, torch.Tensor | np.ndarray) and data.ndim:
        if epochs:
            raise InputError("epochs needs targets. Pass (inputs, targets), or leave epochs at 0.")
        data = (data, torch.zeros(len(data)))
    bench = runnable_copy(module, loss, device)
    bench.require_batch_norm()
    unmarked(bench.module)
    dataset = bench.dataset("data", data)
    with bench.seeded(secrets.randbits(63) if given is None else given):
        if epochs:
            bench.check_loss(dataset)
            _train_layers(bench, dataset, epochs, size, rate)
        statistics.estimate(bench, dataset, size)
    return bench.module.eval()


def _train_layers(bench: ModuleCopy, dataset: Any, epochs: int, size: int, rate: float) -> None:
    layers = batch_norm_layers(bench.module)
    parameters = [p for layer in layers for p in layer.parameters(False) if p.requires_grad]
    if not parameters:
        raise InputError("The module's batch normalisation has nothing to train. Use epochs=0.")
    # All else stays in evaluation mode, in which no other layer moves its buffers.
    for layer in statistics.tracking_layers(bench.module):
        layer.train()
    optimizer = torch.optim.SGD(parameters, rate)
    for _ in range(epochs):
        for outputs, targets in bench.outputs(dataset, cut(torch.randperm(len(dataset)), size)):
            optimizer.zero_grad()
            bench.loss(outputs, targets).backward(inputs=parameters)  # type: ignore[no-untyped-call]
            optimizer.step()
    optimizer.zero_grad()
    if not all(parameter.isfinite().all() for parameter in parameters):
        raise DivergedError
