"""The two homomorphic schemes that `encrypted` sums can use."""

from typing import Any

import numpy as np
import tenseal
from gmpy2 import mpz

from vfl_crypto.channel import require
from vfl_crypto.errors import ProtocolError
from vfl_crypto.paillier.batches import PaillierKey, offered_key
from vfl_crypto.paillier.keys import PrivateKey, generate_key
from vfl_crypto.shares import Integers
from vfl_crypto.sums.rounds import MAX_CLIENTS
from vfl_crypto.workers import Workers, even_slices

_CARRY_BITS = MAX_CLIENTS.bit_length()


class Paillier:
    """Signed values side by side, so a sum shows nothing of how many were negative."""

    piece = 1 << 14
    _SLOT_BITS = 64 + _CARRY_BITS

    def __init__(self, key_bits: int, workers: Workers, public_key: bytes | None) -> None:
        self._workers, self._slots = workers, (key_bits - 2) // self._SLOT_BITS
        self._secret: PrivateKey | None = None
        if public_key is None:
            self._secret = generate_key(key_bits)
            self._key = self._secret.public
        else:
            self._key = offered_key(PaillierKey(public_key), key_bits)

    def public_key(self) -> bytes:
        return self._key.to_bytes()

    def encrypt(self, values: Integers) -> bytes:
        plaintexts = [
            sum(v << self._SLOT_BITS * slot for slot, v in enumerate(values[run].tolist()))
            for run in even_slices(len(values), self._slots)
        ]
        tasks = ((self._key.encrypt, plaintexts[run]) for run in even_slices(len(plaintexts), 64))
        return self.save([c for batch in self._workers.map(_apply, tasks) for c in batch])

    def load(self, data: bytes, size: int) -> list[mpz]:
        return self._key.ciphertexts_from_bytes(data, -(-size // self._slots))

    def add(self, first: list[mpz], second: list[mpz]) -> list[mpz]:
        return [a * b % self._key.square for a, b in zip(first, second, strict=True)]

    def save(self, ciphertexts: list[mpz]) -> bytes:
        return self._key.ciphertexts_to_bytes(ciphertexts)

    def decrypt(self, ciphertexts: list[mpz], size: int) -> Integers:
        assert self._secret is not None
        width, values = self._SLOT_BITS, []
        # Lifting every slot above zero repays the borrows, and vanishes modulo 2**64.
        lift = sum(1 << (width * slot + width - 1) for slot in range(self._slots))
        for ciphertext, run in zip(ciphertexts, even_slices(size, self._slots), strict=True):
            plaintext = (self._secret.decrypt(ciphertext) + lift) % int(self._key.n)
            values += [(plaintext >> width * slot) % 2**64 for slot in range(run.stop - run.start)]
        return np.array(values, np.uint64).astype(np.int64)


def _apply(function: Any, values: list[Any]) -> list[Any]:
    return list(map(function, values))


class Ckks:
    """Each value goes as two halves, small enough that a decrypted sum rounds to the exact one.

    Rounding also hides the decryption noise, from which the secret key could be found (Li and
    Micciancio, Eurocrypt 2021). The key holder does see the two halves' sums apart.
    """

    _DEGREE, _PRIME_BITS, _SCALE = 4096, (40, 40, 28), 2.0**30
    piece = _DEGREE // 4

    def __init__(self, public_key: bytes | None) -> None:
        own = tenseal.context(
            tenseal.SCHEME_TYPE.CKKS, self._DEGREE, -1, list(self._PRIME_BITS), n_threads=1
        )
        self._context = own
        if public_key is not None:
            self._context = _checked(tenseal.context_from, public_key, 1)
            agreed = _parameters_id(self._context) == _parameters_id(own)
            usable = agreed and _checked(self._context.has_public_key)
            require(usable, "a CKKS key of other parameters")

    def public_key(self) -> bytes:
        return bytes(self._context.serialize(save_galois_keys=False, save_relin_keys=False))

    def encrypt(self, values: Integers) -> bytes:
        low = values.astype(np.int32).astype(np.int64)
        halves = np.concatenate([low, (values - low) >> 32]).astype(float)
        return self.save(tenseal.ckks_vector(self._context, halves, self._SCALE))

    def load(self, data: bytes, size: int) -> Any:
        vector = _checked(tenseal.ckks_vector_from, self._context, data)
        scales = [ciphertext.scale for ciphertext in vector.ciphertext()]
        require(
            (vector.size(), scales) == (2 * size, [self._SCALE]), "a CKKS vector of the wrong form"
        )
        return vector

    def add(self, first: Any, second: Any) -> Any:
        return _checked(first.add_, second)

    def save(self, ciphertexts: Any) -> bytes:
        return bytes(ciphertexts.serialize())

    def decrypt(self, ciphertexts: Any, size: int) -> Integers:
        halves = np.array(_checked(ciphertexts.decrypt))
        require(len(halves) == 2 * size, "a CKKS vector of the wrong form")
        whole = np.rint(halves)
        exact = (np.abs(halves - whole) < 0.1) & (np.abs(whole) <= MAX_CLIENTS * 2**31)
        require(exact.all(), "a CKKS sum that is not of whole numbers")
        low, high = whole.astype(np.int64).reshape(2, size)
        return np.asarray(low + (high << 32))


def _parameters_id(context: Any) -> Any:
    return context.seal_context().data.key_parms_id()


def _checked(step: Any, *arguments: Any) -> Any:
    """SEAL finds some faults in a peer's object only when it is used."""
    try:
        return step(*arguments)
    except (RuntimeError, ValueError, IndexError, OverflowError, MemoryError):
        raise ProtocolError("A peer sent a malformed CKKS key or ciphertext.") from None
