"""A test that some integers are uniform, which one bad slot among thousands still fails."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats


@dataclass(frozen=True, repr=False)
class Slots:
    """Values that should each be uniform below `modulus`: a row a message, a column a slot."""

    place: str
    values: NDArray[Any]
    modulus: int

    def p_value(self) -> float:
        values, modulus = self.values, self.modulus
        if values.min() < 0 or values.max() >= modulus:
            return 0.0
        # An unmasked value is small, so it lies near one end. Fisher's method joins a slot's rows.
        to_an_end = (np.minimum(values, modulus - 1 - values).astype(float) + 1) / (modulus / 2)
        surprise = (-np.log(to_an_end)).sum(axis=0).max()
        by_slot = stats.gamma.sf(surprise, len(values)) * values.shape[1]
        high_bits = stats.kstest(values.astype(float).ravel() / float(modulus), "uniform").pvalue
        return float(min(1, 3 * min(by_slot, high_bits, self._by_bit())))

    def _by_bit(self) -> float:
        """A mask with some fixed bits has the right size, and shows those bits of its value."""
        p_values, count = [], self.values.size
        for bit in range((self.modulus - 1).bit_length()):
            whole, rest = divmod(self.modulus, 2 << bit)
            rate = ((whole << bit) + max(0, rest - (1 << bit))) / self.modulus
            ones = np.count_nonzero(self.values & (1 << bit))
            p_values += [stats.binom.cdf(ones, count, rate), stats.binom.sf(ones - 1, count, rate)]
        return float(min(p_values) * len(p_values))
