"""Two ways in which the guest makes a logistic regression's search cheaper, from what it knows.

Neither changes where the search ends. A short table gains too little from them, and an L1 penalty's
rounds keep their own model of the loss.
"""

import math
from dataclasses import dataclass

import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.bfgs import Search
from vfl._ml.losses import LOGISTIC
from vfl._vertical.linear.collinearity import resolved_directions
from vfl._vertical.linear.planning import Agreement
from vfl._vertical.linear.whitening import Block
from vfl._vertical.mpc.sigmoid import EXACT_ERROR

_FEWEST_ROWS, _MOST_PASSES = 4096, 24
_GRADIENT_ERROR = 0.3
"""The share of the decrement that a short expansion would move, if every row erred one way."""
_CANCELLING = 0.1
"""The share of that which is left, since the errors change sign."""
_GREATEST_ERROR, _EXACT_BELOW = 0.03, 0.05
_POINTS, _MASSES = np.polynomial.hermite_e.hermegauss(7)
_LEAST_CURVATURE = 0.02
"""Of the mean, in every direction: the surrogate's tails are not the real ones."""


@dataclass(frozen=True, repr=False)
class Accelerator:
    plan: Agreement
    own: Block
    row_weights: Matrix
    correlations: Matrix

    def _applies(self, search: Search) -> bool:
        """A search that has overshot, or is slow, is left to plain BFGS on exact gradients."""
        terms = self.plan.terms
        job = terms.loss is LOGISTIC and not terms.lasso and self.plan.rows >= _FEWEST_ROWS
        return job and search.has_moved and search.passes < _MOST_PASSES

    def sigmoid_error(self, search: Search, decrement: float) -> tuple[float, float]:
        """What a pass may leave in each sigmoid, and about how far that will move its gradient.

        Far from the optimum a short expansion points the same way. The last passes are exact.
        """
        if self._applies(search) and len(self.plan.host_widths) == 1 and decrement > _EXACT_BELOW:
            inverse = np.sum(search.inverse_hessian * self.correlations) / len(self.correlations)
            # Along a flat direction, rounding can leave the correlations below zero.
            gain = self.plan.rows * math.sqrt(abs(inverse))
            error = min(_GREATEST_ERROR, _GRADIENT_ERROR * decrement / gain)
            if error > EXACT_ERROR:
                return error, _CANCELLING * error * gain
        return EXACT_ERROR, 0.0

    def estimate_hessian(self, search: Search) -> None:
        """Give the search the curvature of a surrogate for the joined table, at its weights.

        Cross-products give the part of each host column that the guest's columns explain. The
        surrogate takes the rest as Gaussian noise.
        """
        if not self._applies(search):
            return
        own, correlations, weights = self.own, self.correlations, search.weights
        explained = correlations[: own.width]  # The guest's own block is the identity.
        unexplained = correlations - explained.T @ explained
        scores = own.matrix @ (explained @ weights)
        spread = math.sqrt(max(0.0, weights @ unexplained @ weights))
        curvatures = np.zeros(len(scores))
        for point, mass in zip(_POINTS, _MASSES / _MASSES.sum(), strict=True):
            curvatures += mass * self.row_weights * LOGISTIC.hessian(scores + spread * point)
        gram = (own.matrix.T * curvatures) @ own.matrix + own.penalty_hessian
        total = curvatures.sum() + 1e-9 * len(scores)
        rest = total * (unexplained + _LEAST_CURVATURE * correlations)
        hessian = explained.T @ gram @ explained + rest
        basis = resolved_directions(correlations, self.plan.scales())
        search.reset_hessian(basis @ np.linalg.solve(basis.T @ hessian @ basis, basis.T))
