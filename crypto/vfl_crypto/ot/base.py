"""128 oblivious transfers of random seeds over Curve25519, from which all others are extended.

Guest learns: two seeds for each transfer, and nothing of the host's choices.
Host learns:  the seed that it chose. The other is a hash of a Diffie-Hellman secret.

The host sends two points for each transfer. It knows the logarithm of one, and the other is a
hash to the curve. Both are uniform in the group of prime order.
"""

import hashlib
import os

import numpy as np

from vfl_crypto.blinding import POINT_BYTES, BlindingKey, cut
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.hash_to_curve import hash_to_curve, is_on_curve
from vfl_crypto.ot.extension import SEED_BYTES, Bytes, Encoder, Selector, secret_bits

TRANSFERS = 128
_DOMAIN = b"VFL-OT-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_RO_"
_GENERATOR = (9).to_bytes(POINT_BYTES, "little")


class PointPairs(Message, tag="ot/pairs/1"):
    """Host to guest: two points for each transfer."""

    points: bytes


class SenderKey(Message, tag="ot/key/1"):
    """Guest to host: a fresh X25519 public key."""

    point: bytes


def guest_offer(host: Channel) -> tuple[Encoder, bytes]:
    """Return both seeds of each transfer, and a public value that is new in every run."""
    key, points = BlindingKey(), _points(host.receive(PointPairs).points, 2 * TRANSFERS)
    own, *secrets = key.multiply([_GENERATOR, *points])
    host.send(SenderKey(own))
    seeds = [_seed(at, own, points[at], secret) for at, secret in enumerate(secrets)]
    return Encoder(np.array(seeds[0::2]), np.array(seeds[1::2])), own


def host_choose(guest: Channel) -> tuple[Selector, bytes]:
    """Return one seed of each transfer, chosen at random, and the same public value."""
    choices = secret_bits(TRANSFERS)
    keys = {2 * transfer + int(bit): BlindingKey() for transfer, bit in enumerate(choices)}
    # Each kind is made in one pass, so that the time taken does not depend on the choices.
    known = {at: key.multiply([_GENERATOR])[0] for at, key in keys.items()}
    points = known | {at ^ 1: hash_to_curve(os.urandom(32), _DOMAIN) for at in keys}
    guest.send(PointPairs(b"".join(points[at] for at in range(2 * TRANSFERS))))
    [theirs] = _points(guest.receive(SenderKey).point, 1)
    seeds = [_seed(at, theirs, known[at], *key.multiply([theirs])) for at, key in keys.items()]
    return Selector(choices, np.array(seeds)), theirs


def _points(data: bytes, count: int) -> list[bytes]:
    require(len(data) == count * POINT_BYTES, "the wrong number of points")
    points = cut(data, POINT_BYTES)
    require(all(map(is_on_curve, points)), "a point that is not on the curve")
    return points


def _seed(place: int, guest_point: bytes, host_point: bytes, secret: bytes) -> Bytes:
    context = b"vfl/ot/seed/1" + place.to_bytes(2) + guest_point + host_point
    return np.frombuffer(hashlib.sha256(context + secret).digest(), np.uint8, SEED_BYTES)
