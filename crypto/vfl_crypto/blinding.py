"""Diffie-Hellman on X25519: key agreement, and commutative blinding of ids."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from vfl_crypto.channel import require
from vfl_crypto.errors import ProtocolError
from vfl_crypto.hash_to_curve import hash_to_curve, is_on_curve

DOMAIN = b"VFL-PSI-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_RO_"
POINT_BYTES = 32
TAG_BYTES = 12
"""Two sets of 2**28 ids share a false tag with probability 2**-40."""


def cut(data: bytes, width: int) -> list[bytes]:
    return [data[at : at + width] for at in range(0, len(data), width)]


def shared_secret(key: X25519PrivateKey, peer_key: bytes) -> bytes:
    try:
        return key.exchange(X25519PublicKey.from_public_bytes(peer_key))
    except ValueError:
        raise ProtocolError("A peer sent an invalid X25519 key.") from None


@dataclass(frozen=True)
class BlindingKey:
    scalar: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    def blind(self, ids: Sequence[bytes]) -> bytes:
        """A point for each of this party's ids."""
        return b"".join(self.multiply(hash_to_curve(one, DOMAIN) for one in ids))

    def tag(self, blinded: bytes) -> bytes:
        """A short tag for each of the peer's points. Equal ids get equal tags at both parties."""
        points = cut(blinded, POINT_BYTES)
        require(all(map(is_on_curve, points)), "a point that is not on the curve")
        return b"".join(
            hashlib.sha256(b"vfl/psi/tag/1" + point).digest()[:TAG_BYTES]
            for point in self.multiply(points)
        )

    def multiply(self, points: Iterable[bytes]) -> list[bytes]:
        key = X25519PrivateKey.from_private_bytes(self.scalar)
        try:
            return [key.exchange(X25519PublicKey.from_public_bytes(point)) for point in points]
        except ValueError:  # `cryptography` refuses an all-zero result.
            raise ProtocolError("A peer sent a point of low order.") from None
