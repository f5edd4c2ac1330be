"""Each party's half of a prepared table, as a file: a line of JSON, its arrays, and a SHA-256."""

import contextlib
import datetime
import hashlib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from vfl._base.errors import DataWarning, InputError
from vfl._base.storage import Document, decode_document, explained, write_files
from vfl._net.home import Home
from vfl_crypto.blinding import BlindingKey
from vfl_psi.diffie_hellman import TAG
from vfl_psi.prepared import GuestHalf, HostHalf

MAX_DAYS = 3650
_MAX_KEPT_PER_GUEST = 4
"""For one table: several machines may hold one guest's certificate, each with a key of its own."""
_CHECKSUM_BYTES = 32
_loaded: dict[Path, tuple[object, tuple[Any, bytes]]] = {}


class _Header(Document):
    name: str
    scalar: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    ids: int


class _GuestHeader(_Header, tag="vfl/prepared-key"):
    made: Annotated[datetime.datetime, msgspec.Meta(tz=True)]
    days: Annotated[int, msgspec.Meta(ge=1, le=MAX_DAYS)]


class _HostHeader(_Header, tag="vfl/prepared-tags"):
    pass


class _DamagedError(InputError):
    pass


@dataclass(repr=False)
class GuestFile:
    """The `Store` of a guest's half. That the file exists is the guest's consent to reuse."""

    path: Path
    days: int
    ids: int = 0
    """The host's number, when the table was last prepared."""
    half: GuestHalf | None = None
    """None once the key has expired."""

    @staticmethod
    def place(home: Home, host: str, table: str) -> Path:
        return home.path / "prepared" / "keys" / host / f"{table}.key"

    @classmethod
    def find(cls, path: Path) -> Self | None:
        try:
            found = _read(path, _GuestHeader)
        except _DamagedError as error:
            raise InputError(f"{error} Run `vfl prepare` again.") from None
        if found is None:
            return None
        header, body = found
        # A key from a clock that ran ahead must not serve until that time comes.
        if abs(_now() - header.made) >= datetime.timedelta(header.days):
            return cls(path, header.days, header.ids)
        points = np.frombuffer(body, "<u4", header.ids)
        half = GuestHalf(header.name, BlindingKey(header.scalar), points)
        return cls(path, header.days, header.ids, half)

    def save(self, half: GuestHalf) -> None:
        header = _GuestHeader(half.name, half.key.scalar, len(half.points), _now(), self.days)
        _write(self.path, header, half.points.astype("<u4").tobytes())


class RenewedGuestFile(GuestFile):
    """A job that renews the key must not bring back a consent that was withdrawn while it ran."""

    def save(self, half: GuestHalf) -> None:
        if self.path.exists():
            super().save(half)


class HostFile:
    """The `Store` of a host's half.

    A guest's name comes from its certificate, a table's from the host, and a preparation's is 32
    hex digits, so none can lead out of the folder. `digest` is of the table's ids, in order.
    """

    def __init__(self, home: Home, guest: str, table: str, digest: str, name: str) -> None:
        self._folder, self._digest = home.path / "prepared" / "tags" / guest / table, digest
        self.half: HostHalf | None = None
        try:
            found = _read(self._path(name), _HostHeader)
        except _DamagedError as error:
            warnings.warn(f"{error} The table is prepared again.", DataWarning, stacklevel=1)
            return
        if found:
            header, body = found
            rows = np.frombuffer(body, "<u4", header.ids)
            tags = np.frombuffer(body, TAG, header.ids, rows.nbytes)
            self.half = HostHalf(header.name, BlindingKey(header.scalar), rows, tags)

    def save(self, half: HostHalf) -> None:
        header = _HostHeader(half.name, half.key.scalar, len(half.rows))
        _write(
            self._path(half.name), header, half.rows.astype("<u4").tobytes(), half.tags.tobytes()
        )
        # Another job may be clearing the same folder, and the next will finish what this leaves.
        with explained("remove from", self._folder), contextlib.suppress(FileNotFoundError):
            files = sorted(self._folder.glob("*.tags"), key=lambda file: file.stat().st_mtime_ns)
            current = [file for file in files if file.name.startswith(self._digest)]
            for file in {*files} - {*current[-_MAX_KEPT_PER_GUEST:], self._path(half.name)}:
                file.unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{self._digest}-{name}.tags"


def _write(path: Path, header: _Header, *arrays: bytes) -> None:
    data = b"".join([msgspec.json.format(header.to_json(), indent=-1), b"\n", *arrays])
    write_files({path: data + hashlib.sha256(data).digest()})


def _read(path: Path, kind: type[_Header]) -> tuple[Any, bytes] | None:
    """Each job looks at the file again, but only a changed one is read."""
    with explained("read", path), contextlib.suppress(FileNotFoundError):
        status = path.stat()
        stamp = status.st_ino, status.st_mtime_ns, status.st_size
        loaded = _loaded.get(path)
        if loaded is None or loaded[0] != stamp:
            for gone in [other for other in [*_loaded] if not other.exists()]:
                _loaded.pop(gone, None)
            _loaded[path] = loaded = stamp, _decode(path, kind)
        return loaded[1]
    _loaded.pop(path, None)
    return None


def _decode(path: Path, kind: type[_Header]) -> tuple[Any, bytes]:
    data = path.read_bytes()
    line, _, body = data[:-_CHECKSUM_BYTES].partition(b"\n")
    # A flipped bit in a key or a tag would otherwise pass for ids that the host lacks.
    if hashlib.sha256(data[:-_CHECKSUM_BYTES]).digest() != data[-_CHECKSUM_BYTES:]:
        raise _DamagedError(f"{path} is damaged.")
    return decode_document(line, [kind], str(path), str(kind.__struct_config__.tag)), body


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
