"""Shares of `multipliers.T @ columns`, as in `column_products`, but under BFV.

The slots of a ciphertext hold a few rows of every column. The multiplier adds up the products of
many ciphertexts, and each party then adds up its own shares of a column's slots.

Owner learns:      uniform shares. The replies' noise hides the multipliers up to 2**-40 a job.
Multiplier learns: the public key and ciphertexts.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from vfl_crypto import bfv, shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.shares import Integers
from vfl_crypto.spool import Keyed, Spool
from vfl_crypto.workers import Tick, Workers, even_slices, no_tick

_CIPHERTEXTS_PER_REPLY = 32
_CIPHERTEXTS_PER_TASK = 8
_PRODUCTS_PER_TASK = 256


class EncryptedTile(Message, tag="bfv/rows/1"):
    """Owner to multiplier: one ciphertext, with a run of rows of every column."""

    ciphertext: bytes


class MaskedSums(Message, tag="bfv/masked-sums/1"):
    """Multiplier to owner: the products of several tiles, with a uniform mask in every slot."""

    ciphertext: bytes


@dataclass(frozen=True)
class Layout:
    """What both parties know of the encrypted matrix. Sums are modulo the prime, so any fit."""

    rows: int
    columns: int
    usual_multipliers: int
    budget: bfv.ProductBudget = field(default_factory=bfv.ProductBudget, compare=False)

    @property
    def lanes(self) -> int:
        """Copies of a tile in its ciphertext, each of which meets another multiplier.

        More lanes take more ciphertexts and fewer replies, which cost about the same.
        """
        room = bfv.SLOTS / (self.rows * self.columns)
        balanced = min(round(math.sqrt(self.usual_multipliers * room)), self.usual_multipliers)
        return max(1, int(room), min(balanced, bfv.SLOTS // self.columns))

    @property
    def height(self) -> int:
        return min(self.rows, bfv.SLOTS // (self.lanes * self.columns))

    @property
    def tiles(self) -> int:
        return math.ceil(self.rows / self.height)

    @property
    def is_prepared(self) -> bool:
        """Tiles that will meet one vector at a time are transformed once, to halve each use."""
        return self.usual_multipliers == 1

    def replies(self, multipliers: int) -> list[tuple[slice, slice]]:
        """The tiles and the multipliers of each reply."""
        runs = even_slices(self.tiles, _CIPHERTEXTS_PER_REPLY)
        return list(itertools.product(runs, even_slices(multipliers, self.lanes)))

    def products(self, multipliers: int) -> int:
        """A mask's own noise is far below one product's, and is counted as one."""
        replies = math.ceil(self.tiles / _CIPHERTEXTS_PER_REPLY)
        return (self.tiles + replies) * math.ceil(multipliers / self.lanes)

    def rows_of(self, tiles: slice) -> slice:
        return slice(tiles.start * self.height, tiles.stop * self.height)

    def slots(self, matrix: Integers, *, owned: bool) -> Integers:
        """A vector for each tile of `matrix`, which has the owner's columns or some multipliers."""
        width = self.columns if owned else self.lanes
        padded = np.pad(matrix, [(0, -len(matrix) % self.height), (0, width - matrix.shape[1])])
        tiles = padded.reshape(-1, self.height, width).transpose(0, 2, 1)
        shape = len(tiles), self.lanes, self.columns, self.height
        grid = np.broadcast_to(tiles[:, None] if owned else tiles[:, :, None], shape)
        return np.pad(grid.reshape(len(tiles), -1), [(0, 0), (0, bfv.SLOTS - grid[0].size)])

    def as_share(self, replies: Iterable[Integers], multipliers: int) -> Integers:
        """Add up the slots of each reply into a share, with a row for each multiplier."""
        share = np.zeros((multipliers, self.columns), np.int64)
        for (_, group), slots in zip(self.replies(multipliers), replies, strict=True):
            lanes = group.stop - group.start
            grid = slots[: lanes * self.columns * self.height].reshape(lanes, self.columns, -1)
            share[group] = shares.add(share[group], shares.total(grid.transpose(2, 0, 1)))
        return share

    def encrypt(
        self, columns: Integers, workers: Workers, tick: Tick = no_tick
    ) -> tuple["Owner", Keyed]:
        """Make a key, and the messages that give the other party `columns` under it."""
        owner = Owner(self, bfv.SecretKey())
        tiles = Spool(EncryptedTile, owner.encrypted(columns, workers, tick))
        return owner, Keyed(bfv.BfvKey(owner.key.public_key()), tiles)

    def receive_columns(self, owner: Channel) -> Keyed:
        key = owner.receive(bfv.BfvKey)
        tiles = (owner.receive(EncryptedTile) for _ in range(self.tiles))
        return Keyed(key, Spool(EncryptedTile, tiles))

    def multiplier(self, messages: Iterable[Message], workers: Workers) -> "Multiplier":
        return Multiplier(self, messages, workers)

    def receive_products(self, peer: Channel, multipliers: int) -> Iterator[MaskedSums]:
        return (peer.receive(MaskedSums) for _ in self.replies(multipliers))


@dataclass(frozen=True)
class Owner:
    layout: Layout
    key: bfv.SecretKey

    def encrypted(
        self, columns: Integers, workers: Workers, tick: Tick = no_tick
    ) -> Iterator[EncryptedTile]:
        layout = self.layout
        runs = even_slices(layout.tiles, _CIPHERTEXTS_PER_TASK)
        tasks = ((layout.slots(columns[layout.rows_of(run)], owned=True),) for run in runs)
        for done, ciphertexts in enumerate(workers.map(self.key.encrypt, tasks), 1):
            yield from map(EncryptedTile, ciphertexts)
            tick(done / len(runs))

    def share(self, masked: Iterable[Message], multipliers: int, workers: Workers) -> Integers:
        tasks = ((reply.ciphertext,) for reply in masked if isinstance(reply, MaskedSums))
        return self.layout.as_share(workers.map(self.key.decrypt, tasks), multipliers)


class Multiplier:
    def __init__(self, layout: Layout, messages: Iterable[Message], workers: Workers) -> None:
        rest = iter(messages)
        offered = next(rest)
        assert isinstance(offered, bfv.BfvKey)
        self.layout, self._key = layout, offered.key
        tiles: Iterable[bytes] = (m.ciphertext for m in rest if isinstance(m, EncryptedTile))
        if layout.is_prepared:
            tiles = workers.map(bfv.prepare, ((tile,) for tile in tiles))
        self._tiles = Spool(bytes, tiles)

    def multiply(
        self, multipliers: Integers, workers: Workers, tick: Tick = no_tick
    ) -> tuple[Spool[MaskedSums], Integers]:
        """Return the messages for the owner, and this party's share: a row for each multiplier."""
        layout, count = self.layout, multipliers.shape[1]
        replies, masked = layout.replies(count), Spool(MaskedSums)
        layout.budget.spend(layout.products(count))

        def masks() -> Iterator[Integers]:
            for results in workers.map(_replies, self._tasks(multipliers)):
                for reply, mask in results:
                    masked.append(MaskedSums(reply))
                    yield -mask
                tick(len(masked) / len(replies))

        return masked, layout.as_share(masks(), count)

    def _tasks(self, multipliers: Integers) -> Iterator[tuple[object, ...]]:
        layout = self.layout
        groups = even_slices(multipliers.shape[1], layout.lanes)
        for run in even_slices(layout.tiles, _CIPHERTEXTS_PER_REPLY):
            tiles = [self._tiles[at] for at in range(run.start, run.stop)]
            for some in even_slices(len(groups), _PRODUCTS_PER_TASK // len(tiles)):
                matrices = [multipliers[layout.rows_of(run), group] for group in groups[some]]
                yield layout, self._key, tiles, matrices


def _replies(
    layout: Layout, key: bytes, tiles: list[bytes], matrices: list[Integers]
) -> list[tuple[bytes, Integers]]:
    factors = list(map(bfv.load_prepared if layout.is_prepared else bfv.load_factor, tiles))
    return [bfv.masked_sum(key, factors, layout.slots(each, owned=False)) for each in matrices]
