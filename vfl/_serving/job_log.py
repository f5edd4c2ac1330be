"""The host's append-only record of who ran what. It holds counts, and never an id or a value.

Usage limits are counted from it, so they survive a restart.
"""

import datetime
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec

from vfl._errors import InputError
from vfl._storage import explained

Event = Literal["started", "matched", "finished", "refused", "failed"]
TRAINING, SCORING = ("train", "summary"), ("score", "summary")
"""The actions that count as each. A summary opens sums, and some can show a row's score."""


class Entry(msgspec.Struct):
    time: Annotated[datetime.datetime, msgspec.Meta(tz=True)]
    job: str
    peer: str
    event: Event
    action: str = ""
    algorithm: str = ""
    table: str = ""
    model: str = ""
    scores_per_row: int = 0
    ids: int = 0
    rows: int = 0
    reason: str = ""
    version: Literal[1] = 1
    part_of: str = ""
    """The cross-validation that this job belongs to."""
    fold: int = 0


@dataclass(frozen=True)
class Usage:
    ids_probed: int
    rows_scored: int
    trainings: int
    models_scored: dict[str, int]
    """The scores that each model gives a row."""


class JobLog:
    def __init__(self, path: Path) -> None:
        self.lock = threading.RLock()
        """Held from reading the usage to appending, so that no allowance is spent twice."""
        self._path = path
        self._entries: list[Entry] = []
        with explained("open", path), self._open() as file:
            file.seek(0)
            line = b"\n"
            for number, line in enumerate(file, 1):
                self._load(line, number)
            if not line.endswith(b"\n"):
                file.write(b"\n")

    def append(self, entry: Entry) -> None:
        with self.lock, explained("write", self._path), self._open() as file:
            file.write(msgspec.json.encode(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self._count(entry)

    def usage(self, peer: str, days: int) -> Usage:
        since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days)
        with self.lock:
            recent = [e for e in self._entries if e.peer == peer and e.time >= since]
        started = [entry for entry in recent if entry.event == "started"]
        scored = [e for e in recent if e.event == "matched" and e.action in SCORING]
        return Usage(
            sum(entry.ids for entry in started),
            sum(entry.rows for entry in scored),
            sum(entry.action in TRAINING for entry in started),
            {entry.model: entry.scores_per_row for entry in started if entry.action in SCORING},
        )

    def _count(self, entry: Entry) -> None:
        if entry.event in ("started", "matched"):
            self._entries.append(entry)

    def _open(self) -> BinaryIO:
        return os.fdopen(os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "a+b")

    def _load(self, line: bytes, number: int) -> None:
        try:
            self._count(msgspec.json.decode(line, type=Entry))
        except msgspec.ValidationError as error:
            raise InputError(f"{self._path}, line {number} is not a log entry: {error}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass  # A crash cut the line short, before the step that it records could begin.
