"""What each party keeps so that an interrupted job can go on. It holds no key and no mask."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl._columns import Cells
from vfl._storage import Array, Document, explained
from vfl._vertical.bfgs import Search


class HostCheckpoint(Document, tag="vfl/host-checkpoint"):
    run: str
    fingerprint: str
    transform: Array


class GuestCheckpoint(Document, tag="vfl/guest-checkpoint"):
    run: str
    fingerprint: str
    transform: Array
    correlations: Array
    searches: list[Search]


D = TypeVar("D", HostCheckpoint, GuestCheckpoint)


@dataclass(frozen=True)
class Slot(Generic[D]):
    """Where one checkpoint goes. With no path, nothing is kept."""

    kind: type[D]
    path: Path | None

    def read(self) -> D | None:
        return self.kind.read(self.path) if self.path and self.path.exists() else None

    def write(self, checkpoint: D) -> None:
        if self.path:
            checkpoint.write(self.path)

    def clear(self) -> None:
        if self.path:
            with explained("remove", self.path):
                self.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Resumption(Generic[D]):
    slot: Slot[D]
    fingerprint: str
    """Of this party's rows and the settings that shape its coordinates."""
    saved: D | None
    """An earlier checkpoint, only if it has the same fingerprint."""

    @classmethod
    def of(cls, slot: Slot[D], fingerprint: str, found: D | None) -> "Resumption[D]":
        return cls(slot, fingerprint, found if found and found.fingerprint == fingerprint else None)


def fingerprint(*values: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(values)).hexdigest()


def rows_fingerprint(keys: list[bytes], rows: NDArray[np.intp], columns: Iterable[Cells]) -> str:
    """Equal for the same ids and cells, in whatever order the rows come."""
    order = sorted(rows.tolist(), key=keys.__getitem__)
    return fingerprint(
        [keys[row] for row in order], *(fingerprint(cells[order].tolist()) for cells in columns)
    )
