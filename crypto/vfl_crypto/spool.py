"""Keeps ciphertexts on disk until they are needed, so that memory does not grow with them.

The file has no name, and goes with the process. Nothing secret may be put in it.
"""

import contextlib
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Generic, TypeVar

import msgspec

from vfl_crypto.channel import Message
from vfl_crypto.errors import Error

T = TypeVar("T")
_BYTES_IN_MEMORY = 16 << 20


@contextlib.contextmanager
def temporary_folder_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # With none chosen yet, every folder has failed, and the error lists them.
        folder = tempfile.tempdir or "a temporary folder"
        raise Error(
            f"Ciphertexts cannot be kept in {folder}: {error.strerror or error}. "
            "Set TMPDIR to a folder with more room.",
            for_peers="Its temporary folder is full, or cannot be written.",
        ) from error


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # Closing repeats a write that has failed.
        file.close()


class Spool(Generic[T]):
    """A sequence of byte strings, or of messages of one kind."""

    def __init__(self, kind: type[T], items: Iterable[T] = ()) -> None:
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._ends = [0]
        weakref.finalize(self, _discard, self._file)
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        with temporary_folder_errors():
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(msgspec.msgpack.encode(item)))
            self._file.flush()

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> T:
        self._file.seek(self._ends[index])
        return self._decoder.decode(self._file.read(self._ends[index + 1] - self._ends[index]))

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))


class Keyed:
    """A public key and then ciphertexts under it, as they are sent. It can be read many times."""

    def __init__(self, key: Message, ciphertexts: Iterable[Message]) -> None:
        self._key, self._ciphertexts = key, ciphertexts

    def __iter__(self) -> Iterator[Message]:
        yield self._key
        yield from self._ciphertexts
