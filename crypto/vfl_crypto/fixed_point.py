"""Real numbers as integers at a public scale, with the headroom checked before any sum."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vfl_crypto import shares
from vfl_crypto.errors import EncodingError
from vfl_crypto.shares import Integers


@dataclass(frozen=True)
class FixedPoint:
    """Numbers up to `limit` in size, with `bits` binary places.

    Build one for the *result* of a computation: that is the check that it cannot wrap.
    """

    bits: int
    limit: float

    def __post_init__(self) -> None:
        if not 0 < self.limit * 2.0**self.bits < shares.MODULUS // 2:
            raise EncodingError(
                f"Values up to {self.limit:g} with {self.bits} binary places could wrap around "
                "the 60-bit modulus."
            )

    def encode(self, values: ArrayLike) -> Integers:
        numbers = np.asarray(values)
        if numbers.dtype.kind not in "biuf":
            raise EncodingError(f"Only real numbers can be encoded, not {numbers.dtype.name}.")
        numbers = numbers.astype(np.float64)
        if np.isnan(numbers).any():
            raise EncodingError("NaN cannot be encoded.")
        if np.isinf(numbers).any():
            raise EncodingError("Infinity cannot be encoded.")
        if (np.abs(numbers) > self.limit).any():
            raise EncodingError(
                f"A value exceeds the fixed-point limit of {self.limit:g}. "
                "Clip or rescale columns with extreme values."
            )
        return np.asarray(np.rint(np.ldexp(numbers, self.bits)), np.int64)

    def decode(self, *parts: Integers) -> NDArray[np.float64]:
        """Add the shares of a value and read it."""
        numbers = np.ldexp(shares.signed(shares.add(*parts)).astype(np.float64), -self.bits)
        if (np.abs(numbers) > self.limit + 2.0**-self.bits).any():
            raise EncodingError(
                f"A secret-shared sum exceeds its limit of {self.limit:g}, so it may have wrapped "
                "around the modulus and cannot be trusted. Check the tables for extreme values, "
                "and that every party runs the same release."
            )
        return np.asarray(numbers)
