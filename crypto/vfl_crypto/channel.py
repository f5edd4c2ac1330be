"""Typed, versioned messages, and the channel that turns them into bytes.

Messages hold scalars and byte strings only, so decoding never allocates more than it was sent.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl_crypto.errors import ProtocolError, UndeclaredError


class Message(msgspec.Struct, forbid_unknown_fields=True):
    """Base of everything that leaves a party. A subclass's tag ends in its version."""

    is_greeting: ClassVar[bool] = False
    """Whether it is sent before the job is known, and so needs no declaration."""

    @classmethod
    def tag(cls) -> str:
        return str(cls.__struct_config__.tag)

    def __repr__(self) -> str:
        return f"<{self.tag()}>"


M = TypeVar("M", bound=Message)


class Link(Protocol):
    """Carries whole byte strings to and from one peer, in order."""

    def send(self, data: bytes) -> None: ...
    def receive(self) -> bytes: ...


@dataclass(frozen=True, repr=False)
class Crossing:
    """One message in a party's view, exactly as it crossed."""

    peer: str
    received: bool
    data: bytes


Recorder = Callable[[Crossing], None]


class Channel:
    """One party's end of a conversation with one peer.

    It sends only the messages that its job has declared, and counts those that cross. A send may
    block until the peer reads, so only one side of a protocol streams at a time.
    """

    def __init__(self, link: Link, peer: str, recorders: Sequence[Recorder] = ()) -> None:
        self.peer = peer
        self.bytes_sent = 0
        self.bytes_received = 0
        self.sent: Counter[type[Message]] = Counter()
        self.received: Counter[type[Message]] = Counter()
        self._link = link
        self._recorders = recorders
        self._declared: Container[type[Message]] = ()

    def declare(self, kinds: Container[type[Message]]) -> None:
        """From now on, send these kinds of message and no others."""
        self._declared = kinds

    def send(self, message: Message) -> None:
        kind = type(message)
        if kind not in self._declared and not kind.is_greeting:
            raise UndeclaredError(
                f"vfl stopped before sending {kind.tag()} to {self.peer}, because this job does "
                "not declare that message, so it could reveal more than was agreed. This is a "
                "fault in vfl: please report it."
            )
        data = msgspec.msgpack.encode(message)
        self.sent[kind] += 1
        self.bytes_sent += len(data)
        self._record(data, received=False)
        self._link.send(data)

    def send_all(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.send(message)

    def receive(self, *expected: type[M]) -> M:
        data = self._link.receive()
        self.bytes_received += len(data)
        self._record(data, received=True)
        message = decode(data, *expected, sender=self.peer)
        self.received[type(message)] += 1
        return message

    def _record(self, data: bytes, *, received: bool) -> None:
        for record in self._recorders:
            record(Crossing(self.peer, received, data))


def decode(data: bytes, *expected: type[M], sender: str = "A peer") -> M:
    try:
        message: M = _decoder(expected).decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # The decoder's own text quotes the input, so it stays out of the error.
        names = " or ".join(kind.tag() for kind in expected)
        raise ProtocolError(f"{sender} sent something that is not a valid {names}.") from None
    return message


@functools.cache
def _decoder(expected: tuple[type[Message], ...]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(functools.reduce(operator.or_, expected))


def require(condition: object, fault: str) -> None:
    """Check something that a peer sent. `fault` completes "A peer sent ..."."""
    if not condition:
        raise ProtocolError(f"A peer sent {fault}.")


def pack_array(values: NDArray[Any], dtype: str) -> bytes:
    return values.astype(dtype).tobytes()


def unpack_array(data: bytes, dtype: str, *shape: int) -> NDArray[Any]:
    require(len(data) == np.dtype(dtype).itemsize * math.prod(shape), "an array of the wrong size")
    values = np.frombuffer(data, dtype).reshape(shape)
    require(np.isfinite(values).all(), "a number that is not finite")
    return values


def pack_bits(bits: NDArray[np.bool_]) -> bytes:
    return np.packbits(bits).tobytes()


def unpack_bits(data: bytes, count: int) -> NDArray[np.bool_]:
    return np.unpackbits(unpack_array(data, "u1", -(-count // 8)), count=count).astype(bool)
