"""Sums under one client's homomorphic key: packed Paillier, or CKKS.

Coordinator learns: ciphertexts, and the sum that the key holder decrypts for it.
Key holder learns:  that sum.
Not covered:        the two together can read every vector, and so can a coordinator that passes
                    one client's ciphertexts off as the sum. Without the key holder, nothing opens.
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.shares import Integers
from vfl_crypto.sums.rounds import Clients, Round, Signer, receive_vector, send_vector
from vfl_crypto.workers import even_slices


class SumKey(Message, tag="sum/key/1"):
    """Key holder to every client, through the coordinator: a fresh public key, signed."""

    key: bytes
    signature: bytes


class EncryptedPiece(Message, tag="sum/encrypted/1"):
    """Client to coordinator: part of its vector. Coordinator to key holder: part of the sum."""

    ciphertexts: bytes


class Scheme(Protocol):
    """A public key, perhaps with its secret. Sums of up to `MAX_CLIENTS` are exact."""

    piece: int
    """The values in one message."""

    def public_key(self) -> bytes: ...
    def encrypt(self, values: Integers) -> bytes: ...
    def load(self, data: bytes, size: int) -> Any: ...
    def add(self, first: Any, second: Any) -> Any: ...
    def save(self, ciphertexts: Any) -> bytes: ...
    def decrypt(self, ciphertexts: Any, size: int) -> Integers: ...


MakeScheme = Callable[[bytes | None], Scheme]
"""From another's public key, or from None with a fresh secret."""


class Coordinator:
    def __init__(self, clients: Clients, holder: int, make: MakeScheme) -> None:
        self._clients, self._holder = clients, holder
        offer = clients.channels[holder].receive(SumKey)
        self._scheme = make(offer.key)
        clients.send(set(clients.live()) - {holder}, lambda _: offer)

    def collect(self, round: Round) -> tuple[Integers, list[int]]:
        scheme = self._scheme
        total: list[Any] = []
        counted: list[int] = []
        arriving = self._clients.each(round.clients, lambda _, peer: _receive(scheme, round, peer))
        for client, pieces in arriving:
            total = list(map(scheme.add, total, pieces)) if counted else pieces
            counted.append(client)
        self._clients.require_enough(len(counted), round.threshold)
        if self._holder in self._clients.lost:
            raise self._clients.lost[self._holder]
        holder = self._clients.channels[self._holder]
        for piece in total:
            holder.send(EncryptedPiece(scheme.save(piece)))
        return receive_vector(holder, round.size), counted


class Client:
    def __init__(self, coordinator: Channel, signer: Signer, holder: int, make: MakeScheme) -> None:
        self._coordinator, self.holds_key = coordinator, signer.me == holder
        if self.holds_key:
            self._scheme = make(None)
            key = self._scheme.public_key()
            coordinator.send(SumKey(key, signer.sign(b"sum key", key)))
        else:
            offer = coordinator.receive(SumKey)
            signer.check(holder, offer.signature, b"sum key", offer.key)
            self._scheme = make(offer.key)

    def contribute(self, round: Round, vector: Integers) -> None:
        # All of it first, so that clients encrypt at the same time.
        runs = even_slices(len(vector), self._scheme.piece)
        pieces = [self._scheme.encrypt(vector[run]) for run in runs]
        for piece in pieces:
            self._coordinator.send(EncryptedPiece(piece))
        if self.holds_key:
            self.decrypt(round)

    def decrypt(self, round: Round) -> None:
        """The key holder's part in a round, even if it is not among that round's clients."""
        require(self.holds_key, "a round to a client that is not in it")
        scheme, peer = self._scheme, self._coordinator
        parts = map(scheme.decrypt, _receive(scheme, round, peer), _sizes(scheme, round))
        send_vector(peer, np.concatenate(list(parts)))


def _sizes(scheme: Scheme, round: Round) -> list[int]:
    return [run.stop - run.start for run in even_slices(round.size, scheme.piece)]


def _receive(scheme: Scheme, round: Round, peer: Channel) -> list[Any]:
    return [scheme.load(peer.receive(EncryptedPiece).ciphertexts, n) for n in _sizes(scheme, round)]
