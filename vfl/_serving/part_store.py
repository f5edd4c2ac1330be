"""The model parts and checkpoints that a host keeps, in a folder for each guest."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from vfl._base.errors import InputError, SharedError
from vfl._base.storage import explained, read_document
from vfl._horizontal.tabular.stored import HomoModel
from vfl._net.home import Home
from vfl._vertical.families import host_parts, read_host_part
from vfl._vertical.job.estimates import Estimates
from vfl._vertical.job.parts import BaseHostPart

_FINISHED, _UNFINISHED, _SUMMARY = ".json", ".checkpoint", ".summary"


@dataclass(frozen=True)
class Stored:
    path: Path

    @property
    def run(self) -> str:
        return self.path.stem

    @property
    def guest(self) -> str:
        return self.path.parent.name

    @property
    def finished(self) -> bool:
        return self.path.suffix == _FINISHED

    @property
    def written(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.path.stat().st_mtime, datetime.UTC)

    def part(self) -> BaseHostPart | HomoModel:
        if not self.finished:
            raise InputError(f"Model {self.run} is unfinished, and has no weights yet.")
        part: BaseHostPart | HomoModel = read_document(
            self.path, [*host_parts(), HomoModel], "model"
        )
        return part

    def summary(self) -> pd.DataFrame | None:
        path = self.path.with_suffix(_SUMMARY)
        return Estimates.read(path).tables() if path.exists() else None

    def delete(self) -> None:
        with explained("remove", self.path):
            self.path.unlink()
            self.path.with_suffix(_SUMMARY).unlink(missing_ok=True)


class PartStore:
    """A guest's name comes from its certificate and a run's id is 32 hex digits, so neither can
    lead out of that guest's folder."""

    def __init__(self, home: Home) -> None:
        self._folder = home.path / "parts"

    def checkpoint_path(self, guest: str, run: str) -> Path:
        return self._path(guest, run, _UNFINISHED)

    def read(self, guest: str, run: str) -> BaseHostPart:
        path = self._path(guest, run)
        if not path.is_file():
            raise SharedError(
                f"It has no model {run} of {guest}'s. The model was deleted, or was trained by "
                "another guest or with another host."
            )
        part = read_host_part(path)
        if (part.guest, part.run) != (guest, run):
            raise InputError(f"{path} holds {part.guest}'s part of run {part.run}.")
        return part

    def has(self, part: BaseHostPart) -> bool:
        return self._path(part.guest, part.run).exists()

    def add(self, part: BaseHostPart) -> None:
        path = self._path(part.guest, part.run)
        if not path.exists():
            part.write(path)
        # A run that lost its guest at the very end is resumed to the same model.
        elif _model_in(self.read(part.guest, part.run)) != _model_in(part):
            raise SharedError(f"Model {part.run} already exists, and is never replaced.")

    def add_estimates(self, guest: str, run: str, estimates: Estimates) -> None:
        estimates.write(self._path(guest, run, _SUMMARY))

    def add_horizontal(self, coordinator: str, model: HomoModel) -> None:
        """Keep the first copy of a horizontal model: a resumed run may list other dropouts."""
        path = self._path(coordinator, model.run)
        if not path.exists():
            model.write(path)

    def all(self) -> list[Stored]:
        files = [p for p in self._folder.glob("*/*") if p.suffix in (_FINISHED, _UNFINISHED)]
        return sorted(map(Stored, files), key=lambda stored: stored.written)

    def find(self, run: str, guest: str | None) -> list[Stored]:
        """A run's files. A finished part comes before a checkpoint that outlived it."""
        found = [s for s in self.all() if s.run == run and guest in (None, s.guest)]
        if not found:
            raise InputError(f"There is no model {run!r} here. `vfl parts list` shows them all.")
        if len({stored.guest for stored in found}) > 1:
            raise InputError(f"Several guests have a model {run}. Choose one with --guest.")
        return sorted(found, key=lambda stored: not stored.finished)

    def _path(self, guest: str, run: str, suffix: str = _FINISHED) -> Path:
        return self._folder / guest / f"{run}{suffix}"


def _model_in(part: BaseHostPart) -> dict[str, Any]:
    """Without its descriptions, which a resumed run or a later release may word differently."""
    fields = msgspec.json.decode(part.to_json(), type=dict[str, Any])
    return {
        name: fields[name] for name in fields.keys() - {"disclosures", "profile", "guest_holds"}
    }
