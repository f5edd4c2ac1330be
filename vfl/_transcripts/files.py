"""A transcript on disk: a line of JSON, then a line and the exact bytes of each message."""

import contextlib
import datetime
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO

import msgspec

from vfl._base.errors import DataWarning, InputError
from vfl._base.storage import Document, check_writable, decode_document, explained, make_folder
from vfl._net.frames import MAX_MESSAGE_BYTES
from vfl._net.handshake import PROTOCOL
from vfl._session.recording import recording
from vfl._version import __version__
from vfl_crypto.channel import Crossing, Recorder

_LONGEST_LINE = 1 << 16


class Header(Document, tag="vfl/transcript"):
    party: str
    started: datetime.datetime
    release: str
    protocol: int


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    peer: str
    received: bool
    size: Annotated[int, msgspec.Meta(ge=0, le=MAX_MESSAGE_BYTES)]


@contextlib.contextmanager
def keep_transcripts(folder: str | os.PathLike[str]) -> Iterator[list[Path]]:
    """Write each local party's messages to `folder`, for every job started inside this block.

    Each party gets a new file for each job, as large as its traffic. The list that this gives
    grows by their paths. A file has no key, but it has whatever the job opened to its party.
    """
    place, paths = Path(folder).absolute(), []
    check_writable(place / "transcript")

    def start(party: str) -> Recorder:
        paths.append(path := _create(place, party))
        return lambda crossing: _append(path, crossing)

    with recording(start):
        yield paths


def _create(folder: Path, party: str) -> Path:
    now = datetime.datetime.now(datetime.UTC)
    prefix = f"{now:%Y%m%dT%H%M%SZ}-{re.sub(r'[^A-Za-z0-9_-]', '_', party)[:40]}-"
    header = Header(party, now, __version__, PROTOCOL).to_json()
    make_folder(folder)
    with explained("write in", folder):
        descriptor, name = tempfile.mkstemp(".transcript", prefix, folder)
        with os.fdopen(descriptor, "wb") as file:
            file.write(msgspec.json.format(header, indent=-1) + b"\n")
    return Path(name)


def _append(path: Path, crossing: Crossing) -> None:
    # Opened for each message: a job can have more local parties than a process has files.
    entry = _Entry(crossing.peer, crossing.received, len(crossing.data))
    with explained("write", path), path.open("r+b") as file:
        file.seek(0, os.SEEK_END)
        file.writelines([msgspec.json.encode(entry), b"\n", crossing.data])


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[Header, Iterator[Crossing]]]:
    with explained("read", path):
        file = path.open("rb")
    with file:
        header = decode_document(
            file.readline(_LONGEST_LINE), [Header], str(path), "vfl/transcript"
        )
        yield header, _crossings(path, file)


def _crossings(path: Path, file: BinaryIO) -> Iterator[Crossing]:
    while line := file.readline(_LONGEST_LINE):
        if not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            break
        try:
            entry = msgspec.json.decode(line, type=_Entry)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise InputError(f"{path} is damaged at byte {file.tell() - len(line):,}.") from None
        if len(data := file.read(entry.size)) < entry.size:
            break
        yield Crossing(entry.peer, entry.received, data)
    if line:
        text = (
            f"{path} ends within a message: its job is running or was killed, or the file is cut."
        )
        warnings.warn(text, DataWarning, stacklevel=2)
