"""Plaintext packing: several signed values side by side in one Paillier plaintext."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from vfl_crypto.channel import require
from vfl_crypto.errors import EncodingError
from vfl_crypto.shares import MODULUS, STATISTICAL_BITS


@dataclass(frozen=True, repr=False)
class Packing:
    """Slots wide enough for a sum of size up to `bound`, and for the mask that hides it."""

    key_bits: int
    bound: int

    def __post_init__(self) -> None:
        if self.slots < 1:
            raise EncodingError("A masked sum of this size does not fit in one plaintext.")

    @property
    def _mask_bits(self) -> int:
        # Wider than the prime too, so that a mask reduces to a uniform share.
        return max(2 * self.bound, MODULUS).bit_length() + STATISTICAL_BITS

    @property
    def slot_bits(self) -> int:
        return self._mask_bits + 1

    @property
    def slots(self) -> int:
        return (self.key_bits - 1) // self.slot_bits

    def pack(self, values: Sequence[int]) -> int:
        """A negative value borrows from its neighbour, which adding a mask repays."""
        plaintext, width = 0, self.slot_bits
        for value in reversed(values):
            plaintext = (plaintext << width) + value
        return plaintext

    def draw_masks(self) -> list[int]:
        """One mask for every slot, used or not. Each also lifts its slot above zero."""
        return [self.bound + secrets.randbits(self._mask_bits) for _ in range(self.slots)]

    def unpack(self, plaintext: int) -> list[int]:
        """The slots of a plaintext to which masks were added."""
        width = self.slot_bits
        require(plaintext >> (width * self.slots) == 0, "a plaintext that overflows its slots")
        return [(plaintext >> (width * slot)) & ((1 << width) - 1) for slot in range(self.slots)]
