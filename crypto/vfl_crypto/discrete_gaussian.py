"""Exact samples of the discrete Gaussian, from the operating system's randomness.

This is rejection sampling. A candidate's size is `block * width + offset`, where the block is
geometric with ratio 1/2 and the offset uniform, so its probability is known exactly. It is accepted
if a uniform number falls below exp(-size**2 / (2 * variance)) * 2**block / ceiling. Floats settle
that comparison unless it is within 2**-40 of a tie. Then more bits and more precision are taken
until it is certain, so no rounding reaches the result.
"""

import math
import os
import secrets
from fractions import Fraction

import gmpy2
import numpy as np

from vfl_crypto import randomness
from vfl_crypto.shares import Integers

MAX_VARIANCE = 2.0**96
_TIE = 2.0**-40
_CHUNK = 1 << 16
_UNIFORM_BITS = 53


def sample(count: int, variance: float) -> Integers:
    """Integers x with a probability proportional to exp(-x**2 / (2 * variance))."""
    if not 2.0**-10 <= variance <= MAX_VARIANCE:
        raise ValueError("the variance is out of range")
    width = 1 << max(0, math.floor(math.log2(variance) / 2))
    peaks = (2.0**block * math.exp(-((block * width) ** 2) / (2 * variance)) for block in range(8))
    ceiling = max(peaks) * (1 + 2.0**-20)
    samples, filled = np.empty(count, np.int64), 0
    while filled < count:
        accepted = _candidates(min(_CHUNK, 3 * (count - filled) + 8), variance, width, ceiling)
        accepted = accepted[: count - filled]
        samples[filled : filled + len(accepted)] = accepted
        filled += len(accepted)
    return samples


def _candidates(count: int, variance: float, width: int, ceiling: float) -> Integers:
    first, second = randomness.words(2 * count).reshape(2, count)
    blocks = _geometric(count)
    sizes = blocks * width + (first & np.uint64(width - 1)).astype(np.int64)
    negative = (first >> np.uint64(63)).astype(bool)
    uniform = second >> np.uint64(64 - _UNIFORM_BITS)
    probabilities = (
        np.exp(blocks * math.log(2) - np.square(sizes, dtype=float) / (2 * variance)) / ceiling
    )
    margins = probabilities - np.ldexp(uniform.astype(float), -_UNIFORM_BITS)
    accepted = margins > 0
    for at in np.flatnonzero(np.abs(margins) < _TIE):
        factor = Fraction(2 ** int(blocks[at])) / Fraction(ceiling)
        exponent = -Fraction(int(sizes[at]) ** 2) / (2 * Fraction(variance))
        accepted[at] = _is_below(int(uniform[at]), _UNIFORM_BITS, factor, exponent)
    # Zero has two signs, and must be drawn only once.
    accepted &= ~(negative & (sizes == 0))
    return np.asarray(np.where(negative, -sizes, sizes)[accepted])


def _geometric(count: int) -> Integers:
    """The number of zero bits before the first one."""
    bytes_ = np.frombuffer(os.urandom(count), np.uint8)
    zeros = 8 - np.frexp(bytes_.astype(np.float32))[1].astype(np.int64)
    if len(unfinished := np.flatnonzero(bytes_ == 0)):
        zeros[unfinished] += _geometric(len(unfinished))
    return zeros


def _is_below(prefix: int, bits: int, factor: Fraction, exponent: Fraction) -> bool:
    """Whether a uniform number that begins with those bits is below factor * exp(exponent)."""
    while True:
        with gmpy2.context(precision=bits + 128):
            scaled = gmpy2.mul_2exp(gmpy2.mpq(factor) * gmpy2.exp(gmpy2.mpq(exponent)), bits)
            if prefix + 2 <= scaled or scaled <= prefix - 1:
                return bool(prefix < scaled)
        prefix, bits = prefix << 64 | secrets.randbits(64), bits + 64
