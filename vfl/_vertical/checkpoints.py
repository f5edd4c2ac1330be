"""What each party keeps so that an interrupted job can go on. It holds no key and no mask."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from vfl._errors import DataWarning, InputError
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
        if not self.path or not self.path.exists():
            return None
        try:
            return self.kind.read(self.path)
        except InputError as error:
            warnings.warn(f"{error} The job starts again without it.", DataWarning, stacklevel=2)
            return None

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
