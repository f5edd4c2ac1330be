"""The key holder's encryption randomness, from a table of powers.

For a uniform r, r**n modulo p**2 is uniform in the subgroup of order p - 1. A generator of that
subgroup raised to a uniform exponent below p - 1 has the same distribution, so ciphertexts made
this way are standard Paillier, with no short-exponent assumption.
"""

import functools
import secrets

import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray

from vfl_crypto.paillier.split import from_limbs, split


class PowerTable:
    """Every power of one generator that a single byte of the exponent can select."""

    def __init__(self, prime: int, primitive_root: int) -> None:
        self._order = prime - 1
        self._square = mpz(prime) ** 2
        self._lows: list[list[mpz]] = []
        self._logs: list[NDArray[np.uint32]] = []
        width = 4 * -(-prime.bit_length() // 32)
        base = pow(mpz(primitive_root), prime, self._square)
        for _ in range(2 * -(-prime.bit_length() // 16)):
            powers = [mpz(1)]
            for _ in range(256):
                powers.append(powers[-1] * base % self._square)
            base = powers.pop()
            lows, logs = split(powers, mpz(prime))
            self._lows.append(lows)
            limbs = b"".join(log.to_bytes(width, "little") for log in logs)
            self._logs.append(np.frombuffer(limbs, "<u4").reshape(len(logs), -1))

    def random_powers(self, count: int) -> list[tuple[mpz, mpz]]:
        return self.powers([secrets.randbelow(self._order) for _ in range(count)])

    def powers(self, exponents: list[int]) -> list[tuple[mpz, mpz]]:
        """The generator to each exponent, as the first two arguments of `join`."""
        places, square = len(self._lows), self._square
        digits = b"".join(exponent.to_bytes(places, "little") for exponent in exponents)
        products = [mpz(1)] * len(exponents)
        # The whole batch goes through two rows of the table at a time: they stay in the
        # processor's cache, and two half-length factors share one reduction.
        for place in range(0, places, 2):
            first, second = self._lows[place : place + 2]
            chosen = zip(products, digits[place::places], digits[place + 1 :: places], strict=True)
            products = [product * (first[i] * second[j]) % square for product, i, j in chosen]
        sums = np.zeros((len(exponents), self._logs[0].shape[1]), np.uint64)
        for place, logs in enumerate(self._logs):
            sums += logs[np.frombuffer(digits[place::places], np.uint8)]
        return list(zip(products, from_limbs(sums, 32), strict=True))


# A worker keeps the tables (10 MB a prime at 2048 bits) from one task to the next.
power_table = functools.lru_cache(maxsize=8)(PowerTable)
