"""Shamir's sharing of 32-byte secrets. Client c holds the polynomial's value at c + 1."""

import functools
import math
import secrets
from collections.abc import Iterable, Mapping

from vfl_crypto.channel import require

PRIME = 2**256 + 297
SECRET_BYTES, SHARE_BYTES = 32, 33


def split(secret: bytes, holders: Iterable[int], threshold: int) -> dict[int, bytes]:
    coefficients = [
        *(secrets.randbelow(PRIME) for _ in range(threshold - 1)),
        int.from_bytes(secret),
    ]
    shares = {}
    for holder in holders:
        value = 0
        for coefficient in coefficients:
            value = value * (holder + 1) + coefficient
        shares[holder] = (value % PRIME).to_bytes(SHARE_BYTES)
    return shares


def combine(shares: Mapping[int, bytes], threshold: int) -> bytes:
    holders = tuple(sorted(shares)[:threshold])
    pairs = zip(holders, _weights_at_zero(holders), strict=True)
    secret = sum(int.from_bytes(shares[holder]) * weight for holder, weight in pairs) % PRIME
    require(secret < 1 << 8 * SECRET_BYTES, "shares of no secret")
    return secret.to_bytes(SECRET_BYTES)


@functools.lru_cache(maxsize=16)
def _weights_at_zero(holders: tuple[int, ...]) -> list[int]:
    points = [holder + 1 for holder in holders]
    return [
        math.prod(points) // x * pow(math.prod(y - x for y in points if y != x), -1, PRIME) % PRIME
        for x in points
    ]
