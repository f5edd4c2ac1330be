"""Reads a graph that is given by name, as edges or as an adjacency matrix."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import issparse
from scipy.sparse.csgraph import connected_components

from vfl._base.arguments import choice
from vfl._base.errors import InputError, listing

Graph = str | Iterable[tuple[Any, Any]] | ArrayLike
Adjacency = NDArray[np.bool_]
_Edges = Iterable[tuple[int, int]]


def _grid(count: int) -> _Edges:
    width = math.ceil(math.sqrt(count))
    across = [(at - 1, at) for at in range(count) if at % width]
    return across + [(at - width, at) for at in range(width, count)]


_SHAPES: dict[str, Callable[[int], _Edges]] = {
    "ring": lambda count: [(at, (at + 1) % count) for at in range(count)],
    "line": lambda count: itertools.pairwise(range(count)),
    "star": lambda count: [(0, at) for at in range(1, count)],
    "grid": _grid,
    "complete": lambda count: itertools.combinations(range(count), 2),
}


def adjacency(graph: Any, keys: list[Any]) -> Adjacency:
    """The matrix of a connected, undirected graph. `keys` name the nodes in its edges, in order."""
    if isinstance(graph, str):
        linked = _from_edges(_SHAPES[choice("graph", graph, *_SHAPES)](len(keys)), len(keys))
    else:
        rows = _rows(graph, keys)
        square = len(rows) == len(keys) and all(len(row) == len(keys) for row in rows)
        # Between two nodes, a list of two edges is square too.
        if square and (len(keys) > 2 or all(value in (0, 1) for row in rows for value in row)):
            linked = _from_matrix(rows)
        else:
            linked = _from_edges(_placed(rows, keys), len(keys))
    np.fill_diagonal(linked, False)
    _, parts = connected_components(linked, directed=False)
    if apart := [key for key, part in zip(keys, parts, strict=True) if part != parts[0]]:
        raise InputError(
            f"The graph is not connected: no path leads from node {keys[0]!r} to "
            f"{listing(apart)}, so their models would never agree."
        )
    return linked


def _rows(graph: Any, keys: list[Any]) -> list[list[Any]]:
    if isinstance(graph, pd.DataFrame):
        labelled = set(graph.index) == set(graph.columns) == set(keys)
        graph = (graph.loc[keys, keys] if labelled else graph).to_numpy()
    graph = graph.toarray() if issparse(graph) else graph
    graph = graph.tolist() if hasattr(graph, "tolist") else graph
    # A dict would give its keys alone.
    usable = isinstance(graph, Iterable) and not isinstance(graph, dict)
    rows: list[Any] = [*graph] if usable else [None]
    if any(isinstance(row, str | Mapping) or not isinstance(row, Iterable) for row in rows):
        raise InputError(
            f"graph must be one of {listing(_SHAPES)}, a list of pairs of nodes, or an adjacency "
            "matrix."
        )
    return [list(row) for row in rows]


def _placed(rows: list[list[Any]], keys: list[Any]) -> _Edges:
    places = {key: place for place, key in enumerate(keys)}
    for row in rows:
        if len(row) != 2:
            raise InputError(
                f"An edge has two nodes, and an adjacency matrix of {len(keys)} nodes is "
                f"{len(keys)} by {len(keys)}. The graph has {len(rows)} rows, one with {len(row)}."
            )
        try:
            yield places[row[0]], places[row[1]]
        except (KeyError, TypeError):
            raise InputError(
                f"The edge {tuple(row)!r} names an unknown node. The nodes are {listing(keys)}."
            ) from None


def _from_edges(edges: _Edges, count: int) -> Adjacency:
    linked = np.zeros((count, count), bool)
    for one, other in edges:
        linked[one, other] = linked[other, one] = True
    return linked


def _from_matrix(rows: list[list[Any]]) -> Adjacency:
    if not all(np.isscalar(value) and value in (0, 1) for row in rows for value in row):
        raise InputError(
            "An adjacency matrix holds only 0 and 1. The weights follow from the graph."
        )
    linked = np.array(rows, bool)
    if (linked != linked.T).any():
        raise InputError(
            "The adjacency matrix must be symmetric. Over a one-way link, mixing would not keep "
            "the mean of the models."
        )
    return linked
