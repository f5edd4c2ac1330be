"""Which sums over rows a party opens to itself in an epoch, within the privacy floors.

A feature that is common in every batch is summed for each batch. Any other is summed once, over
all rows. A row that some combination of those sums would single out is left out of all of them.
"""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._errors import PrivacyFloorError, PrivacyWarning
from vfl._floors import COMFORTABLE_LEVERAGE, Floors
from vfl._vertical.fm.features import Features
from vfl._vertical.fm.leverage import leverages_above

_COMMON = 3
"""Times `rows_per_value`. Many sums at the floor itself would tell much, and cost much."""
_MOST_ROUNDS = 30
Flags = NDArray[np.bool_]


class Sums:
    """`weights` has a row for each sum and a column for each training row.

    The first `full` sums are of features, and meet the residuals and their products with the
    factor sums. The rest are of squared numbers and of the guest's constant, and meet the
    residuals alone. Together these are the *terms*.
    """

    def __init__(
        self,
        party: str,
        features: Features,
        matrix: sparse.csr_array,
        batches: list[slice],
        floors: Floors,
        *,
        constant: bool,
    ) -> None:
        self._party, self._features, self._floors = party, features, floors
        self.batches = batches
        rows, self.features = matrix.shape
        self._batch_of = np.repeat(np.arange(len(batches)), [b.stop - b.start for b in batches])
        self.numeric = features.numeric()
        ones = sparse.csr_array(np.ones((rows, int(constant))))
        self._terms = sparse.coo_array(sparse.hstack([matrix, matrix[:, self.numeric] ** 2, ones]))
        self._unusual = _unusual(sparse.csc_array(matrix))
        self._kept, self._leverage = np.ones(rows, bool), 0.0
        for _ in range(_MOST_ROUNDS):
            exposed = self._arrange()
            # In a table too wide for the floors every row dominates, and the plan is refused.
            if not exposed.any() and 0 < self.count * floors.rows_per_column <= rows:
                exposed = self._dominant_rows()
            if not exposed.any():
                return
            self._kept &= ~exposed
        raise PrivacyFloorError(
            f"{party}: each row that is left out of the sums exposes another (max_leverage). "
            "Remove categorical columns that nearly repeat each other."
        )

    @property
    def count(self) -> int:
        return int(self.weights.shape[0])

    def closing(self, batch: int) -> list[tuple[NDArray[np.intp], NDArray[np.intp], slice]]:
        """The terms whose sums end with that batch, those sums, and the rows that they cover."""
        each, once = np.flatnonzero(self._each_batch), np.flatnonzero(self._each_epoch)
        closing = [(each, self._first[each] + batch, self.batches[batch])]
        if batch == len(self.batches) - 1:
            closing.append((once, self._first[once], slice(0, len(self._kept))))
        return closing

    def warn(self) -> None:
        if left_out := int((~self._kept).sum()):
            self._warn(
                f"{left_out:,} row(s) are left out of its own gradient, because a sum would "
                "single them out (max_leverage, rows_per_value)."
            )
        if self._leverage > COMFORTABLE_LEVERAGE:
            self._warn(
                f"one row dominates a sum (leverage {self._leverage:.2f}), which tells much about "
                "it. Raise batch_size, or remove columns that nearly repeat each other."
            )

    def _warn(self, text: str) -> None:
        warnings.warn(f"{self._party}: {text}", PrivacyWarning, stacklevel=3)

    def _arrange(self) -> Flags:
        """Set the sums for the kept rows. Return those of them that have too rare a value."""
        fewest, batches, kept = self._floors.rows_per_value, len(self.batches), self._kept
        by_batch = sparse.csr_array((kept * 1.0, (self._batch_of, np.arange(len(kept)))))
        counts = sparse.csc_array(by_batch @ self._unusual)
        used = counts.sum(axis=0) >= fewest
        common = (counts >= _COMMON * fewest).sum(axis=0) == batches
        for levels in self._features.categorical():
            self._hold_back(common, levels, by_batch)

        constant = np.ones(self._terms.shape[1] - self.features - len(self.numeric), bool)
        self._each_batch = np.r_[common, common[self.numeric], constant]
        self._each_epoch = np.r_[used, used[self.numeric], constant] & ~self._each_batch
        self._first = np.r_[0, np.cumsum(self._each_batch * batches + self._each_epoch)]
        self.full = int(self._first[self.features])
        self.used = np.flatnonzero(used)

        rows, terms = self._terms.row, self._terms.col
        chosen = kept[rows] & (self._each_batch | self._each_epoch)[terms]
        sums = self._first[terms] + self._each_batch[terms] * self._batch_of[rows]
        self.weights = sparse.csr_array(
            (self._terms.data[chosen], (sums[chosen], rows[chosen])), (self._first[-1], len(kept))
        )
        return np.asarray(kept & (self._unusual @ ~used > 0))

    def _hold_back(self, common: Flags, levels: slice, by_batch: sparse.csr_array) -> None:
        """A batch's total, less its common levels, is a sum over the rest: keep the rest large."""
        chosen = levels.start + np.flatnonzero(common[levels])
        members = (by_batch @ sparse.csc_array(self._terms)[:, chosen]).toarray()
        rest = by_batch.sum(axis=1) - members.sum(axis=1)
        for at in np.argsort(members.sum(axis=0), kind="stable"):
            if not ((rest > 0) & (rest < self._floors.rows_per_value)).any():
                return
            common[chosen[at]] = False
            rest = rest + members[:, at]

    def _dominant_rows(self) -> Flags:
        most = self._floors.max_leverage
        leverages = np.minimum(1, leverages_above(self.weights, min(most, COMFORTABLE_LEVERAGE)))
        self._leverage = float(leverages.max())
        return leverages > most


def _unusual(matrix: sparse.csc_array) -> sparse.csc_array:
    """1 where a feature differs from its commonest value. A sum rests on those rows."""
    rows, found = matrix.shape[0], []
    for feature in range(matrix.shape[1]):
        entries = slice(*matrix.indptr[feature : feature + 2])
        places = matrix.indices[entries]
        if 2 * len(places) > rows:
            column = np.zeros(rows)
            column[places] = matrix.data[entries]
            values, counts = np.unique(column, return_counts=True)
            places = np.flatnonzero(column != values[counts.argmax()])
        found.append(places)
    ends = np.cumsum([0, *map(len, found)])
    places = np.concatenate([np.empty(0, np.intp), *found])
    return sparse.csc_array((np.ones(len(places)), places, ends), matrix.shape)
