"""Finds the rows of high leverage under thousands of sparse sums, with no dense matrix."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import norm, splu
from scipy.special import expit, logit

from vfl._base.arrays import Matrix
from vfl_crypto.workers import even_slices

_PROBES, _AT_ONCE = 64, 16
_LOGIT_MARGIN = 1.25
"""Five times the standard error of an estimate from that many probes."""
_RIDGE = 1e-10


def leverages_above(sums: sparse.csr_array, threshold: float) -> Matrix:
    """Each row's leverage where it may pass `threshold`, else 0. `sums` has a column a row.

    Projecting random vectors estimates every leverage. Only the suspects are then solved for.
    """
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
    suspects = np.flatnonzero(inside > (inside + outside) * expit(logit(threshold) - _LOGIT_MARGIN))

    leverages = np.zeros(rows)
    for run in even_slices(len(suspects), 256):
        columns = unit[:, suspects[run]].toarray()
        leverages[suspects[run]] = (columns * solve(columns)).sum(axis=0)
    return leverages
