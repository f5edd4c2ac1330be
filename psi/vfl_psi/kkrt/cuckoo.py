"""Cuckoo hashing with three hash functions and no stash."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csgraph, csr_array

from vfl_crypto.errors import SharedError
from vfl_crypto.ot.extension import Blocks

CHOICES = 3
Bins = NDArray[np.int32]


def table_size(ids: int) -> int:
    """At every size, the ids fail to fit with probability below 2**-46.9."""
    return 13 * ids // 10 + 256


def hash_ids(key: bytes, size: int, ids: Sequence[bytes]) -> tuple[Blocks, Bins]:
    """Return the fingerprints, and for each id three different bins below `size`."""
    digests = b"".join([hashlib.blake2b(key + id).digest() for id in ids])
    words = np.frombuffer(digests, "<u8").reshape(-1, 8)
    first, second, third = (words[:, 2 + at] % np.uint64(size - at) for at in range(CHOICES))
    second += second >= first
    third += third >= np.minimum(first, second)
    third += third >= np.maximum(first, second)
    return words[:, :2].copy(), np.column_stack([first, second, third]).astype(np.int32)


def place(bins: Bins, size: int) -> Bins:
    """Return each id's own bin. A maximum matching fails only if no placement exists."""
    starts = np.arange(0, bins.size + 1, CHOICES, dtype=np.int32)
    graph = csr_array((np.ones(bins.size, bool), bins.ravel(), starts), (len(bins), size))
    homes: Bins = csgraph.maximum_bipartite_matching(graph, "column")
    if (homes < 0).any():
        raise SharedError(
            "The ids did not fit the cuckoo hash table, which is a very rare accident and says "
            "nothing about the data. Run the job again."
        )
    return homes
