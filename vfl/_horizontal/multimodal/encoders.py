"""Modules that turn one modality's steps into states of a common width.

Each maps steps of (batch, time, features) and their lengths to states and the states' lengths.
What lies beyond an example's length never reaches a state within it.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from vfl._base.arguments import real, whole
from vfl._base.errors import InputError

MAX_WIDTH = 1 << 20


def within(lengths: Tensor, steps: int) -> Tensor:
    """A (batch, steps) mask that is true where a step is not padding."""
    return torch.arange(steps, device=lengths.device) < lengths[:, None]


def before_relu(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    """He's initialisation. Torch's shrinks the signal in each layer, and SGD then starts slowly."""
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


class _Encoder(nn.Module):
    def __init__(self, n_features: int, width: int) -> None:
        super().__init__()
        self.n_features = whole("n_features", n_features, 1, MAX_WIDTH)
        self.width = whole("width", width, 1, MAX_WIDTH)

    def _cleared(self, steps: Tensor, lengths: Tensor) -> Tensor:
        if steps.ndim != 3 or steps.shape[2] != self.n_features:
            raise InputError(
                f"{type(self).__name__}({self.n_features}) needs steps of (batch, time, "
                f"{self.n_features}), not {tuple(steps.shape)}. Put time before the features."
            )
        return steps.where(within(lengths, steps.shape[1])[..., None], 0)


class GRUEncoder(_Encoder):
    """A unidirectional GRU, for the features of video frames or tokens.

    Parameters
    ----------
    n_features, width
        The size of an input step, and of an output state.
    """

    def __init__(self, n_features: int, *, width: int = 128) -> None:
        super().__init__(n_features, width)
        self.gru = nn.GRU(self.n_features, self.width, batch_first=True)

    def forward(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.gru(self._cleared(steps, lengths))[0], lengths


class ConvGRUEncoder(_Encoder):
    """Three convolutions that each halve the time steps, then a GRU, for audio and sensors.

    Parameters
    ----------
    n_features, width
        The size of an input step, and of an output state.
    filters, dropout
        The first convolution's channels, which each later one doubles, and the dropout after each.
    """

    def __init__(
        self, n_features: int, *, width: int = 128, filters: int = 32, dropout: float = 0.1
    ) -> None:
        super().__init__(n_features, width)
        filters = whole("filters", filters, 1, MAX_WIDTH)
        self.dropout = real("dropout", dropout, 0, 0.99)
        sizes = [self.n_features, filters, 2 * filters, 4 * filters]
        # Images one row high can keep their channels last, which halves Conv1d's time on a CPU.
        self.convolutions = nn.ModuleList(
            before_relu(nn.Conv2d(*pair, (1, 5), padding=(0, 2))) for pair in pairwise(sizes)
        )
        self.gru = nn.GRU(sizes[-1], self.width, batch_first=True)

    def forward(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        steps, shortest = self._cleared(steps, lengths), 2 ** len(self.convolutions)
        # A short example is filled up with zeros, or pooling would leave nothing of it.
        steps = nn.functional.pad(steps, (0, 0, 0, max(0, shortest - steps.shape[1])))
        lengths = lengths.clamp(min=shortest) * (lengths > 0)
        rows = steps.transpose(1, 2).unsqueeze(2)
        for convolution in self.convolutions:
            rows, lengths = nn.functional.max_pool2d(convolution(rows), (1, 2)).relu(), lengths // 2
            if lengths.min() < rows.shape[3]:
                rows = rows * within(lengths, rows.shape[3])[:, None, None]
            if self.training and self.dropout:
                # Torch's own dropout takes longer than the convolutions, on a CPU.
                rows = rows * torch.rand_like(rows).ge_(self.dropout).div_(1 - self.dropout)
        return self.gru(rows.squeeze(2).transpose(1, 2))[0], lengths


class MLPEncoder(_Encoder):
    """Two linear layers, for the features of a still image or any other single vector.

    Parameters
    ----------
    n_features, width
        The size of an input step, and of an output state.
    dropout
        The dropout probability between the layers.
    """

    def __init__(self, n_features: int, *, width: int = 128, dropout: float = 0.1) -> None:
        super().__init__(n_features, width)
        self.layers = nn.Sequential(
            before_relu(nn.Linear(self.n_features, self.width)),
            nn.ReLU(),
            nn.Dropout(real("dropout", dropout, 0, 0.99)),
            nn.Linear(self.width, self.width),
        )

    def forward(self, steps: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.layers(self._cleared(steps, lengths)), lengths
