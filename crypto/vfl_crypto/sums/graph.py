"""Who masks with whom: everyone, or for many clients a Harary graph (Bell et al., CCS 2020)."""

import functools
import hashlib
import math

import numpy as np

from vfl_crypto.sums.rounds import Round

_LEAST_CORRUPT = 0.05
"""The fraction of clients that a sparse graph assumes to collude, even if fewer are declared."""
_FEWEST_FOR_SPARSE = 40


class Graph:
    def __init__(self, round: Round) -> None:
        count = len(round.clients)
        self.degree, self.threshold = shape(count, round.threshold, round.colluders)
        """The threshold is of the shares that rebuild one client's secret."""
        self._ring = round.clients
        if self.degree < count - 1:
            self._ring = sorted(
                round.clients, key=lambda c: hashlib.sha256(round.seed + c.to_bytes(2)).digest()
            )
        self._place = {client: place for place, client in enumerate(self._ring)}

    def holders(self, client: int) -> list[int]:
        """The client and its neighbours."""
        count, reach = len(self._ring), self.degree // 2
        if self.degree == count - 1:
            return self._ring
        return [
            self._ring[(self._place[client] + step) % count] for step in range(-reach, reach + 1)
        ]


@functools.cache
def shape(clients: int, threshold: int, colluders: int) -> tuple[int, int]:
    """The least degree, and its threshold, at which privacy fails below 2**-40 and a sum 2**-30."""
    if clients < _FEWEST_FOR_SPARSE:
        return clients - 1, threshold
    from scipy.stats import hypergeom  # Slow to import, and worker processes never need it.

    corrupt = max(colluders, math.ceil(_LEAST_CORRUPT * clients))
    unusable = (corrupt + clients - threshold) / clients
    for degree in range(2, clients - 1, 2):
        options = np.arange(1, degree + 1)
        exposed = hypergeom.sf(options - 1, clients - 1, corrupt, degree) + unusable ** (degree / 2)
        stranded = hypergeom.cdf(options, clients - 1, threshold - 1, degree)
        sound = options[(exposed < 2**-40 / clients) & (stranded < 2**-30 / clients)]
        if len(sound):
            return degree, int(sound.max())
    return clients - 1, threshold
