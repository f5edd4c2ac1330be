"""Paillier keys, encryption and decryption."""

import itertools
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import gmpy2
from gmpy2 import mpz

from vfl_crypto.channel import require
from vfl_crypto.errors import SharedError
from vfl_crypto.paillier.fixed_base import power_table
from vfl_crypto.paillier.split import join

_COFACTOR_BITS = 24
_PRIMALITY_ROUNDS = 40
KEY_BITS = range(2048, 4096 + 1, 256)
_SMALL_PRIMES = gmpy2.primorial(10_000)


def check_key_bits(bits: int) -> None:
    if bits not in KEY_BITS:
        raise SharedError(
            f"A Paillier key of {bits} bits is refused. Use {KEY_BITS[0]} to {KEY_BITS[-1]} bits, "
            f"in steps of {KEY_BITS.step}: smaller keys are too weak, and larger ones too slow."
        )


@dataclass(frozen=True)
class PublicKey:
    n: mpz = field(repr=False)

    def __post_init__(self) -> None:
        check_key_bits(self.bits)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        key = cls(mpz.from_bytes(data, "big"))
        require(gmpy2.gcd(key.n, _SMALL_PRIMES) == 1, "a Paillier key with a small factor")
        return key

    def to_bytes(self) -> bytes:
        return int(self.n).to_bytes(self.bits // 8)

    @property
    def bits(self) -> int:
        return int(self.n.bit_length())

    @cached_property
    def square(self) -> mpz:
        return self.n * self.n

    def encrypt(self, plaintext: int) -> mpz:
        """Encrypt with a fresh uniform r**n. Multiplying by the result re-randomises."""
        r = mpz(1 + secrets.randbelow(int(self.n) - 1))
        return join(pow(r, self.n, self.square), mpz(plaintext), self.n)

    def ciphertexts_to_bytes(self, ciphertexts: Iterable[mpz]) -> bytes:
        return pack_integers(ciphertexts, self.bits // 4)

    def ciphertexts_from_bytes(self, data: bytes, count: int) -> list[mpz]:
        require(len(data) == count * self.bits // 4, "the wrong number of Paillier ciphertexts")
        ciphertexts = unpack_integers(data, self.bits // 4)
        require(all(0 < c < self.square for c in ciphertexts), "a ciphertext out of range")
        return ciphertexts


@dataclass(frozen=True)
class PrivateKey:
    p: int = field(repr=False)
    q: int = field(repr=False)
    roots: tuple[int, int] | None = field(default=None, repr=False)
    """Primitive roots of p and q. A key made elsewhere has none, and encrypts without tables."""

    @cached_property
    def public(self) -> PublicKey:
        return PublicKey(mpz(self.p) * self.q)

    def encrypt(self, plaintexts: Sequence[int]) -> list[mpz]:
        """Encrypt integers modulo n, working modulo p**2 and q**2 apart."""
        if self.roots is None:
            return [self.public.encrypt(plaintext) for plaintext in plaintexts]
        mod_p = _encrypt_modulo(plaintexts, self.p, self.roots[0], self.q)
        mod_q = _encrypt_modulo(plaintexts, self.q, self.roots[1], self.p)
        p_square, q_square = mpz(self.p) ** 2, mpz(self.q) ** 2
        lift = gmpy2.invert(q_square, p_square)
        return [b + (a - b) * lift % p_square * q_square for a, b in zip(mod_p, mod_q, strict=True)]

    def decrypt(self, ciphertext: mpz) -> int:
        """The plaintext, from 0 to n - 1."""
        require(gmpy2.gcd(ciphertext, self.public.n) == 1, "a ciphertext that is not a unit")
        p, q = mpz(self.p), mpz(self.q)
        mod_p, mod_q = _decrypt_modulo(ciphertext, p, q), _decrypt_modulo(ciphertext, q, p)
        return int(mod_q + (mod_p - mod_q) * gmpy2.invert(q, p) % p * q)


def generate_key(bits: int) -> PrivateKey:
    check_key_bits(bits)
    (p, root_p), (q, root_q) = prime_with_root(bits // 2), prime_with_root(bits // 2)
    return PrivateKey(p, q, (root_p, root_q))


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


def _encrypt_modulo(plaintexts: Sequence[int], prime: int, root: int, other: int) -> list[mpz]:
    noises = power_table(prime, root).random_powers(len(plaintexts))
    modulus, cofactor = mpz(prime), mpz(other)
    # Modulo prime**2, the factor 1 + plaintext * n has the log plaintext * other.
    return [
        join(low, log + plaintext * cofactor, modulus)
        for (low, log), plaintext in zip(noises, plaintexts, strict=True)
    ]


def _decrypt_modulo(ciphertext: mpz, prime: mpz, other: mpz) -> mpz:
    # The power removes the randomness and leaves 1 + plaintext * (prime - 1) * n.
    log = (pow(ciphertext, prime - 1, prime * prime) - 1) // prime
    return log * gmpy2.invert(-other, prime) % prime


def pack_integers(values: Iterable[mpz], width: int) -> bytes:
    return b"".join(value.to_bytes(width, "little") for value in values)


def unpack_integers(data: bytes, width: int) -> list[mpz]:
    return [mpz.from_bytes(data[at : at + width], "little") for at in range(0, len(data), width)]
