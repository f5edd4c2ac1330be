"""Random primes that come with a verified primitive root."""

import itertools
import secrets

import gmpy2
from gmpy2 import mpz

_COFACTOR_BITS = 24
_PRIMALITY_ROUNDS = 40


def prime_with_root(bits: int) -> tuple[int, int]:
    """Return a prime p, with its top two bits set, and a generator of the units modulo p.

    p - 1 is a large random prime times a small cofactor, so its factorisation is known.
    """
    large_bits = bits - _COFACTOR_BITS
    large = int(gmpy2.next_prime(secrets.randbits(large_bits - 1) | 1 << (large_bits - 1)))
    least, most = (3 << (bits - 2)) // (2 * large) + 1, ((1 << bits) - 2) // (2 * large)
    while True:
        cofactor = 2 * (least + secrets.randbelow(most - least + 1))
        prime = cofactor * large + 1
        if gmpy2.is_prime(prime, _PRIMALITY_ROUNDS):
            return prime, _primitive_root(prime, {large, *_prime_factors(cofactor)})


def _primitive_root(prime: int, factors: set[int]) -> int:
    return next(
        candidate
        for candidate in itertools.count(2)
        if all(pow(mpz(candidate), (prime - 1) // factor, prime) != 1 for factor in factors)
    )


def _prime_factors(number: int) -> set[int]:
    factors = set()
    divisor = 2
    while divisor * divisor <= number:
        if number % divisor:
            divisor += 1
        else:
            factors.add(divisor)
            number //= divisor
    return factors | {number}
