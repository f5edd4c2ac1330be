"""The key holder's encryption randomness, from a table of powers.

For a uniform r, r**n modulo p**2 is uniform in the subgroup of order p - 1. A generator of that
subgroup raised to a uniform exponent below p - 1 has the same distribution, so ciphertexts made
this way are standard Paillier, with no short-exponent assumption.
"""

import functools
import secrets

from gmpy2 import mpz

from vfl_crypto.paillier.split import split


class PowerTable:
    """Every power of one generator that a single byte of the exponent can select."""

    def __init__(self, prime: int, primitive_root: int) -> None:
        self._order = prime - 1
        self._square = mpz(prime) ** 2
        self._lows, self._logs = [], []
        base = pow(mpz(primitive_root), prime, self._square)
        for _ in range(2 * -(-prime.bit_length() // 16)):
            powers = [mpz(1)]
            for _ in range(256):
                powers.append(powers[-1] * base % self._square)
            base = powers.pop()
            lows, logs = split(powers, mpz(prime))
            self._lows.append(lows)
            self._logs.append(logs)

    def random_powers(self, count: int) -> list[tuple[mpz, mpz]]:
        return self.powers([secrets.randbelow(self._order) for _ in range(count)])

    def powers(self, exponents: list[int]) -> list[tuple[mpz, mpz]]:
        """The generator to each exponent, as the first two arguments of `join`."""
        places, square = len(self._lows), self._square
        digits = b"".join(exponent.to_bytes(places, "little") for exponent in exponents)
        products, sums = [mpz(1)] * len(exponents), [mpz(0)] * len(exponents)
        # The whole batch goes through two rows of the table at a time: they stay in the
        # processor's cache, and two half-length factors share one reduction.
        for place in range(0, places, 2):
            pairs = list(zip(digits[place::places], digits[place + 1 :: places], strict=True))
            first, second = self._lows[place : place + 2]
            products = [
                product * (first[i] * second[j]) % square
                for product, (i, j) in zip(products, pairs, strict=True)
            ]
            first, second = self._logs[place : place + 2]
            sums = [total + first[i] + second[j] for total, (i, j) in zip(sums, pairs, strict=True)]
        return list(zip(products, sums, strict=True))


# A worker keeps the tables (12 MB a prime at 2048 bits) from one task to the next.
power_table = functools.lru_cache(maxsize=8)(PowerTable)
