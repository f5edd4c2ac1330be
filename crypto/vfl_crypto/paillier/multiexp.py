"""Encrypted dot products, by Pippenger's multi-exponentiation."""

from dataclasses import dataclass
from operator import mul
from typing import TYPE_CHECKING, Self

import numpy as np
from gmpy2 import invert, mpz

from vfl_crypto.channel import require
from vfl_crypto.paillier.keys import PublicKey, pack_integers, unpack_integers
from vfl_crypto.paillier.split import from_limbs, join, split
from vfl_crypto.shares import Integers

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BUCKET_COST = 2.5
"""What emptying a bucket costs, in units of adding one base to a bucket."""


@dataclass(frozen=True, repr=False)
class Bases:
    """Ciphertexts in split form, kept as bytes so that they reach a worker cheaply."""

    key: PublicKey
    lows: bytes
    logs: bytes

    @classmethod
    def from_ciphertexts(cls, key: PublicKey, data: bytes, count: int) -> Self:
        try:
            lows, logs = split(key.ciphertexts_from_bytes(data, count), key.n)
        except ZeroDivisionError:
            require(False, "a ciphertext that is not a unit")
        return cls(key, pack_integers(lows, key.bits // 8), pack_integers(logs, key.bits // 8))

    def dot(self, multipliers: Integers) -> list[mpz]:
        """One ciphertext for each column of `multipliers`. They are NOT re-randomised."""
        key = self.key
        lows = unpack_integers(self.lows, key.bits // 8)
        # Buckets need exponents of one sign, so shift them up and divide the shift out after.
        shift = min(0, int(multipliers.min()))
        correction = pow(_product(lows, key.square), shift, key.square) if shift else mpz(1)
        *logs, all_logs = self._summed_logs(np.c_[multipliers - shift, np.ones(len(lows), int)])
        return [
            join(_pippenger(lows, column, key.square) * correction, log + shift * all_logs, key.n)
            for column, log in zip(multipliers.T - shift, logs, strict=True)
        ]

    def _summed_logs(self, exponents: Integers) -> list[mpz]:
        """For each column. In pieces of 16 bits, floats add up 2**21 products exactly."""
        limbs = np.frombuffer(self.logs, "<u2").reshape(len(exponents), -1).astype(np.float64)
        totals = [mpz(0)] * exponents.shape[1]
        for shift in range(0, int(exponents.max()).bit_length(), 16):
            pieces = ((exponents >> shift) & 0xFFFF).astype(np.float64)
            sums = from_limbs((pieces.T @ limbs).astype(np.uint64), 16)
            totals = [total + (part << shift) for total, part in zip(totals, sums, strict=True)]
        return totals

    def sparse_dot(self, weights: "csr_array") -> dict[int, mpz]:
        """One ciphertext for each row of `weights` that is not empty. NOT re-randomised."""
        key = self.key
        lows = unpack_integers(self.lows, key.bits // 8)
        logs = unpack_integers(self.logs, key.bits // 8)

        def power(places: Integers, exponents: Integers) -> mpz:
            return _pippenger([lows[at] for at in places.tolist()], exponents, key.square)

        results = {}
        for row in np.flatnonzero(np.diff(weights.indptr)).tolist():
            entries = slice(weights.indptr[row], weights.indptr[row + 1])
            places, exponents = weights.indices[entries], weights.data[entries]
            below = exponents < 0
            low = power(places[~below], exponents[~below])
            if below.any():
                low *= invert(power(places[below], -exponents[below]), key.square)
            log = sum(map(mul, (logs[at] for at in places.tolist()), exponents.tolist()), mpz(0))
            results[row] = join(low, log, key.n)
        return results


def _product(values: list[mpz], modulus: mpz) -> mpz:
    product = mpz(1)
    for value in values:
        product = product * value % modulus
    return product


def _pippenger(bases: list[mpz], exponents: Integers, modulus: mpz) -> mpz:
    bits = int(exponents.max(initial=0)).bit_length()
    window = min(range(1, 17), key=lambda w: -(-bits // w) * (len(bases) + _BUCKET_COST * 2**w))
    result = mpz(1)
    for place in reversed(range(0, bits, window)):
        digits = (exponents >> place) & ((1 << window) - 1)
        buckets = [mpz(1)] * (int(digits.max()) + 1)
        for base, digit in zip(bases, digits.tolist(), strict=True):
            buckets[digit] = buckets[digit] * base % modulus
        result = pow(result, 1 << window, modulus)
        # A running product takes bucket d into the result d times.
        running = mpz(1)
        for bucket in buckets[:0:-1]:
            running = running * bucket % modulus
            result = result * running % modulus
    return result
