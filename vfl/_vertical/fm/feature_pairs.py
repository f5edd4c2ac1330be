"""Finds the features whose factors would let their owner single out rows by a pair of values.

A feature's sums are weighted by the owner's factor sum, so they are equations in the sums of the
residual times two features. The other parties' factor sums perturb them, but those of narrow
parties can be solved away. A product is in those equations only if both features have factors.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.arrays import Mask
from vfl._base.floors import COMFORTABLE_LEVERAGE, Floors
from vfl._vertical.fm.leverage import leverages_above

_FEW_PRODUCTS = 16
"""In one feature's sum. A step gives that sum an equation for each factor, and each product is in
two features' sums, so over 8 factors the limit is twice their number."""
Indices = NDArray[np.intp]


class Pairs:
    """The products of features with factors, which are the columns of `matrix`.

    `unusual` marks where each differs from its commonest value. `column_of` numbers each one's
    categorical column, or is -1. The `common` ones are summed for each batch, and so are their
    products. `batches` lists the rows that are in the sums.
    """

    def __init__(
        self,
        matrix: sparse.csc_array,
        unusual: sparse.csc_array,
        column_of: Indices,
        common: Mask,
        batches: list[Indices],
        n_factors: int,
    ) -> None:
        self._matrix, self._column_of, self._common = matrix, column_of, common
        self._batches, self._rows = batches, np.concatenate(batches)
        self._shifted = _less_commonest(matrix, unusual, column_of < 0)
        self._present = sparse.csr_array((self._shifted != 0) * 1.0)
        self._solvable = self._solvable_features(max(_FEW_PRODUCTS, 2 * n_factors))

    def exposing(self, terms: sparse.csr_array, floors: Floors) -> Indices:
        """Features that must lose their factors. Ask again without them, until there are none.

        `terms` has a column for each term that is summed for every batch.
        """
        if not self._solvable.any():
            return np.empty(0, np.intp)
        rare = self._in_rare_pairs(floors.rows_per_value)
        return rare if len(rare) else self._in_dominant_row(terms, floors.max_leverage)

    def _solvable_features(self, few_products: int) -> Mask:
        """Those whose sums have few unknown products, once the products of others are solved."""
        met = sparse.coo_array(sum(_cooccurrences(self._present[rows]) for rows in self._batches))
        own, other = self._common[met.row], self._common[met.col]
        # A sum over the epoch meets a common feature with new factors in each batch.
        met.data = np.where(own, met.data / len(self._batches), np.where(other, met.data, 1))
        unsolved = np.ones(len(self._common), bool)
        while (few := unsolved & (met.tocsr() @ unsolved <= few_products)).any():
            unsolved &= ~few
        return ~unsolved

    def _in_rare_pairs(self, fewest: int) -> Indices:
        """The rarer of any two values that are together in too few of a sum's rows."""
        values, features, solvable, common = self._values()
        rank = np.argsort(np.argsort(values.sum(axis=0), kind="stable"))
        chosen, found = np.flatnonzero(solvable), []
        for rows, each_batch in self._spans():
            counts = sparse.coo_array(values[rows][:, chosen].T @ values[rows])
            left, right = chosen[counts.row], counts.col
            # What is left over needs the other value's total, which a rare one has once an epoch.
            by_batch = common[right] | (common[left] & (left < len(self._common)))
            summed = (left != right) & (by_batch == each_batch)
            rarer = np.where(rank[left] < rank[right], left, right)
            found.append(features[rarer[summed & (counts.data < fewest)]])
        return np.unique(np.concatenate(found))

    def _values(self) -> tuple[sparse.csr_array, Indices, Mask, Mask]:
        """Each value's rows, the feature that it counts against, and if it is solvable and common.

        What a categorical column's features or a binary feature leave over is a value too, since a
        total less theirs is a sum over it.
        """
        counts, shifted = self._present.sum(axis=0), self._shifted
        two_valued = np.isclose((shifted**2).sum(axis=0) * counts, shifted.sum(axis=0) ** 2)
        column_of = self._column_of
        categorical = np.unique(column_of[column_of >= 0])
        groups = [np.flatnonzero(column_of == column) for column in categorical]
        groups += list(np.flatnonzero(two_valued & (column_of < 0))[:, None])
        present = sparse.csc_array(self._present)
        rests = [sparse.csc_array(1 - present[:, group].sum(axis=1)[:, None]) for group in groups]
        least_common = np.array([group[counts[group].argmin()] for group in groups], np.intp)
        return (
            sparse.csr_array(sparse.hstack([present, *rests])),
            np.r_[np.arange(len(counts)), least_common],
            np.r_[self._solvable, np.array([self._solvable[g].all() for g in groups], bool)],
            np.r_[self._common, np.array([self._common[g].any() for g in groups], bool)],
        )

    def _in_dominant_row(self, terms: sparse.csr_array, most: float) -> Indices:
        """The most extreme feature of a row that a combination of the products singles out."""
        for rows, each_batch in self._spans():
            met = sparse.triu(_cooccurrences(self._present[rows]), format="coo")
            summed = (self._common[met.row] | self._common[met.col]) == each_batch
            chosen = summed & (self._solvable[met.row] | self._solvable[met.col])
            if not chosen.any():
                continue
            left, right, shifted = met.row[chosen], met.col[chosen], self._shifted[rows].tocsc()
            linear = terms[rows] if each_batch else shifted
            sums = sparse.hstack([shifted[:, left] * shifted[:, right], linear])
            threshold = min(most, COMFORTABLE_LEVERAGE)
            leverages = np.minimum(1, leverages_above(sparse.csr_array(sums.T), threshold))
            if leverages.max() > most:
                involved = np.union1d(left, right)
                squares = self._matrix[:, involved] ** 2
                shares = squares[[rows[leverages.argmax()]]].toarray()[0] / squares.sum(axis=0)
                return np.array([involved[shares.argmax()]], np.intp)
        return np.empty(0, np.intp)

    def _spans(self) -> list[tuple[Indices, bool]]:
        """The rows that a product may be summed over, and whether they are a batch."""
        return [*((rows, True) for rows in self._batches), (self._rows, False)]


def _cooccurrences(present: sparse.csr_array) -> sparse.csr_array:
    """1 for two different features that share a row."""
    met = sparse.csr_array((present.T @ present > 0) * 1.0)
    return sparse.csr_array(met - sparse.diags_array(met.diagonal()))


def _less_commonest(
    matrix: sparse.csc_array, unusual: sparse.csc_array, chosen: Mask
) -> sparse.csr_array:
    """Shift the chosen features. That keeps what their products span, and makes most of them 0."""
    apart = matrix * unusual
    usual_rows = matrix.shape[0] - unusual.sum(axis=0)
    commonest = (matrix.sum(axis=0) - apart.sum(axis=0)) / np.maximum(1, usual_rows)
    shifted = apart - unusual * commonest
    return sparse.csr_array(shifted * chosen + matrix * ~chosen)
