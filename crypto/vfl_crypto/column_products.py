"""Shares of `multipliers.T @ columns`, under Paillier, when two parties hold one matrix each.

The owner encrypts its columns once, packed along each row. The other party can then multiply
them by any number of vectors, masking and re-randomising each result.

Owner learns:      masked sums, each within 2**-40 of independent of the multipliers.
Multiplier learns: the public key and ciphertexts.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from gmpy2 import mpz

from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.errors import EncodingError
from vfl_crypto.paillier import batches
from vfl_crypto.paillier.batches import PaillierKey
from vfl_crypto.paillier.keys import PrivateKey, PublicKey, generate_key
from vfl_crypto.paillier.multiexp import Bases
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.shares import MODULUS, Integers, add
from vfl_crypto.spool import Keyed, Spool
from vfl_crypto.workers import Tick, Workers, even_slices, no_tick

_ROWS_PER_MESSAGE = 1024
_ROWS_PER_PRODUCT = 32768
_FEWEST_FOLDED_ROWS = 2048
_TERMS_PER_TASK = 1 << 20
"""Rows times bits times multipliers: about half a second of work."""


class EncryptedRows(Message, tag="paillier/rows/1"):
    """Owner to multiplier: one ciphertext a row, for a run of rows and a strip of columns."""

    ciphertexts: bytes


class MaskedProducts(Message, tag="paillier/masked-products/1"):
    """Multiplier to owner: re-randomised sums with a fresh mask in every slot."""

    ciphertexts: bytes


@dataclass(frozen=True)
class Layout:
    """What both parties know of the encrypted matrix.

    The two bounds are on a column's root mean square. Each party checks its own, and by
    Cauchy-Schwarz no sum can then leave its slot.
    """

    key_bits: int
    rows: int
    columns: int
    column_rms: int
    multiplier_rms: int = field(repr=False)
    """It is public, but can be as long as a share, which no `repr` may seem to show."""

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.key_bits, self.rows * self.column_rms * self.multiplier_rms)

    @property
    def folds(self) -> int:
        """Rows in a ciphertext. A narrow matrix is cut into that many runs, set side by side.

        Each run then meets every run of a multiplier. The mismatched sums stay masked for good.
        """
        return max(1, min(self.packing.slots // self.columns, self.rows // _FEWEST_FOLDED_ROWS))

    @property
    def strips(self) -> int:
        """Ciphertexts in a row."""
        return math.ceil(self.columns / self.packing.slots)

    def fold(self, matrix: Integers) -> Integers:
        padded = np.pad(matrix, [(0, -self.rows % self.folds), (0, 0)])
        return np.hstack(np.split(padded, self.folds))

    def blocks(self) -> list[tuple[int, slice]]:
        """The strip and the folded rows of each multi-exponentiation."""
        runs = even_slices(math.ceil(self.rows / self.folds), _ROWS_PER_PRODUCT)
        return [(strip, rows) for strip in range(self.strips) for rows in runs]

    def pieces(self) -> list[tuple[int, slice]]:
        """The strip and the rows of each `EncryptedRows` message."""
        return [(strip, piece) for strip, rows in self.blocks() for piece in _pieces(rows)]

    def as_share(self, slots: Integers) -> Integers:
        """Gather the slots of each result into a share, with a row for each multiplier."""
        by_run = slots.reshape(self.folds, -1, self.strips * self.packing.slots)
        width = self.columns
        return add(*(sums[:, run * width : (run + 1) * width] for run, sums in enumerate(by_run)))

    def encrypt(
        self, columns: Integers, workers: Workers, tick: Tick = no_tick
    ) -> tuple["Owner", Keyed]:
        """Make a key, and the messages that give the other party `columns` under it."""
        _check_size(columns, self.rows, self.column_rms)
        key = generate_key(self.key_bits)
        packing, pieces, folded = self.packing, self.pieces(), self.fold(columns)
        tasks = (
            (key, packing, folded[rows, strip * packing.slots : (strip + 1) * packing.slots])
            for strip, rows in pieces
        )
        encrypted = Spool(EncryptedRows)
        for ciphertexts in workers.map(batches.encrypt_rows, tasks):
            encrypted.append(EncryptedRows(ciphertexts))
            tick(len(encrypted) / len(pieces))
        return Owner(self, key), Keyed(PaillierKey(key.public.to_bytes()), encrypted)

    def receive_columns(self, owner: Channel) -> Keyed:
        """The messages that `encrypt` made, ready to be used or passed on."""
        offered, encrypted = owner.receive(PaillierKey), Spool(EncryptedRows)
        key = batches.offered_key(offered, self.key_bits)
        for _, rows in self.pieces():
            encrypted.append(message := owner.receive(EncryptedRows))
            size = (rows.stop - rows.start) * key.bits // 4
            require(len(message.ciphertexts) == size, "the wrong number of Paillier ciphertexts")
        return Keyed(offered, encrypted)

    def multiplier(self, messages: Iterable[Message], workers: Workers) -> "Multiplier":
        return Multiplier(self, messages, workers)

    def receive_products(self, peer: Channel, multipliers: int) -> list[MaskedProducts]:
        return [peer.receive(MaskedProducts)]


@dataclass(frozen=True)
class Owner:
    layout: Layout
    _key: PrivateKey = field(repr=False)

    def share(self, messages: Iterable[Message], multipliers: int, workers: Workers) -> Integers:
        [masked] = messages
        assert isinstance(masked, MaskedProducts)
        count = multipliers * self.layout.folds * self.layout.strips
        slots = batches.decrypt_slots(
            self._key, self.layout.packing, masked.ciphertexts, count, workers
        )
        return self.layout.as_share(slots)


class Multiplier:
    def __init__(self, layout: Layout, messages: Iterable[Message], workers: Workers) -> None:
        rows = iter(messages)
        offered = next(rows)
        assert isinstance(offered, PaillierKey)
        self.layout = layout
        self._key = PublicKey.from_bytes(offered.modulus)
        pieces = (piece.ciphertexts for piece in rows if isinstance(piece, EncryptedRows))
        tasks = (
            (self._key, b"".join(next(pieces) for _ in _pieces(run)), run.stop - run.start)
            for _, run in layout.blocks()
        )
        bases = workers.map(Bases.from_ciphertexts, tasks)
        self._bases = Spool(tuple[bytes, bytes], ((each.lows, each.logs) for each in bases))

    def multiply(
        self, multipliers: Integers, workers: Workers, tick: Tick = no_tick
    ) -> tuple[list[MaskedProducts], Integers]:
        """Return the messages for the owner, and this party's share: a row for each multiplier."""
        layout = self.layout
        _check_size(multipliers, layout.rows, layout.multiplier_rms)
        sums = self._encrypted_sums(layout.fold(multipliers), workers, tick)
        masked, masks = batches.mask_results(self._key, layout.packing, sums, workers)
        return [MaskedProducts(masked)], -layout.as_share(masks) % MODULUS

    def _encrypted_sums(self, multipliers: Integers, workers: Workers, tick: Tick) -> list[mpz]:
        strips, count = self.layout.strips, multipliers.shape[1]
        bits = max(1, int(np.ptp(multipliers)).bit_length())
        jobs = [
            (block, strip, rows, group)
            for block, (strip, rows) in enumerate(self.layout.blocks())
            for group in even_slices(
                count, max(1, _TERMS_PER_TASK // (bits * (rows.stop - rows.start)))
            )
        ]
        tasks = (
            (Bases(self._key, *self._bases[block]), multipliers[rows, group])
            for block, _, rows, group in jobs
        )
        sums = [mpz(1)] * (count * strips)
        for done, products in enumerate(workers.map(Bases.dot, tasks)):
            _, strip, _, group = jobs[done]
            for multiplier, product in enumerate(products, group.start):
                at = multiplier * strips + strip
                sums[at] = sums[at] * product % self._key.square
            tick((done + 1) / len(jobs))
        return sums


def _pieces(rows: slice) -> Iterator[slice]:
    for piece in even_slices(rows.stop - rows.start, _ROWS_PER_MESSAGE):
        yield slice(rows.start + piece.start, rows.start + piece.stop)


def _check_size(matrix: Integers, rows: int, rms: int) -> None:
    if len(matrix) != rows or np.square(matrix, dtype=float).mean(axis=0).max() > float(rms) ** 2:
        raise EncodingError("A column exceeds its agreed size, so its sums could overflow.")
