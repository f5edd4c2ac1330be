"""Finds the rows of high leverage under thousands of sparse sums, with no dense matrix."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm, splu
from scipy.special import expit, logit

from vfl._base.arrays import Matrix, Rows
from vfl._vertical.job.leverage import isolated_rows
from vfl_crypto.workers import even_slices

_PROBES, _AT_ONCE = 64, 16
_LOGIT_MARGIN = 1.25
"""Five times the standard error of an estimate from that many probes."""
_RIDGE = 1e-10


def leverages_above(sums: sparse.csr_array, threshold: float) -> Matrix:
    """Each row's leverage where it may pass `threshold`, else 0. `sums` has a column a row.

    Only the rows that an estimate makes suspect are solved for.
    """
    unit, solve, estimates = _estimated(sums)
    suspects = np.flatnonzero(estimates > expit(logit(threshold) - _LOGIT_MARGIN))
    leverages = np.zeros(len(estimates))
    for run in even_slices(len(suspects), 256):
        columns = unit[:, suspects[run]].toarray()
        leverages[suspects[run]] = (columns * solve(columns)).sum(axis=0)
    return leverages


def isolated_by(sums: sparse.csr_array, fewest: int) -> Rows:
    """Fewer than `fewest` rows that some combination of the sums covers alone, if it finds any."""
    unit, solve, estimates = _estimated(sums)

    def hat(rows: Rows | slice, others: Rows) -> Matrix:
        return np.asarray(unit[:, rows].T @ solve(unit[:, others].toarray()))

    return isolated_rows(expit(logit(estimates) + _LOGIT_MARGIN), hat, fewest)[0]


def _estimated(
    sums: sparse.csr_array,
) -> tuple[sparse.csc_array, Callable[[Matrix], Matrix], Matrix]:
    """The sums at unit length, a solver for their Gram matrix, and about each row's leverage."""
    sizes = norm(sums, axis=1)
    unit = sparse.csc_array(sparse.diags_array(1 / np.where(sizes, sizes, 1)) @ sums)
    gram = sparse.csc_array(unit @ unit.T + _RIDGE * sparse.eye_array(len(sizes)))
    solve = splu(gram, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}).solve

    rows = unit.shape[1]
    inside, outside = np.zeros(rows), np.zeros(rows)
    generator = np.random.default_rng(0)  # Nothing secret: a resumed job must find the same rows.
    for _ in range(_PROBES // _AT_ONCE):
        probes = generator.normal(size=(rows, _AT_ONCE))
        projected = unit.T @ solve(unit @ probes)
        inside += np.square(projected).sum(axis=1)
        outside += np.square(probes - projected).sum(axis=1)
    return unit, solve, inside / (inside + outside)
