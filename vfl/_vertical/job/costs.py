"""What a job's steps will cost, from its public shape. `forecast` adds them up for each model.

Seconds are those of a machine on which one r**n modulo n**2, at 2048 bits, takes `REFERENCE`.
"""

import math
import time
from dataclasses import dataclass

from gmpy2 import mpz

from vfl._vertical.linear.scales import Layout
from vfl_crypto import lattice_columns, row_products

REFERENCE = 0.015


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    """Of CPU, for all parties."""
    traffic: float = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.traffic + other.traffic)

    def __rmul__(self, times: float) -> "Cost":
        return Cost(times * self.seconds, times * self.traffic)


_LATTICE_CIPHERTEXT = Cost(0.030, 557e3)
_LATTICE_PRODUCT = Cost(0.008)
_LATTICE_REPLY = Cost(0.033, 384e3)
_LATTICE_PREPARING, _LATTICE_RELOADING = Cost(0.016), Cost(0.005)
_WINDOW_BITS = 10


def slowness() -> float:
    """This machine's, against the reference. It takes a twentieth of a second to find."""
    modulus, began = (mpz(3) ** 1292) ** 2, time.thread_time()
    for base in range(5, 8):
        pow(modulus // base, mpz(3) ** 1292, modulus + 2)
    return (time.thread_time() - began) / 3 / REFERENCE


def paillier(key_bits: int, ciphertexts: float, products: float, results: float) -> Cost:
    """Rows that are encrypted, multiplications modulo n**2, and sums that go back masked."""
    size = key_bits / 2048
    seconds = (6e-4 * ciphertexts + 0.019 * results) * size**2.7 + 6e-6 * products * size**1.7
    return Cost(seconds, (ciphertexts + results) * key_bits / 4)


def encrypting(layout: Layout) -> Cost:
    if isinstance(layout, lattice_columns.Layout):
        return layout.tiles * (_LATTICE_CIPHERTEXT + layout.is_prepared * _LATTICE_PREPARING)
    return paillier(layout.key_bits, layout.strips * layout.rows / layout.folds, 0, 0)


def multiplying(layout: Layout, multipliers: int, bits: int) -> Cost:
    if isinstance(layout, lattice_columns.Layout):
        products = layout.tiles * math.ceil(multipliers / layout.lanes)
        replies = len(layout.replies(multipliers)) * _LATTICE_REPLY
        return products * _LATTICE_PRODUCT + layout.tiles * _LATTICE_RELOADING + replies
    sums, windows = multipliers * layout.strips, math.ceil(bits / _WINDOW_BITS)
    return paillier(layout.key_bits, 0, sums * layout.rows * windows, sums * layout.folds)


def row_product(rows: int, terms: int) -> Cost:
    ciphertexts, replies = row_products.counts(rows, terms)
    return ciphertexts * (_LATTICE_CIPHERTEXT + _LATTICE_PRODUCT) + replies * _LATTICE_REPLY
