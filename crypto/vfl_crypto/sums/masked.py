"""Secure aggregation with pairwise and self masks (Bonawitz et al., CCS 2017).

Coordinator learns: who took part in each stage, and the sum of the survivors' vectors. Below the
                    threshold it learns no sum.
Client learns:      who took part in each stage.
Not covered:        what the sum shows. With two clients, each can take away its own vector.

Clients sign their keys, so a malicious coordinator cannot impersonate one. They also sign the list
of survivors, so it cannot get both of a client's secrets by telling clients different lists.
"""

import os
from dataclasses import dataclass

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from vfl_crypto.blinding import shared_secret
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.errors import ProtocolError
from vfl_crypto.shares import Integers
from vfl_crypto.sums import shamir
from vfl_crypto.sums.graph import Graph
from vfl_crypto.sums.rounds import (
    SIGNATURE_BYTES,
    Clients,
    Round,
    Signer,
    add_vectors,
    pack_clients,
    pack_records,
    send_vector,
    unpack_records,
)

_KEY_BYTES = 32
_ADVERT_BYTES = 2 * _KEY_BYTES + SIGNATURE_BYTES
_SEALED_BYTES = 2 * shamir.SHARE_BYTES + 16
_BLOCK = 1 << 14
"""Values masked at a time, so that the keystream never leaves the processor's cache."""
_ZEROS = memoryview(bytes(8 * _BLOCK))


class Adverts(Message, tag="sum/adverts/1"):
    """A client's two fresh public keys and its signature. Then back, those of its neighbours."""

    records: bytes


class SealedShares(Message, tag="sum/sealed-shares/1"):
    """Shares of a client's two secrets, each sealed for one neighbour. Then back, those for it."""

    records: bytes


class Survivors(Message, tag="sum/survivors/1"):
    """Coordinator to client: whose masked vectors arrived."""

    records: bytes


class Confirmations(Message, tag="sum/confirmations/1"):
    """A client's signature on that list. Then back, those of its neighbours."""

    records: bytes


class Revealed(Message, tag="sum/revealed/1"):
    """Client to coordinator: a share of each survivor's self mask, or each dropout's mask key."""

    records: bytes


@dataclass(frozen=True)
class Coordinator:
    clients: Clients

    def collect(self, round: Round) -> tuple[Integers, list[int]]:
        clients, graph = self.clients, Graph(round)

        def gather(
            senders: list[int], kind: type["_Listing"], width: int, *, own: bool = False
        ) -> dict[int, dict[int, bytes]]:
            def receive(client: int, channel: Channel) -> dict[int, bytes]:
                allowed = [client] if own else graph.holders(client)
                records = unpack_records(channel.receive(kind).records, width, allowed)
                require(records, "an empty list")
                return records

            answers = dict(clients.each(senders, receive))
            clients.require_enough(len(answers), round.threshold)
            return answers

        def pass_on(kind: type["_Listing"], own: dict[int, dict[int, bytes]]) -> None:
            def of_neighbours(client: int) -> Message:
                return kind(pack_records({c: own[c][c] for c in graph.holders(client) if c in own}))

            clients.send(own, of_neighbours)

        adverts = gather(round.clients, Adverts, _ADVERT_BYTES, own=True)
        pass_on(Adverts, adverts)
        sealed = gather(list(adverts), SealedShares, _SEALED_BYTES)

        def sealed_for(client: int) -> Message:
            senders = [c for c in graph.holders(client) if client in sealed.get(c, ())]
            return SealedShares(pack_records({c: sealed[c][client] for c in senders}))

        clients.send(sealed, sealed_for)
        total, survivors = add_vectors(clients, sealed, round.size)
        clients.require_enough(len(survivors), round.threshold)
        clients.send(survivors, lambda _: Survivors(pack_clients(survivors)))
        confirmations = gather(survivors, Confirmations, SIGNATURE_BYTES, own=True)
        pass_on(Confirmations, confirmations)
        revealed = gather(list(confirmations), Revealed, shamir.SHARE_BYTES)

        masks, alive = [], set(survivors)
        for client in sealed:
            holders = graph.holders(client)
            found = {h: revealed[h][client] for h in holders if client in revealed.get(h, ())}
            clients.require_enough(len(found), graph.threshold)
            secret = shamir.combine(found, graph.threshold)
            if client in alive:
                masks.append((_derive(secret, round, b"self", client), -1))
                continue
            # Add the masks that the dropout would have added, which cancel its neighbours'.
            key = X25519PrivateKey.from_private_bytes(secret)
            for other in alive.intersection(holders):
                masks.append(_pair_mask(key, adverts[other][other], round, client, other))
        _apply_masks(total, masks)
        return total, survivors


@dataclass(frozen=True)
class Client:
    coordinator: Channel
    signer: Signer

    def contribute(self, round: Round, vector: Integers) -> None:
        coordinator, signer, me, graph = self.coordinator, self.signer, self.signer.me, Graph(round)
        sealing_key, mask_key = X25519PrivateKey.generate(), X25519PrivateKey.generate()
        keys = b"".join(key.public_key().public_bytes_raw() for key in (sealing_key, mask_key))
        advert = keys + signer.sign(b"advert", round.context, keys)
        coordinator.send(Adverts(pack_records({me: advert})))

        adverts = unpack_records(
            coordinator.receive(Adverts).records, _ADVERT_BYTES, graph.holders(me)
        )
        require(len(adverts) >= graph.threshold and adverts.pop(me, b"") == advert, "too few keys")
        seen = {keys[:_KEY_BYTES], keys[_KEY_BYTES:]}
        for other, theirs in adverts.items():
            their_keys, signature = theirs[: 2 * _KEY_BYTES], theirs[2 * _KEY_BYTES :]
            signer.check(other, signature, b"advert", round.context, their_keys)
            seen |= {their_keys[:_KEY_BYTES], their_keys[_KEY_BYTES:]}
        require(len(seen) == 2 * len(adverts) + 2, "the same key twice")

        self_secret = os.urandom(shamir.SECRET_BYTES)
        self_shares, key_shares = (
            shamir.split(secret, [me, *adverts], graph.threshold)
            for secret in (self_secret, mask_key.private_bytes_raw())
        )
        agreed = {
            other: shared_secret(sealing_key, adverts[other][:_KEY_BYTES]) for other in adverts
        }
        sealed = {
            other: _box(agreed[other], round, me, other).encrypt(
                bytes(12), self_shares[other] + key_shares[other], None
            )
            for other in adverts
        }
        coordinator.send(SealedShares(pack_records(sealed)))

        held = {me: self_shares[me] + key_shares[me]}
        arrived = unpack_records(coordinator.receive(SealedShares).records, _SEALED_BYTES, adverts)
        for other, box in arrived.items():
            try:
                held[other] = _box(agreed[other], round, other, me).decrypt(bytes(12), box, None)
            except InvalidTag:
                raise ProtocolError("A peer sent shares that their client did not seal.") from None
        require(len(held) >= graph.threshold, "too few shares")
        masks = [_pair_mask(mask_key, adverts[other], round, me, other) for other in arrived]
        masked = vector.astype(np.int64)
        _apply_masks(masked, [*masks, (_derive(self_secret, round, b"self", me), 1)])
        send_vector(coordinator, masked)

        survivors = set(unpack_records(coordinator.receive(Survivors).records, 0, round.clients))
        near = survivors.intersection(graph.holders(me))
        require(len(survivors) >= round.threshold and me in near, "too few survivors")
        require(near <= held.keys(), "a survivor that sent no shares")
        listed = b"survivors", round.context, pack_clients(survivors)
        coordinator.send(Confirmations(pack_records({me: signer.sign(*listed)})))

        signatures = unpack_records(
            coordinator.receive(Confirmations).records, SIGNATURE_BYTES, near
        )
        require(len(signatures) >= graph.threshold, "too few confirmations")
        for other, signature in signatures.items():
            signer.check(other, signature, *listed)
        # One share of each client, never both.
        half = shamir.SHARE_BYTES
        chosen = {c: both[:half] if c in survivors else both[half:] for c, both in held.items()}
        coordinator.send(Revealed(pack_records(chosen)))


_Listing = Adverts | SealedShares | Confirmations | Revealed


def _derive(secret: bytes, round: Round, purpose: bytes, *clients: int) -> bytes:
    info = b"vfl/1/sum/" + purpose + round.context + b"".join(c.to_bytes(2) for c in clients)
    return HKDF(SHA256(), 32, salt=None, info=info).derive(secret)


def _box(secret: bytes, round: Round, sender: int, receiver: int) -> AESGCM:
    """Each key seals one message, so its nonce can be fixed."""
    return AESGCM(_derive(secret, round, b"seal", sender, receiver))


def _pair_mask(
    key: X25519PrivateKey, advert: bytes, round: Round, own: int, other: int
) -> tuple[bytes, int]:
    secret = shared_secret(key, advert[_KEY_BYTES : 2 * _KEY_BYTES])
    return _derive(secret, round, b"pair", *sorted([own, other])), 1 if own < other else -1


def _apply_masks(values: Integers, masks: list[tuple[bytes, int]]) -> None:
    """Add or take away each key's AES-256-CTR stream, in place and modulo 2**64."""
    streams = [
        (Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor(), sign) for key, sign in masks
    ]
    buffer = bytearray(8 * _BLOCK + 16)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        zeros, mask = _ZEROS[: block.nbytes], np.frombuffer(buffer, "<i8", len(block))
        for stream, sign in streams:
            stream.update_into(zeros, buffer)
            (np.add if sign > 0 else np.subtract)(block, mask, out=block)
