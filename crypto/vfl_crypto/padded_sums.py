"""Open `weights @ vector` to the owner of a sparse matrix, when another party holds the vector.

The holder precomputes one-time pads, packed into one Paillier ciphertext for each row. The
owner sums the ciphertexts by its weights, at a cost that follows the non-zeros, and so the two
get shares of `weights @ pads`. Later the holder sends a vector less a pad, and its share for
that pad. One ciphertext a row thus serves many vectors, before any of them is known.

Owner learns:  the sums whose shares it is sent. A vector less its pad is uniform.
Holder learns: the number of sums, and masked values within 2**-40 of independent of the weights.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray
from scipy.sparse import csc_array, csr_array

from vfl_crypto import shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.errors import EncodingError
from vfl_crypto.paillier import batches
from vfl_crypto.paillier.keys import PublicKey, generate_key
from vfl_crypto.paillier.multiexp import Bases
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.shares import Integers
from vfl_crypto.spool import Spool
from vfl_crypto.workers import Workers, even_slices

_ROWS_PER_MESSAGE = 4096


@dataclass(frozen=True, repr=False)
class Places:
    """What the holder knows of an owner's sums. Paillier needs only their number."""

    count: int
    by_kind: list[NDArray[np.intp]]
    """For each kind of vector, a row for each batch with the sums that may need it there."""


class EncryptedPads(Message, tag="paillier/pads/1"):
    """Holder to owner: one ciphertext a row for a run of rows, with a fresh pad in each slot."""

    ciphertexts: bytes


class MaskedPadSums(Message, tag="paillier/masked-pad-sums/1"):
    """Owner to holder: re-randomised sums with a fresh mask in every slot."""

    ciphertexts: bytes


@dataclass(frozen=True)
class Layout:
    key_bits: int
    batches: list[slice]
    """They cover the rows. Summing is fastest when most sums keep within one."""
    weight_limit: int
    """On the absolute weights of one sum, added up. The owner checks it."""

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.key_bits, self.weight_limit * shares.MODULUS)

    @property
    def rows(self) -> int:
        return int(self.batches[-1].stop)

    def runs(self) -> Iterator[slice]:
        """The rows of each `EncryptedPads` message."""
        for batch in self.batches:
            for run in even_slices(batch.stop - batch.start, _ROWS_PER_MESSAGE):
                yield slice(batch.start + run.start, batch.start + run.stop)

    def holder(self, owners: list[Places], workers: Workers) -> "Holder":
        return Holder(self, [places.count for places in owners], workers)

    def owner(
        self, weights: csr_array, places: Places, offer: Message, workers: Workers
    ) -> "Owner":
        assert isinstance(offer, batches.PaillierKey)
        return Owner(self, weights, offer, workers)

    def receive_key(self, peer: Channel) -> Message:
        return peer.receive(batches.PaillierKey)

    def receive_pads(self, peer: Channel) -> Iterable[Message]:
        return Spool(EncryptedPads, (peer.receive(EncryptedPads) for _ in self.runs()))

    def receive_sums(self, peer: Channel, places: Places) -> Iterable[Message]:
        return [peer.receive(MaskedPadSums)]


class Precomputed:
    """Precomputed pads, or shares of their sums. Each column is handed out once."""

    def __init__(self) -> None:
        self._columns: list[Integers] = []

    def __len__(self) -> int:
        return len(self._columns)

    def add(self, matrix: Integers) -> None:
        self._columns.extend(matrix.T)

    def take(self, count: int) -> Integers:
        return np.column_stack([self._columns.pop(0) for _ in range(count)])


class Holder:
    """The same pads may serve several owners, for the same vectors."""

    def __init__(self, layout: Layout, owners_sums: list[int], workers: Workers) -> None:
        self._layout, self._sums, self._workers = layout, owners_sums, workers
        self._key = generate_key(layout.key_bits)
        self.offer = batches.PaillierKey(self._key.public.to_bytes())
        self.pads = Precomputed()
        self.shares = [Precomputed() for _ in owners_sums]
        """Of each owner's sums of those pads."""

    def draw_pads(self) -> Iterable[Message]:
        layout = self._layout
        pads = shares.uniform(layout.rows, layout.packing.slots)
        self.pads.add(pads)
        tasks = ((self._key, layout.packing, pads[run]) for run in layout.runs())
        encrypted = self._workers.map(batches.encrypt_rows, tasks)
        return Spool(EncryptedPads, map(EncryptedPads, encrypted))

    def decrypt(self, owner: int, messages: Iterable[Message]) -> None:
        [masked] = messages
        assert isinstance(masked, MaskedPadSums)
        arguments = self._layout.packing, masked.ciphertexts, self._sums[owner], self._workers
        self.shares[owner].add(batches.decrypt_slots(self._key, *arguments))


class Owner:
    """One party's sums of one holder's vectors. `weights` has a row for each sum."""

    def __init__(
        self, layout: Layout, weights: csr_array, offer: batches.PaillierKey, workers: Workers
    ) -> None:
        if abs(weights).sum(axis=1, dtype=float).max() > layout.weight_limit:
            raise EncodingError("A sum's weights exceed their agreed size, so it could overflow.")
        self._layout, self._weights, self._workers = layout, csc_array(weights), workers
        self._key = batches.offered_key(offer, layout.key_bits)
        self.shares = Precomputed()

    def sum_pads(self, pads: Iterable[Message]) -> Iterable[Message]:
        tasks = (
            (self._key, message.ciphertexts, csr_array(self._weights[:, run]))
            for message, run in zip(pads, self._layout.runs(), strict=True)
            if isinstance(message, EncryptedPads)
        )
        sums = [mpz(1)] * self._weights.shape[0]
        for partial in self._workers.map(_partial_sums, tasks):
            for at, ciphertext in partial.items():
                sums[at] = sums[at] * ciphertext % self._key.square
        masked, masks = batches.mask_results(self._key, self._layout.packing, sums, self._workers)
        self.shares.add(shares.add(-masks))
        return [MaskedPadSums(masked)]


def _partial_sums(key: PublicKey, ciphertexts: bytes, weights: csr_array) -> dict[int, mpz]:
    return Bases.from_ciphertexts(key, ciphertexts, weights.shape[1]).sparse_dot(weights)
