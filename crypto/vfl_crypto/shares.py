"""Additive shares modulo one 60-bit prime. Either share alone is uniform."""

import math
import os

import numpy as np
from numpy.typing import NDArray

from vfl_crypto import randomness
from vfl_crypto.channel import pack_array, require, unpack_array
from vfl_crypto.errors import EncodingError

MODULUS = (1 << 60) - 3 * (1 << 15) + 1
"""The largest 60-bit prime that is 1 modulo 2**15, as BFV's slots require."""

STATISTICAL_BITS = 40
"""How much wider a statistical mask is than what it hides."""

Integers = NDArray[np.int64]
_LIMB_BITS = 20


def uniform(*shape: int, source: randomness.ByteSource = os.urandom) -> Integers:
    count = math.prod(shape)
    kept = np.empty(0, np.int64)
    while len(kept) < count:
        drawn = (randomness.words(count - len(kept), source) >> 4).astype(np.int64)
        kept = np.concatenate([kept, drawn[drawn < MODULUS]])
    return kept.reshape(shape)


def add(first: Integers, *others: Integers) -> Integers:
    """Sum shares, or signed integers smaller than the modulus."""
    total = first % MODULUS
    for other in others:
        total = (total + other) % MODULUS
    return total


def signed(values: Integers) -> Integers:
    return np.where(values > MODULUS // 2, values - MODULUS, values)


def shifted_left(values: Integers, bits: int) -> Integers:
    return np.asarray((values.astype(object) << bits) % MODULUS, np.int64)


def column_products(columns: Integers, share: Integers) -> Integers:
    """`columns.T @ share` modulo the prime, in limbs that cannot overflow 64 bits."""
    if np.abs(columns).sum(axis=0, dtype=float).max(initial=0) >= 2.0 ** (62 - _LIMB_BITS):
        raise EncodingError("A column is too large to multiply by a share.")
    total = np.zeros(columns.shape[1], object)
    for shift in range(0, MODULUS.bit_length(), _LIMB_BITS):
        limb = (share >> shift) & ((1 << _LIMB_BITS) - 1)
        total += (limb @ columns).astype(object) << shift
    return (total % MODULUS).astype(np.int64)


def to_bytes(values: Integers) -> bytes:
    return pack_array(values, "<i8")


def from_bytes(data: bytes, *shape: int) -> Integers:
    values = unpack_array(data, "<i8", *shape)
    require(((values >= 0) & (values < MODULUS)).all(), "a share outside the modulus")
    return values
