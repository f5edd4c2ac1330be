"""What every kind of sum has in common: who takes part, who is lost, and vectors in pieces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from vfl_crypto.channel import Channel, Message, require, unpack_array
from vfl_crypto.errors import Error, PeerLostError
from vfl_crypto.shares import Integers
from vfl_crypto.workers import even_slices

MAX_CLIENTS = 1024
SIGNATURE_BYTES = 64
_VALUES_PER_MESSAGE = 1 << 21
T = TypeVar("T")


class Vector(Message, tag="sum/vector/1"):
    """A piece of a vector of 64-bit integers: masked, plain, or a decrypted sum."""

    values: bytes


class TooFewClientsError(Error):
    """Fewer clients are left than the threshold."""


@dataclass(frozen=True, repr=False)
class Round:
    """The public facts of one sum."""

    context: bytes
    """A digest of the job, the round and the model. Every key and signature is bound to it."""
    seed: bytes
    """A digest of the job and the round alone, which arranges a sparse graph."""
    clients: list[int]
    threshold: int
    colluders: int
    size: int


@dataclass(frozen=True, repr=False)
class Signer:
    """One client's key for a job, with the others' keys, whose owners the caller has verified."""

    me: int
    key: Ed25519PrivateKey
    others: list[Ed25519PublicKey]

    def sign(self, *parts: bytes) -> bytes:
        return self.key.sign(_framed(parts))

    def check(self, client: int, signature: bytes, *parts: bytes) -> None:
        try:
            self.others[client].verify(signature, _framed(parts))
        except InvalidSignature:
            require(False, "something that another client did not sign for this round and model")


@dataclass(repr=False)
class Clients:
    """The coordinator's channels. A client that is lost stays lost."""

    channels: list[Channel]
    lost: dict[int, PeerLostError] = field(default_factory=dict)

    def live(self) -> list[int]:
        return [client for client in range(len(self.channels)) if client not in self.lost]

    def each(
        self, clients: Iterable[int], step: Callable[[int, Channel], T]
    ) -> Iterator[tuple[int, T]]:
        """Take that step with each client, and skip those that are or become lost."""
        for client in clients:
            if client not in self.lost:
                try:
                    result = step(client, self.channels[client])
                except PeerLostError as error:
                    self.lost[client] = error
                else:
                    yield client, result

    def send(self, clients: Iterable[int], message: Callable[[int], Message]) -> None:
        list(self.each(clients, lambda client, channel: channel.send(message(client))))

    def require_enough(self, left: int, threshold: int) -> None:
        if left < threshold:
            public = (
                f"Only {left} of the parties are left where {threshold} are needed (threshold). A "
                "sum over so few could expose them, so the job stops without revealing it. Run it "
                "again when the others are back."
            )
            reasons = " ".join(str(error) for error in list(self.lost.values())[:3])
            raise TooFewClientsError(f"{public} {reasons}", for_peers=public)


def send_vector(peer: Channel, values: Integers) -> None:
    for piece in even_slices(len(values), _VALUES_PER_MESSAGE):
        peer.send(Vector(values[piece].astype("<i8", copy=False).data))  # type: ignore[arg-type]


def receive_vector(peer: Channel, size: int) -> Integers:
    pieces = [
        unpack_array(peer.receive(Vector).values, "<i8", piece.stop - piece.start)
        for piece in even_slices(size, _VALUES_PER_MESSAGE)
    ]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def add_vectors(clients: Clients, senders: Iterable[int], size: int) -> tuple[Integers, list[int]]:
    """Return the sum, and the clients that are in it."""
    total, counted = np.zeros(size, np.int64), []
    for client, vector in clients.each(senders, lambda _, channel: receive_vector(channel, size)):
        total += vector
        counted.append(client)
    return total, counted


def pack_records(records: dict[int, bytes]) -> bytes:
    """Equally long records, each after its client's number."""
    return b"".join(client.to_bytes(2) + records[client] for client in sorted(records))


def unpack_records(data: bytes, width: int, allowed: Iterable[int]) -> dict[int, bytes]:
    step, known = width + 2, set(allowed)
    require(len(data) % step == 0 and len(data) <= step * len(known), "records of the wrong size")
    records = {
        int.from_bytes(data[at : at + 2]): data[at + 2 : at + step]
        for at in range(0, len(data), step)
    }
    require(len(records) * step == len(data), "a client twice in one list")
    require(records.keys() <= known, "a client that does not belong in that list")
    return records


def pack_clients(clients: Iterable[int]) -> bytes:
    return pack_records(dict.fromkeys(clients, b""))


def _framed(parts: Iterable[bytes]) -> bytes:
    return b"".join(len(part).to_bytes(4) + part for part in parts)
