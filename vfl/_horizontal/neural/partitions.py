"""Split one data set among simulated clients. A DataFrame gives DataFrames, and else Subsets."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import Subset

from vfl._base.arguments import real, seed, whole
from vfl._base.errors import InputError
from vfl._horizontal.neural.trainer import as_examples

_FEWEST, _TRIES = 5, 1000


def iid_partition(data: Any, n_clients: int, *, random_state: int | None = None) -> list[Any]:
    """Near-equal parts, at random."""
    data = _indexable(data)
    order = np.random.default_rng(seed(random_state)).permutation(len(data))
    parts = np.array_split(order, whole("n_clients", n_clients, 1, len(data)))
    return [_part(data, rows) for rows in parts]


def dirichlet_partition(
    data: Any,
    labels: ArrayLike,
    n_clients: int,
    *,
    alpha: float = 0.5,
    random_state: int | None = None,
) -> list[Any]:
    """Parts whose mixes of labels differ: strongly at an `alpha` of 0.1, and mildly at 5.

    Each class is cut by proportions from a Dirichlet distribution, among clients that do not
    yet have their even share. Every part gets at least 5 examples.
    """
    data, generator = _indexable(data), np.random.default_rng(seed(random_state))
    codes, classes = _coded("labels", labels, len(data))
    count = whole("n_clients", n_clients, 1, len(data) // _FEWEST)
    concentration = np.full(count, real("alpha", alpha, 1e-3, 1e6))
    for _ in range(_TRIES):
        owner, sizes = np.empty(len(data), np.intp), np.zeros(count, np.intp)
        for label in range(len(classes)):
            rows = generator.permutation(np.flatnonzero(codes == label))
            shares = (generator.dirichlet(concentration) + 1e-300) * (sizes < len(data) / count)
            cuts = (np.cumsum(shares / shares.sum()) * len(rows)).astype(np.intp)[:-1]
            owner[rows] = np.searchsorted(cuts, np.arange(len(rows)), "right")
            sizes += np.bincount(owner[rows], minlength=count)
        if sizes.min() >= _FEWEST:
            return [_part(data, np.flatnonzero(owner == client)) for client in range(count)]
    raise InputError(
        f"None of {_TRIES:,} draws gave each of {count} clients {_FEWEST} examples. Raise alpha, "
        "or use fewer clients."
    )


def natural_partition(data: Any, groups: ArrayLike) -> dict[Hashable, Any]:
    """A part for each value of `groups`, such as each example's speaker or site."""
    data = _indexable(data)
    codes, names = _coded("groups", groups, len(data))
    return {name: _part(data, np.flatnonzero(codes == at)) for at, name in enumerate(names)}


def _indexable(data: Any) -> Any:
    return data if isinstance(data, pd.DataFrame) else as_examples("data", data)


def _part(data: Any, rows: NDArray[np.intp]) -> Any:
    rows = np.sort(rows)
    return data.iloc[rows] if isinstance(data, pd.DataFrame) else Subset(data, rows.tolist())


def _coded(name: str, values: ArrayLike, count: int) -> tuple[NDArray[np.intp], list[Any]]:
    array = np.asarray(values)
    if array.shape != (count,) or pd.isna(array).any():
        raise InputError(f"{name} needs one value, and no gap, for each of {count:,} examples.")
    codes, distinct = pd.factorize(array)
    return codes, distinct.tolist()
