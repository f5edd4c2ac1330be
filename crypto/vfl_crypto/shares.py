"""Additive shares modulo one 60-bit prime. Either share alone is uniform."""

import math
import os
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from vfl_crypto import randomness
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array
from vfl_crypto.errors import EncodingError

if TYPE_CHECKING:  # Loading scipy would slow the start of every worker.
    from scipy.sparse import csr_array

MODULUS = (1 << 60) - 3 * (1 << 15) + 1
"""The largest 60-bit prime that is 1 modulo 2**15, as BFV's slots require."""

STATISTICAL_BITS = 40
"""How much wider a statistical mask is than what it hides."""

Integers = NDArray[np.int64]
_LIMB_BITS = 20


class Share(Message):
    """Base of the messages that carry a vector of values modulo the prime."""

    share: bytes


def uniform(*shape: int, source: randomness.ByteSource = os.urandom) -> Integers:
    count = math.prod(shape)
    kept = np.empty(0, np.int64)
    while len(kept) < count:
        drawn = (randomness.words(count - len(kept), source) >> 4).astype(np.int64)
        kept = np.concatenate([kept, drawn[drawn < MODULUS]])
    return kept.reshape(shape)


def add(first: Integers, *others: Integers) -> Integers:
    """Sum shares, or signed integers smaller than the modulus."""
    result = first % MODULUS
    for other in others:
        result = (result + other) % MODULUS
    return result


def signed(values: Integers) -> Integers:
    return np.where(values > MODULUS // 2, values - MODULUS, values)


def total(values: Integers, axis: int = 0) -> Integers:
    """Sum along an axis, in halves that cannot overflow."""
    high, low = np.divmod(values, 1 << 30)
    return add(shifted_left(np.asarray(high.sum(axis)), 30), low.sum(axis) % MODULUS)


def multiply(first: Integers, second: Integers | int) -> Integers:
    """Products modulo the prime, element by element."""
    first, (high, low) = first % MODULUS, np.divmod(np.asarray(second) % MODULUS, 1 << 30)
    return add(_times_short(_times_short(first, high), np.int64(1 << 30)), _times_short(first, low))


def _times_short(values: Integers, short: Integers | np.int64) -> Integers:
    # Floats find the quotient to within 1. The remainder is then small, so overflow cancels.
    quotient = (values.astype(np.float64) * short / MODULUS).astype(np.int64)
    return (values * short - quotient * MODULUS) % MODULUS


def shifted_left(values: Integers, bits: int) -> Integers:
    return multiply(values, pow(2, bits, MODULUS))


def weighted_sums(weights: "Integers | csr_array", share: Integers) -> Integers:
    """`weights @ share` modulo the prime, in limbs that cannot overflow 64 bits."""
    if abs(weights).sum(axis=1, dtype=float).max(initial=0) >= 2.0 ** (62 - _LIMB_BITS):
        raise EncodingError(
            "A column is too large to multiply by a secret share without overflow. "
            "Clip or rescale columns with extreme values."
        )
    return add(
        *(
            shifted_left(weights @ ((share >> shift) & ((1 << _LIMB_BITS) - 1)), shift)
            for shift in range(0, MODULUS.bit_length(), _LIMB_BITS)
        )
    )


def to_bytes(values: Integers) -> bytes:
    return pack_array(values, "<i8")


def from_bytes(data: bytes, *shape: int) -> Integers:
    values = unpack_array(data, "<i8", *shape)
    require(((values >= 0) & (values < MODULUS)).all(), "a share outside the modulus")
    return values


def send_columns(peer: Channel, kind: type[Share], matrix: Integers) -> None:
    """A message for each column, so that none grows with the width."""
    for column in matrix.T:
        peer.send(kind(to_bytes(column)))


def receive_columns(peer: Channel, kind: type[Share], rows: int, columns: int) -> Integers:
    return np.column_stack([from_bytes(peer.receive(kind).share, rows) for _ in range(columns)])
