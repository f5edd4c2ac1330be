"""The host's append-only record of who ran what. It holds counts, and never an id or a value."""

import datetime
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec

from vfl._base.errors import DataWarning, InputError, listing
from vfl._base.storage import explained

Event = Literal["started", "matched", "finished", "refused", "failed"]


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
    withheld: int = 0


class JobLog:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        with explained("open", path):
            self._open().close()

    def append(self, entry: Entry) -> None:
        """The entry is on disk when this returns. Otherwise its step must not run."""
        line = msgspec.json.encode(entry) + b"\n"
        for_peers = "It cannot write its log. Its operator has the details."
        with self._lock, explained("write", self._path, for_peers), self._open() as file:
            # A torn line is ended and not removed: the system may allow only appending.
            file.seek(max(0, file.tell() - 1))
            file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)
            file.flush()
            os.fsync(file.fileno())

    def entries(self) -> Iterator[Entry]:
        damaged = []
        with explained("read", self._path), self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                # In a log of release 0.1.0, an entry can follow a torn one on the same line.
                texts = line.replace(b'{"time":', b'\n{"time":').split(b"\n")
                entries = [self._entry(text, number) for text in texts if text.strip()]
                damaged += [number] * (None in entries)
                yield from filter(None, entries)
        if damaged:
            warnings.warn(
                f"{self._path} has a damaged entry on line(s) {listing(damaged)}, which is not "
                "counted. If a crash or a full disk cut it short, its step never ran.",
                DataWarning,
                stacklevel=2,
            )

    def _open(self) -> BinaryIO:
        return os.fdopen(os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600), "a+b")

    def _entry(self, text: bytes, line: int) -> Entry | None:
        try:
            # Syntax first: a cut can also leave a field that reads as the wrong value.
            return msgspec.json.decode(msgspec.json.decode(text, type=msgspec.Raw), type=Entry)
        except msgspec.ValidationError as error:
            raise InputError(f"{self._path}, line {line} is not a log entry: {error}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
