"""Chooses columns by information value, correlation and variance inflation."""

import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix

_EXACT_ABOVE = 1e6
"""An inflation beyond this is an exact dependence, which only rounding keeps finite."""


def variance_inflation(correlations: Matrix) -> Matrix:
    values, vectors = np.linalg.eigh(correlations)
    factors = np.square(vectors) @ (1 / np.maximum(values, 1e-12))
    return np.where(factors > _EXACT_ABOVE, np.inf, factors)


def rejections(
    iv: pd.Series, correlations: pd.DataFrame, min_iv: float, max_correlation: float, max_vif: float
) -> list[str]:
    """Why each column is left out, or nothing. The most informative ones are taken first."""
    matrix, places = correlations.to_numpy(), correlations.index.get_indexer(iv.index)
    reasons = [""] * len(iv)
    taken: list[int] = []
    # Rounding must not decide between a column and its copy.
    for at in np.argsort(-iv.to_numpy().round(12), kind="stable").tolist():
        place = int(places[at])
        if not iv.iloc[at] >= max(min_iv, 1e-12):
            reasons[at] = "low information value"
        elif place >= 0:
            likeness, trial = np.abs(matrix[place][taken]), [*taken, place]
            if likeness.max(initial=0) > max_correlation:
                party, column = correlations.index[taken[likeness.argmax()]]
                reasons[at] = f"correlated with {party}: {column}"
            elif variance_inflation(matrix[np.ix_(trial, trial)]).max() > max_vif:
                reasons[at] = "inflates variance"
            else:
                taken = trial
    return reasons
