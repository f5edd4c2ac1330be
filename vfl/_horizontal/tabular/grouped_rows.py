"""Gradients that depend only on groups of similar rows, for a table of mostly discrete columns.

Exact gradients are linear equations in the counts of its distinct rows, and soon outnumber them.
"""

import math

import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix
from vfl._base.arrays import Rows as Positions
from vfl._base.floors import Floors
from vfl._data.columns import Cells
from vfl._ml.losses import LOGISTIC

_FIRST_ROUNDS = 10
"""They bring a first fit so near its optimum that groups can take it the rest of the way."""
_EMPHASIS = 5
_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(16)


def exact_rounds(columns: list[Matrix], sums: int, floors: Floors) -> float:
    """How many a year, of that many sums each, may rest on single rows of these encoded columns."""
    rows, fewest = len(columns[0]), floors.rows_per_value
    codes = [pd.factorize(column @ np.arange(1, 1 + len(column.T)) ** 0.5)[0] for column in columns]
    discrete = [code for code in codes if code.max() < rows / fewest]
    if 2 * len(discrete) <= len(codes) or not floors.cells_per_sum:
        return math.inf
    counts = pd.DataFrame(np.transpose(discrete)).value_counts()
    if counts.min() >= fewest:
        return math.inf
    # Finding k of N possible rows takes about k log(N / k) equations.
    possible = sum(math.log2(1 + code.max()) for code in discrete)
    unknowns = len(counts) * np.logaddexp2(0, possible - math.log2(len(counts)))
    return max(_FIRST_ROUNDS, float(unknowns) // (4 * floors.cells_per_sum * sums))


def similar_rows(x: Matrix, labels: Cells, order: Positions, fewest: int) -> Positions:
    """Each row's group of `fewest` or more, by halving along the principal axis.

    A least-squares fit to the labels counts most, so that scores vary little within a group.
    """
    z = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
    fitted = z @ np.linalg.lstsq(z, np.equal.outer(labels, np.unique(labels)) * 1.0, 1e-9)[0]
    z = np.c_[z, _EMPHASIS * fitted / max(1e-9, np.linalg.norm(fitted.std(axis=0)))]
    groups, parts, count = np.zeros(len(x), np.intp), [order], 0
    while parts:
        part = parts.pop()
        if len(part) < 2 * fewest:
            groups[part], count = count, count + 1
            continue
        centred = z[part] - z[part].mean(axis=0)
        along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        middle = np.clip((along < 0).sum(), fewest, len(part) - fewest)
        parts += np.split(part[np.argsort(along, kind="stable")], [middle])
    return groups


class GroupedRows:
    """Each row is taken as normal about its group's mean, with one covariance for all groups.

    That keeps the table's products, and the labels enter only through their sums with each feature.
    """

    def __init__(self, x: Matrix, targets: Matrix, row_weights: Matrix, groups: Positions) -> None:
        design = np.pad(x, [(0, 0), (0, 1)], constant_values=1)
        weighted = design.T * row_weights
        totals = np.array([np.bincount(groups, feature) for feature in weighted]).T
        self._means, self._sizes = totals / totals[:, -1:], totals[:, -1]
        self._products, self._labelled = weighted @ design, weighted @ targets
        self._within = (self._products - totals.T @ self._means) / self._sizes.sum()

    def curvature(self, weights: Matrix) -> Matrix:
        """As `flat_curvature`, with a row for each output."""
        masses, parts = np.outer(self._sizes, _MASSES / _MASSES.sum()), []
        products = self._products[np.triu_indices(len(weights))]
        for own, labelled in zip(weights[:, :, 0].T, self._labelled.T, strict=True):
            spread = self._within @ own
            scores = (self._means @ own)[:, None] + math.sqrt(max(0, own @ spread)) * _NODES
            loss = (masses * np.logaddexp(0, scores)).sum() - own @ labelled
            variance = (masses * LOGISTIC.hessian(scores)).sum()
            expected = (masses * LOGISTIC.inverse_link(scores)).sum(axis=1)
            gradient = expected @ self._means + variance * spread - labelled
            parts.append(np.r_[loss, gradient, variance / masses.sum() * products])
        return np.array(parts)

    def continuing(self, weights: Matrix, last: Matrix, exact: Matrix) -> Matrix:
        """Tilted to meet the `exact` answer at the `last` weights, so the loss does not jump."""
        sums, size = self.curvature(weights), len(weights)
        gaps = (exact.reshape(sums.shape) - self.curvature(last))[:, : 1 + size]
        sums[:, : 1 + size] += gaps
        sums[:, 0] += (gaps[:, 1:] * (weights - last)[:, :, 0].T).sum(axis=1)
        return sums
