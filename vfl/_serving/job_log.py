"""The host's append-only record of who ran what. It holds counts, and never an id or a value.

Usage limits are counted from it, so they survive a restart.
"""

import bisect
import collections
import datetime
import os
import threading
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec

from vfl._base.errors import DataWarning, InputError, listing
from vfl._base.storage import explained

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
    """The cross-validation or the open connection that this job belongs to."""
    fold: int = 0
    preparation: str = ""
    """The name of the prepared table's key that the guest asked for."""


@dataclass(frozen=True)
class Usage:
    ids_probed: int
    rows_scored: int
    trainings: int
    models_scored: dict[str, int]
    """The scores that each model gives a row."""


class _RunningTotal:
    """Totals by time. An open connection logs many calls, and each one asks for a sum."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._totals = [0]

    def add(self, time: datetime.datetime, amount: int) -> None:
        at = bisect.bisect_right(self._times, time.timestamp())
        self._times.insert(at, time.timestamp())
        self._totals[at + 1 :] = [total + amount for total in self._totals[at:]]

    def since(self, time: datetime.datetime) -> int:
        return self._totals[-1] - self._totals[bisect.bisect_left(self._times, time.timestamp())]


class _Account:
    """One peer's usage."""

    def __init__(self) -> None:
        self.ids, self.rows, self.trainings = _RunningTotal(), _RunningTotal(), _RunningTotal()
        self.latest_scoring: dict[str, Entry] = {}


class JobLog:
    def __init__(self, path: Path) -> None:
        self.lock = threading.RLock()
        """Held from reading the usage to appending, so that no allowance is spent twice."""
        self._path = path
        self._accounts = collections.defaultdict[str, _Account](_Account)
        with explained("open", path), self._open() as file:
            file.seek(0)
            damaged = [
                number for number, line in enumerate(file, 1) if not self._load(line, number)
            ]
        if damaged:
            warnings.warn(
                f"{path} has a damaged entry on line(s) {listing(damaged)}, which is not counted. "
                "If a crash or a full disk cut it short, the step that it records never ran.",
                DataWarning,
                stacklevel=2,
            )

    def append(self, entry: Entry) -> None:
        """The entry is on disk when this returns. Otherwise its step must not run."""
        line = msgspec.json.encode(entry) + b"\n"
        for_peers = "It cannot write its log. Its operator has the details."
        with self.lock, explained("write", self._path, for_peers), self._open() as file:
            # A torn line is ended and not removed: the system may allow only appending.
            file.seek(max(0, file.tell() - 1))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())
            self._count(entry)

    def usage(self, peer: str, days: int) -> Usage:
        since = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days)
        with self.lock:
            account = self._accounts[peer]
            scorings = account.latest_scoring.values()
            return Usage(
                account.ids.since(since),
                account.rows.since(since),
                account.trainings.since(since),
                {entry.model: entry.scores_per_row for entry in scorings if entry.time >= since},
            )

    def _count(self, entry: Entry) -> None:
        account = self._accounts[entry.peer]
        if entry.event == "matched" and entry.action in SCORING:
            account.rows.add(entry.time, entry.rows)
        if entry.event != "started":
            return
        account.ids.add(entry.time, entry.ids)
        if entry.action in TRAINING:
            account.trainings.add(entry.time, 1)
        latest = account.latest_scoring.get(entry.model, entry)
        if entry.action in SCORING and entry.time >= latest.time:
            account.latest_scoring[entry.model] = entry

    def _open(self) -> BinaryIO:
        return os.fdopen(os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "a+b")

    def _load(self, line: bytes, number: int) -> bool:
        """Count the line's entries, and return whether all of them are whole."""
        whole = True
        # In a log of release 0.1.0, an entry can follow a torn one on the same line.
        for text in filter(bytes.strip, line.replace(b'{"time":', b'\n{"time":').split(b"\n")):
            try:
                # Syntax first: a cut can also leave a field that reads as the wrong value.
                checked = msgspec.json.decode(text, type=msgspec.Raw)
                self._count(msgspec.json.decode(checked, type=Entry))
            except msgspec.ValidationError as error:
                raise InputError(
                    f"{self._path}, line {number} is not a log entry: {error}."
                ) from None
            except (msgspec.DecodeError, UnicodeDecodeError):
                whole = False
        return whole
