"""Emulated missing modalities, missing labels and label noise in simulated clients' data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, Subset

from vfl._base.arguments import real, seed, whole
from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._horizontal.neural.config import LENGTH
from vfl._horizontal.neural.estimator import by_name
from vfl._horizontal.neural.trainer import Data, as_dataset

LocalClients = Sequence[Data] | Mapping[Any, Data]
_SPARSITY, _MAX_CLASSES = 0.4, 10_000
_MODALITIES, _LABELS, _ERRORS = range(1, 4)
"""Separate random streams, so that chained emulators with one seed draw independently."""


def drop_modalities(clients: LocalClients, rate: float, *, random_state: int | None = None) -> Any:
    """Return views of the clients in which whole modalities are missing, as zeros of length 0.

    Parameters
    ----------
    clients
        A list or dict of datasets whose inputs are dicts. A client left with nothing is dropped.
    rate, random_state
        The probability that a client loses a modality in all of its examples, and the seed.
    """
    rate, generator = real("rate", rate, 0, 1), _generator(random_state, _MODALITIES)

    def change(name: str, dataset: Any) -> Any:
        inputs = dataset[0][0]
        if not isinstance(inputs, Mapping):
            raise InputError(f"{name}: to drop modalities, an example's inputs must be a dict.")
        held = sorted(inputs.keys() - {key + LENGTH for key in inputs})
        lost = [key for key in held if generator.random() < rate]
        view = _Without(dataset, {*lost, *(key + LENGTH for key in lost)})
        kept = [key + LENGTH for key in held if key not in lost]
        # A part of a larger dataset may have nothing but padding in the modalities that it keeps.
        left = (view[at][0].get(key, 1) for at in range(len(view)) for key in kept)
        return view if any(left) else None

    return _changed(clients, change)


def drop_labels(clients: LocalClients, rate: float, *, random_state: int | None = None) -> Any:
    """Return views of the clients without the examples whose labels go missing.

    Parameters
    ----------
    clients
        A list or dict of datasets. A client left with nothing is dropped.
    rate, random_state
        The probability that an example loses its label, and the seed.
    """
    rate, generator = real("rate", rate, 0, 1), _generator(random_state, _LABELS)

    def change(name: str, dataset: Any) -> Any:
        rows = np.flatnonzero(generator.random(len(dataset)) >= rate).tolist()
        return Subset(dataset, rows) if rows else None

    return _changed(clients, change)


def corrupt_labels(
    clients: LocalClients,
    rate: float,
    *,
    n_classes: int | None = None,
    random_state: int | None = None,
) -> Any:
    """Return views of the clients with label noise, each from its own random transition matrix.

    Parameters
    ----------
    clients
        A list or dict of datasets whose targets are classes, counted from 0.
    rate, random_state
        The probability that an example gets another class, and the seed.
    n_classes
        The number of classes, by default one more than the largest label of any client.
    """
    rate, generator = real("rate", rate, 0, 1), _generator(random_state, _ERRORS)
    labels = {name: _classes(name, dataset) for name, dataset in local_datasets(clients).items()}
    least = max(2, 1 + max(int(own.max()) for own in labels.values()))
    count = whole("n_classes", least if n_classes is None else n_classes, least, _MAX_CLASSES)

    def change(name: str, dataset: Any) -> Any:
        own, mistakes = labels[name], _transition_matrix(count, generator)
        wrong = np.array([generator.choice(count, p=mistakes[label]) for label in own])
        return _Relabelled(dataset, np.where(generator.random(len(own)) < rate, wrong, own))

    return _changed(clients, change)


def local_datasets(clients: LocalClients) -> dict[Any, Any]:
    if not (named := by_name(clients)):
        raise InputError("Pass a list of clients, or a dict of them by name, with at least one.")
    return {name: as_dataset(str(name), data) for name, data in named.items()}


def _changed(clients: LocalClients, change: Callable[[Any, Any], Any]) -> Any:
    views = {name: change(name, dataset) for name, dataset in local_datasets(clients).items()}
    views = {name: view for name, view in views.items() if view is not None}
    return views if isinstance(clients, Mapping) else list(views.values())


def _generator(random_state: int | None, stream: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed(random_state), spawn_key=[stream]))


def _classes(name: str, dataset: Any) -> NDArray[np.int64]:
    targets = [np.asarray(dataset[at][-1]) for at in range(len(dataset))]
    if any(target.ndim or target.dtype.kind not in "iu" or target < 0 for target in targets):
        raise InputError(f"{name}: to corrupt labels, each must be one class, counted from 0.")
    return np.array(targets, np.int64)


def _transition_matrix(count: int, generator: np.random.Generator) -> Matrix:
    """Row i has the probability of each class, given that class i is mislabelled."""
    allowed = 1 - np.eye(count)
    draws = round(_SPARSITY * count * (count - 1))
    rows = generator.integers(count, size=draws)
    allowed[rows, (rows + generator.integers(1, count, size=draws)) % count] = 0
    for row in np.flatnonzero(~allowed.any(1)):
        allowed[row, (row + generator.integers(1, count)) % count] = 1
    return np.asarray(allowed / allowed.sum(1, keepdims=True))


class _Without(Dataset[Any]):
    def __init__(self, dataset: Any, keys: set[str]) -> None:
        self._dataset, self._keys = dataset, keys

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, at: int) -> tuple[Any, ...]:
        inputs, *rest = self._dataset[at]
        zeros = {k: torch.zeros_like(torch.as_tensor(inputs[k])) for k in self._keys & {*inputs}}
        return {**inputs, **zeros}, *rest


class _Relabelled(Dataset[Any]):
    def __init__(self, dataset: Any, labels: NDArray[np.int64]) -> None:
        self._dataset, self._labels = dataset, torch.from_numpy(labels)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, at: int) -> tuple[Any, ...]:
        return *self._dataset[at][:-1], self._labels[at]
