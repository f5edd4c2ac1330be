"""Test rows in bands of score. Charts and tables are drawn from these, and never from rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vfl._base.arrays import Matrix

FEWEST_ROWS = 10
MOST_BANDS = 200


@dataclass(frozen=True, repr=False)
class Bands:
    """Sums in each band, from the highest scores down."""

    rows: Matrix
    actual: Matrix
    predicted: Matrix

    @classmethod
    def of(cls, actual: Matrix, predicted: Matrix, most: int) -> Self:
        """Near-equal bands, each made of the finest ones.

        If two charts cut the rows at different places, their difference could show a single row.
        """
        order, total = np.argsort(-predicted, kind="stable"), len(predicted)
        finest = _finest_starts(-predicted[order])
        places = np.searchsorted(finest, total * np.arange(most) // most)
        starts = finest[np.unique(places[places < len(finest)])]
        columns = np.ones(total), actual[order].astype(np.float64), predicted[order]
        return cls(*(np.add.reduceat(column, starts) for column in columns))

    @property
    def mean_actual(self) -> Matrix:
        return self.actual / self.rows

    @property
    def mean_predicted(self) -> Matrix:
        return self.predicted / self.rows

    @property
    def depth(self) -> Matrix:
        """The share of all rows, down to the end of each band."""
        return _running_share(self.rows)

    @property
    def captured(self) -> Matrix:
        """Likewise of the events, or of the target's total."""
        return _running_share(self.actual)

    @property
    def others_captured(self) -> Matrix:
        return _running_share(self.rows - self.actual)

    @property
    def lift(self) -> Matrix:
        return np.asarray(self.mean_actual * self.rows.sum() / self.actual.sum())


def _finest_starts(rising: Matrix) -> NDArray[np.intp]:
    """Of bands with `FEWEST_ROWS` or more. Rows with one score stay together."""
    total = len(rising)
    count, starts = max(1, min(MOST_BANDS, total // FEWEST_ROWS)), [0]
    count = count // 10 * 10 or count  # So that tenths of the rows are whole bands.
    for band in range(1, count):
        start = int(np.searchsorted(rising, rising[total * band // count - 1], "right"))
        if starts[-1] + FEWEST_ROWS <= start <= total - FEWEST_ROWS:
            starts.append(start)
    return np.array(starts, np.intp)


def _running_share(sums: Matrix) -> Matrix:
    return np.asarray(np.cumsum(sums) / sums.sum())
