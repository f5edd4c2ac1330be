"""Shares of sums of one party's values over sets of rows that only another party knows.

The holder encrypts each row's few values side by side in one ciphertext. The evaluator adds up
the rows of each of its bins, packs many bins into one ciphertext, masks and re-randomises.

Holder learns:    the number of bins, and masked sums within 2**-40 of independent of the bins.
Evaluator learns: the public key and ciphertexts.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gmpy2 import invert, mpz

from vfl_crypto import shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.errors import EncodingError, ProtocolError
from vfl_crypto.paillier import batches
from vfl_crypto.paillier.keys import PublicKey, generate_key, unpack_integers
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.shares import Integers
from vfl_crypto.spool import Spool
from vfl_crypto.workers import Tick, Workers, even_slices, no_tick

_ROWS_PER_MESSAGE = 1024
_ROWS_PER_TASK = 4096
_RESULTS_PER_TASK = 32


class EncryptedValues(Message, tag="paillier/values/1"):
    """Holder to evaluator: one ciphertext a row, for a run of rows."""

    ciphertexts: bytes


class MaskedBinSums(Message, tag="paillier/masked-bin-sums/1"):
    """Evaluator to holder: re-randomised sums with a fresh mask in every slot."""

    ciphertexts: bytes


@dataclass(frozen=True)
class Layout:
    key_bits: int
    width: int
    """Values in a row."""
    bound: int
    """On the absolute values of one column, added up. The holder checks it."""

    def __post_init__(self) -> None:
        if self.bound > shares.MODULUS // 2 or self.width > self.packing.slots:
            raise EncodingError("A row's values, or their sums, do not fit.")

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.key_bits, self.bound)

    @property
    def bins_per_result(self) -> int:
        return self.packing.slots // self.width

    def by_bin(self, slots: Integers, bins: int) -> Integers:
        return slots[:, : self.bins_per_result * self.width].reshape(-1, self.width)[:bins]


class Holder:
    """One key serves any number of tables of values, and of evaluators."""

    def __init__(self, layout: Layout, workers: Workers) -> None:
        self._layout, self._workers = layout, workers
        self._key = generate_key(layout.key_bits)
        self.offer = batches.PaillierKey(self._key.public.to_bytes())

    def encrypt(self, values: Integers, tick: Tick = no_tick) -> Iterator[EncryptedValues]:
        if np.abs(values).sum(axis=0, dtype=object).max() > self._layout.bound:
            raise EncodingError("A column exceeds its agreed size, so its sums could overflow.")
        runs = even_slices(len(values), _ROWS_PER_MESSAGE)
        tasks = ((self._key, self._layout.packing, values[run]) for run in runs)
        for done, ciphertexts in enumerate(self._workers.map(batches.encrypt_rows, tasks), 1):
            tick(done / len(runs))
            yield EncryptedValues(ciphertexts)

    def share(self, masked: MaskedBinSums, bins: int) -> Integers:
        """A row for each bin."""
        layout, count = self._layout, math.ceil(bins / self._layout.bins_per_result)
        arguments = layout.packing, masked.ciphertexts, count, self._workers
        return layout.by_bin(batches.decrypt_slots(self._key, *arguments), bins)


@dataclass(frozen=True, repr=False)
class EncryptedSums:
    """One for each bin. They are not re-randomised, so only `Evaluator.reply` may send them."""

    key: PublicKey
    sums: list[mpz]

    def __sub__(self, other: "EncryptedSums") -> "EncryptedSums":
        key, pairs = self.key, zip(self.sums, other.sums, strict=True)
        try:
            return EncryptedSums(key, [a * invert(b, key.square) % key.square for a, b in pairs])
        except ZeroDivisionError:
            raise ProtocolError("A peer sent a ciphertext that is not a unit.") from None

    def merged(self, groups: Iterable[Iterable[int]]) -> "EncryptedSums":
        """One sum for each group of bins."""
        totals = []
        for group in groups:
            total = mpz(1)
            for place in group:
                total = total * self.sums[place] % self.key.square
            totals.append(total)
        return EncryptedSums(self.key, totals)


class Evaluator:
    def __init__(self, layout: Layout, offer: batches.PaillierKey, workers: Workers) -> None:
        self._layout, self._workers = layout, workers
        self._key = batches.offered_key(offer, layout.key_bits)
        self._runs: list[slice] = []
        self._ciphertexts = Spool(bytes)

    def receive(self, holder: Channel, rows: int) -> None:
        """Take what `Holder.encrypt` made, in place of any earlier table."""
        self._runs, self._ciphertexts = even_slices(rows, _ROWS_PER_MESSAGE), Spool(bytes)
        for run in self._runs:
            data = holder.receive(EncryptedValues).ciphertexts
            self._key.ciphertexts_from_bytes(data, run.stop - run.start)  # Checks them.
            self._ciphertexts.append(data)

    def sum(self, rows: Integers, codes: Integers, bins: int) -> tuple[MaskedBinSums, Integers]:
        """Return the message for the holder, and this party's share: a row for each bin.

        `codes` has a row for each of `rows`, which lists the bins that it is in.
        """
        return self.reply(self.add_up(rows, codes, bins))

    def add_up(self, rows: Integers, codes: Integers, bins: int) -> EncryptedSums:
        key, sums, order = self._key, [mpz(1)] * bins, np.argsort(rows)
        tasks = (
            (key, self._read(rows[order[run]]), codes[order[run]], bins)
            for run in even_slices(len(rows), _ROWS_PER_TASK)
        )
        for partial in self._workers.map(_sum_rows, tasks):
            sums = [total * more % key.square for total, more in zip(sums, partial, strict=True)]
        return EncryptedSums(key, sums)

    def _read(self, ascending: Integers) -> bytes:
        parts = []
        ends = np.searchsorted(ascending, [run.stop for run in self._runs])
        for at, rows in enumerate(np.split(ascending, ends[:-1])):
            if len(rows):
                run = np.frombuffer(self._ciphertexts[at], f"V{self._key.bits // 4}")
                parts.append(run[rows - self._runs[at].start].tobytes())
        return b"".join(parts)

    def reply(self, totals: EncryptedSums) -> tuple[MaskedBinSums, Integers]:
        """As `sum` returns it. No row may be in one total twice."""
        layout, key, sums, bins = self._layout, self._key, totals.sums, len(totals.sums)
        step = layout.bins_per_result * _RESULTS_PER_TASK
        groups = ((key, layout, sums[at : at + step]) for at in range(0, bins, step))
        packed = [result for some in self._workers.map(_side_by_side, groups) for result in some]
        masked, masks = batches.mask_results(key, layout.packing, packed, self._workers)
        return MaskedBinSums(masked), shares.add(-layout.by_bin(masks, bins))


def _sum_rows(key: PublicKey, data: bytes, codes: Integers, bins: int) -> list[mpz]:
    sums, square, rows = [mpz(1)] * bins, key.square, unpack_integers(data, key.bits // 4)
    for ciphertext, places in zip(rows, codes.tolist(), strict=True):
        for place in places:
            sums[place] = sums[place] * ciphertext % square
    return sums


def _side_by_side(key: PublicKey, layout: Layout, sums: list[mpz]) -> list[mpz]:
    shift, results = 1 << (layout.width * layout.packing.slot_bits), []
    for start in range(0, len(sums), layout.bins_per_result):
        result = mpz(1)
        for total in reversed(sums[start : start + layout.bins_per_result]):
            result = pow(result, shift, key.square) * total % key.square
        results.append(result)
    return results
