"""What each party keeps so that an interrupted job can go on. It holds no key and no mask."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Generic, TypeVar

import msgspec

from vfl._errors import DataWarning, InputError
from vfl._storage import Array, Document, explained
from vfl._vertical.bfgs import Search


class Checkpoint(Document):
    SUFFIX: ClassVar[str] = ""
    """Keeps apart the files of a job that has two kinds."""
    run: str
    fingerprint: str


class HostCheckpoint(Checkpoint, tag="vfl/host-checkpoint"):
    transform: Array


class GuestCheckpoint(Checkpoint, tag="vfl/guest-checkpoint"):
    transform: Array
    correlations: Array
    searches: list[Search]


class Epoch(msgspec.Struct, forbid_unknown_fields=True):
    number: int
    arrays: dict[str, Array]

    def __repr__(self) -> str:
        return f"<epoch {self.number}>"


class EpochCheckpoint(Checkpoint, tag="vfl/epoch-checkpoint"):
    """A party's own weights and optimiser after its latest epochs, the newest last."""

    SUFFIX = "-epochs"
    epochs: Annotated[list[Epoch], msgspec.Meta(min_length=1)]


D = TypeVar("D", bound=Checkpoint)


@dataclass(frozen=True)
class Slot(Generic[D]):
    """Where one checkpoint goes. With no path, nothing is kept."""

    kind: type[D]
    path: Path | None

    @classmethod
    def at(cls, kind: type[D], stem: Path | None) -> "Slot[D]":
        return cls(kind, stem and stem.with_name(f"{stem.name}{kind.SUFFIX}.json"))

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


def announce_checkpoint(progress: str, *, resumed: bool) -> None:
    text = (
        f"Resuming an interrupted run of this job after its {progress}."
        if resumed
        else "An interrupted run of this job starts again from the beginning: a party's data, "
        "the floors or the settings have changed, or a checkpoint is gone."
    )
    warnings.warn(text, DataWarning, stacklevel=2)
