"""Keeps ciphertexts on disk until they are needed, so that memory does not grow with them.

The file has no name, and goes with the process. Nothing secret may be put in it.
"""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import msgspec

from vfl_crypto.channel import Message
from vfl_crypto.errors import Error

T = TypeVar("T")
_BYTES_IN_MEMORY = 16 << 20


class Spool(Generic[T]):
    """A sequence of byte strings, or of messages of one kind."""

    def __init__(self, kind: type[T], items: Iterable[T] = ()) -> None:
        self._decoder = msgspec.msgpack.Decoder(kind)
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._ends = [0]
        weakref.finalize(self, self._file.close)
        for item in items:
            self.append(item)

    def append(self, item: T) -> None:
        try:
            self._file.seek(self._ends[-1])
            self._ends.append(self._ends[-1] + self._file.write(msgspec.msgpack.encode(item)))
            self._file.flush()
        except OSError as error:
            raise Error(
                f"Ciphertexts cannot be kept in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room."
            ) from error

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
