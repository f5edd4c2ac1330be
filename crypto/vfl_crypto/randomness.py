"""Secret random values, from the operating system or a stream cipher keyed by it."""

import math
import os
from collections.abc import Callable

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from numpy.typing import NDArray

ByteSource = Callable[[int], bytes]


def key_stream(secret: bytes, purpose: bytes) -> ByteSource:
    """A stream that holders of `secret` can each read. It only moves forward, so never repeats."""
    key = HKDF(SHA256(), 32, salt=None, info=purpose).derive(secret)
    cipher = Cipher(algorithms.ChaCha20(key, nonce=bytes(16)), mode=None).encryptor()
    return lambda size: cipher.update(bytes(size))


def words(count: int, source: ByteSource = os.urandom) -> NDArray[np.uint64]:
    return np.frombuffer(source(8 * count), "<u8")


def permutation(size: int) -> NDArray[np.intp]:
    # Sorting by 128-bit keys: a tie, which would keep the input's order, does not happen.
    return np.lexsort(words(2 * size).reshape(2, size))


def normal(*shape: int) -> NDArray[np.float64]:
    uniform = ((words(2 * math.prod(shape)) >> 12) + 0.5).reshape(2, *shape) / 2.0**52
    return np.asarray(np.sqrt(-2 * np.log(uniform[0])) * np.cos(2 * np.pi * uniform[1]))


def rotation(size: int) -> NDArray[np.float64]:
    """A uniformly distributed orthogonal matrix."""
    q, r = np.linalg.qr(normal(size, size))
    return np.asarray(q * np.sign(np.diag(r)))
