"""`padded_sums` under BFV: each batch's pads are columns, in the sense of `bfv_columns`.

Its cost follows rows times sums, zeros included, so it suits dense weights.

Owner learns:  the sums whose shares it is sent. A vector less its pad is uniform.
Holder learns: which sums cover which batches, and uniform shares.
"""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vfl_crypto import bfv, bfv_columns, shares
from vfl_crypto.bfv_columns import EncryptedTile, MaskedSums
from vfl_crypto.channel import Channel, Message
from vfl_crypto.padded_sums import Places, Precomputed
from vfl_crypto.spool import Spool
from vfl_crypto.workers import Workers

_MOST_PADS = 32
"""Precomputed at a time, unless an epoch needs more. An early stop wastes those left."""


@dataclass(frozen=True, repr=False)
class _Product:
    """One batch's pads for one kind of vector."""

    kind: int
    batch: int
    rows: slice
    pads: NDArray[np.intp]
    """Their places among the precomputed pads."""
    layout: bfv_columns.Layout

    def sums(self, places: Places) -> NDArray[np.intp]:
        return np.asarray(places.by_kind[self.kind][self.batch])


@dataclass(frozen=True)
class Layout:
    batches: list[slice]
    epochs: int
    vectors: list[int]
    """Of each kind, in the order in which an epoch takes them."""
    usual_sums: list[int]
    """For each kind, in one batch."""

    @property
    def pads(self) -> int:
        refills = math.ceil(self.epochs / max(1, _MOST_PADS // sum(self.vectors)))
        return math.ceil(self.epochs / refills) * sum(self.vectors)

    @cached_property
    def products(self) -> list[_Product]:
        kinds = np.resize(np.repeat(np.arange(len(self.vectors)), self.vectors), self.pads)
        products, budget = [], bfv.ProductBudget()
        for kind, usual in enumerate(self.usual_sums):
            pads = np.flatnonzero(kinds == kind)
            for batch, rows in enumerate(self.batches if usual else []):
                layout = bfv_columns.Layout(rows.stop - rows.start, len(pads), usual, budget)
                products.append(_Product(kind, batch, rows, pads, layout))
        return products

    def holder(self, owners: list[Places], workers: Workers) -> "Holder":
        return Holder(self, owners, workers)

    def owner(
        self, weights: csr_array, places: Places, offer: Message, workers: Workers
    ) -> "Owner":
        return Owner(self, weights, places, offer, workers)

    def receive_key(self, peer: Channel) -> Message:
        return peer.receive(bfv.BfvKey)

    def receive_pads(self, peer: Channel) -> Iterable[Message]:
        tiles = sum(product.layout.tiles for product in self.products)
        return Spool(EncryptedTile, (peer.receive(EncryptedTile) for _ in range(tiles)))

    def receive_sums(self, peer: Channel, places: Places) -> Iterable[Message]:
        replies = (p.layout.receive_products(peer, len(p.sums(places))) for p in self.products)
        return Spool(MaskedSums, itertools.chain.from_iterable(replies))


class Holder:
    def __init__(self, layout: Layout, owners: list[Places], workers: Workers) -> None:
        self._layout, self._owners, self._workers = layout, owners, workers
        self._key = bfv.SecretKey()
        self.offer = bfv.BfvKey(self._key.public_key())
        self.pads = Precomputed()
        self.shares = [Precomputed() for _ in owners]

    def draw_pads(self) -> Iterable[Message]:
        pads = shares.uniform(self._layout.batches[-1].stop, self._layout.pads)
        self.pads.add(pads)
        tiles = (
            self._keyed(product).encrypted(pads[product.rows, product.pads], self._workers)
            for product in self._layout.products
        )
        return Spool(EncryptedTile, itertools.chain.from_iterable(tiles))

    def decrypt(self, owner: int, masked: Iterable[Message]) -> None:
        places, replies = self._owners[owner], iter(masked)
        total = np.zeros((places.count, self._layout.pads), np.int64)
        for product in self._layout.products:
            sums = product.sums(places)
            own = itertools.islice(replies, len(product.layout.replies(len(sums))))
            share = self._keyed(product).share(own, len(sums), self._workers)
            at = np.ix_(sums, product.pads)
            total[at] = shares.add(total[at], share)
        self.shares[owner].add(total)

    def _keyed(self, product: _Product) -> bfv_columns.Owner:
        return bfv_columns.Owner(product.layout, self._key)


class Owner:
    def __init__(
        self, layout: Layout, weights: csr_array, places: Places, offer: Message, workers: Workers
    ) -> None:
        self._layout, self._weights, self._places = layout, weights, places
        self._offer, self._workers = offer, workers
        self.shares = Precomputed()

    def sum_pads(self, pads: Iterable[Message]) -> Iterable[Message]:
        tiles, masked = iter(pads), Spool(MaskedSums)
        total = np.zeros((self._places.count, self._layout.pads), np.int64)
        for product in self._layout.products:
            layout, sums = product.layout, product.sums(self._places)
            messages = itertools.chain([self._offer], itertools.islice(tiles, layout.tiles))
            multiplier = layout.multiplier(messages, self._workers)
            weights = self._weights[sums][:, product.rows].toarray().T
            replies, share = multiplier.multiply(weights, self._workers)
            at = np.ix_(sums, product.pads)
            total[at] = shares.add(total[at], share)
            for reply in replies:
                masked.append(reply)
        self.shares.add(total)
        return masked
