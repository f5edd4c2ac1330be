"""Array types."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Rows = NDArray[np.intp]
"""Positions in a table."""
Mask = NDArray[np.bool_]
