"""A faster form for long products modulo m**2.

Every unit is `low * (1 + log * m)` for one `low` and one `log` below m. In a product the logs
add, and multiplying by a half-length `low` costs about half of a full multiplication.
"""

from collections.abc import Sequence

import numpy as np
from gmpy2 import invert, mpz
from numpy.typing import NDArray


def split(values: Sequence[mpz], m: mpz) -> tuple[list[mpz], list[mpz]]:
    """Return the lows and the logs. Raises `ZeroDivisionError` unless all values are units."""
    pairs = [divmod(value, m) for value in values]
    # log = high / low. One inversion serves the whole batch (Montgomery's trick).
    prefixes = [mpz(1)]
    for _, low in pairs:
        prefixes.append(prefixes[-1] * low % m)
    inverse = invert(prefixes.pop(), m)
    logs = []
    for high, low in reversed(pairs):
        logs.append(high * (inverse * prefixes.pop() % m) % m)
        inverse = inverse * low % m
    return [low for _, low in pairs], logs[::-1]


def from_limbs(sums: NDArray[np.uint64], bits: int) -> list[mpz]:
    """A number for each row of limbs, which are `bits` apart and have not passed on their carries.

    Logs only add up, which numpy does many times faster in this form.
    """
    numbers = [mpz(0)] * len(sums)
    for shift in range(0, 64, bits):
        part = (sums >> np.uint64(shift)).astype(f"<u{bits // 8}")
        numbers = [
            number + (mpz.from_bytes(row.tobytes(), "little") << shift)
            for number, row in zip(numbers, part, strict=True)
        ]
    return numbers


def join(low: mpz, log: mpz, m: mpz) -> mpz:
    return low * (1 + log % m * m) % (m * m)
