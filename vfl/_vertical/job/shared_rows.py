"""A party's shared rows in an order of its own, which unlike the agreed one never changes."""

import hashlib
from collections.abc import Iterable

import numpy as np

from vfl._base.arrays import Rows
from vfl._base.checkpoints import fingerprint
from vfl._data.columns import Cells


class SharedRows:
    """Sorted by id, the same rows are prepared to the last bit alike in every run."""

    def __init__(self, keys: list[bytes], agreed: Rows) -> None:
        self._keys = keys
        order = sorted(range(len(agreed)), key=lambda at: keys[agreed[at]])
        self.sorting = np.array(order, np.intp)
        """Takes the agreed order to the sorted one."""
        self.sorted = agreed[self.sorting]

    def sample(self, count: int) -> Rows:
        """Places in the agreed order. Every job on nearly these rows takes nearly the same ones."""
        keys = [self._keys[row] for row in self.sorted]
        return np.sort(self.sorting[batch_order(keys, np.arange(len(keys)))[:count]])

    def fingerprint(self, columns: Iterable[Cells]) -> str:
        cells = (fingerprint(column[self.sorted].tolist()) for column in columns)
        return fingerprint([self._keys[row] for row in self.sorted], *cells)

    def seed(self, columns: Iterable[Cells]) -> str:
        """Unknown to other parties, and the same in any float width or column order."""
        with np.errstate(over="ignore"):
            # Adding zero removes the sign of a zero.
            own = [c.astype(np.float32) + 0 if c.dtype.kind == "f" else c for c in columns]
        return fingerprint(sorted(self.fingerprint([cells]) for cells in own))


def batch_order(keys: list[bytes], shared: Rows) -> Rows:
    """The shared rows, sorted by a hash of their ids."""
    ordered = sorted(shared.tolist(), key=lambda row: hashlib.sha256(keys[row]).digest())
    return np.array(ordered, np.intp)


def private_generator(seed: int | None, own_fingerprint: str) -> np.random.Generator:
    """For starting weights, which a seed must repeat and yet not give away to another party."""
    if seed is None:
        return np.random.default_rng()
    return np.random.default_rng(int(fingerprint(seed, own_fingerprint), 16))
