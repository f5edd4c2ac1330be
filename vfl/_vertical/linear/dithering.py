"""Keeps a host's own weights from spelling out a label that is easy to guess.

A weight is a sum of the host's values over the rows of a class, known to many places. If the
label has few possible arrangements, only one gives those places, and a search finds it. Noise of
a small fraction of a standard error cuts a weight to about 12 bits. That leaves many arrangements
unless the label has fewer bits than that for each column, as it can at the floor on rows.
"""

import numpy as np
from scipy import stats

from vfl._base.arrays import Matrix
from vfl_crypto import randomness

BLUR = 2.0**-12
"""Of the label's spread in each row, and so of a standard error in each weight."""
_BITS_PER_COLUMN = 64
"""Over twice what a host's weight carries. A label with more bits than that needs no blur."""


def blurred(labels: Matrix, host_columns: int) -> Matrix:
    """`labels` has a column for each output."""
    counts = (np.unique(column, return_counts=True)[1] for column in labels.T)
    bits = len(labels) * np.array([stats.entropy(count, base=2) for count in counts])
    spreads = labels.std(axis=0) * (bits < _BITS_PER_COLUMN * host_columns)
    return np.asarray(labels + BLUR * spreads * randomness.normal(*labels.shape))
