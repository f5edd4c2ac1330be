"""`padded_sums` under BFV: each batch's pads are columns, in the sense of `lattice_columns`.

Its cost follows rows times sums, zeros included, so it suits dense weights.

Owner learns:  the sums whose shares it is sent. A vector less its pad is uniform.
Holder learns: which sums cover which batches, and uniform shares.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from scipy.sparse import csr_array

from vfl_crypto import bfv, lattice_columns, shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.lattice_columns import EncryptedTile, MaskedSums
from vfl_crypto.padded_sums import Places, Stock
from vfl_crypto.row_products import LatticeKey
from vfl_crypto.spool import Spool
from vfl_crypto.workers import Workers

_MOST_PADS = 32
"""In one stock. An early stop wastes what is left of it."""


@dataclass(frozen=True)
class Layout:
    batches: list[slice]
    vectors: int
    """How many the whole job will have."""
    usual_sums: int
    """In one batch."""
    allowance: bfv.Allowance = field(default_factory=bfv.Allowance, compare=False)

    @property
    def pads(self) -> int:
        return math.ceil(self.vectors / math.ceil(self.vectors / _MOST_PADS))

    def products(self) -> list[lattice_columns.Layout]:
        """One for each batch."""
        shape = self.pads, self.usual_sums, self.allowance
        return [lattice_columns.Layout(rows.stop - rows.start, *shape) for rows in self.batches]

    def holder(self, owners: list[Places], workers: Workers) -> "Holder":
        return Holder(self, owners, workers)

    def owner(
        self, weights: csr_array, places: Places, offer: Message, workers: Workers
    ) -> "Owner":
        return Owner(self, weights, places, offer, workers)

    def receive_key(self, peer: Channel) -> Message:
        return peer.receive(LatticeKey)

    def receive_pads(self, peer: Channel) -> Iterable[Message]:
        tiles = sum(layout.tiles for layout in self.products())
        return Spool(EncryptedTile, (peer.receive(EncryptedTile) for _ in range(tiles)))

    def receive_sums(self, peer: Channel, places: Places) -> Iterable[Message]:
        replies = (layout.receive_products(peer, places.shape[1]) for layout in self.products())
        return Spool(MaskedSums, itertools.chain.from_iterable(replies))


class Holder:
    def __init__(self, layout: Layout, owners: list[Places], workers: Workers) -> None:
        self._layout, self._owners, self._workers = layout, owners, workers
        key = bfv.SecretKey()
        self._batches = [lattice_columns.Owner(each, key) for each in layout.products()]
        self.offer = LatticeKey(key.public_key())
        self.pads = Stock()
        self.shares = [Stock() for _ in owners]

    def draw_pads(self) -> Iterable[Message]:
        layout = self._layout
        pads = shares.uniform(layout.batches[-1].stop, layout.pads)
        self.pads.add(pads)
        pairs = zip(self._batches, layout.batches, strict=True)
        tiles = (batch.encrypted(pads[rows], self._workers) for batch, rows in pairs)
        return Spool(EncryptedTile, itertools.chain.from_iterable(tiles))

    def decrypt(self, owner: int, masked: Iterable[Message]) -> None:
        places, replies = self._owners[owner], iter(masked)
        total = np.zeros((places.max() + 1, self._layout.pads), np.int64)
        for batch, sums in zip(self._batches, places, strict=True):
            own = itertools.islice(replies, len(batch.layout.replies(len(sums))))
            total[sums] = shares.add(total[sums], batch.share(own, len(sums), self._workers))
        self.shares[owner].add(total)


class Owner:
    def __init__(
        self, layout: Layout, weights: csr_array, places: Places, offer: Message, workers: Workers
    ) -> None:
        self._layout, self._weights, self._places = layout, weights, places
        self._offer, self._workers = offer, workers
        self.shares = Stock()

    def sum_pads(self, pads: Iterable[Message]) -> Iterable[Message]:
        layout, tiles, masked = self._layout, iter(pads), Spool(MaskedSums)
        total = np.zeros((self._weights.shape[0], layout.pads), np.int64)
        for batch, rows, sums in zip(layout.products(), layout.batches, self._places, strict=True):
            messages = itertools.chain([self._offer], itertools.islice(tiles, batch.tiles))
            weights = self._weights[sums][:, rows].toarray().T
            multiplier = batch.multiplier(messages, self._workers)
            replies, share = multiplier.multiply(weights, self._workers)
            total[sums] = shares.add(total[sums], share)
            for reply in replies:
                masked.append(reply)
        self.shares.add(total)
        return masked
