"""RFC 9380's suite curve25519_XMD:SHA-512_ELL2_RO_, giving the u-coordinate that X25519 takes.

A bare hash would land on the curve's twist half the time, and that bit of an id survives
blinding. The arithmetic is not constant-time.
"""

import hashlib

from gmpy2 import invert, legendre, mpz

P = mpz(2**255 - 19)
A = mpz(486662)
_FIELD_BYTES = 48
_SQRT_MINUS_ONE = pow(mpz(2), (P - 1) // 4, P)
_SQRT_EXPONENT = (P + 3) // 8


def expand_message_xmd(message: bytes, domain: bytes, length: int) -> bytes:
    """Section 5.3.1, with SHA-512."""
    suffix = domain + bytes([len(domain)])
    seed = hashlib.sha512(bytes(128) + message + length.to_bytes(2) + b"\0" + suffix).digest()
    block = output = hashlib.sha512(seed + b"\1" + suffix).digest()
    while len(output) < length:
        mixed = (int.from_bytes(seed) ^ int.from_bytes(block)).to_bytes(64)
        block = hashlib.sha512(mixed + bytes([len(output) // 64 + 1]) + suffix).digest()
        output += block
    return output[:length]


def hash_to_curve(message: bytes, domain: bytes) -> bytes:
    uniform = expand_message_xmd(message, domain, 2 * _FIELD_BYTES)
    u0, v0 = _elligator2(mpz.from_bytes(uniform[:_FIELD_BYTES], "big") % P)
    u1, v1 = _elligator2(mpz.from_bytes(uniform[_FIELD_BYTES:], "big") % P)
    # The two points' sum, as the fraction x / z. Their u's collide with probability 2**-252.
    z = (u1 - u0) ** 2 % P
    x = ((v1 - v0) ** 2 - (A + u0 + u1) * z) % P
    for _ in range(3):  # Clear the cofactor, 8.
        xx, zz, xz = x * x, z * z, x * z
        x, z = (xx - zz) ** 2 % P, 4 * xz * (xx + A * xz + zz) % P
    return int(x * invert(z, P) % P).to_bytes(32, "little")


def is_on_curve(point: bytes) -> bool:
    u = mpz.from_bytes(point, "little")
    return bool(u < P and legendre(_v_squared(u), P) == 1)


def _v_squared(u: mpz) -> mpz:
    return u * (u * (u + A) + 1) % P


def _elligator2(element: mpz) -> tuple[mpz, mpz]:
    """Section 6.7.1, with Z = 2. The denominator is never zero, as -1/2 is not a square."""
    u = -A * invert(1 + 2 * element * element, P) % P
    square, parity = _v_squared(u), 1
    if legendre(square, P) == -1:
        u = (-u - A) % P
        square, parity = _v_squared(u), 0
    v = pow(square, _SQRT_EXPONENT, P)
    if v * v % P != square:
        v = v * _SQRT_MINUS_ONE % P
    return u, v if v % 2 == parity else -v % P
