"""What the guest does when different parties hold nearly the same column.

The model then gives the two columns huge weights of opposite signs, and rests on their last digits.
Whitening deals with that within a party. Across parties the difference is a flat direction of the
loss. If the gradient along it is only rounding, the columns count as one. Otherwise the direction
is fitted as any other, or the job is refused because the fixed-point sums cannot resolve it.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError, listing
from vfl._ml.bfgs import Search
from vfl._ml.losses import LOGISTIC, POISSON, SQUARED, TAYLOR
from vfl._vertical.linear.lasso import Splitting
from vfl._vertical.linear.planning import Agreement
from vfl._vertical.linear.scales import Scales
from vfl._vertical.linear.whitening import Block

_NOISE_MARGIN = 8
_SIGNIFICANCE = 1e-7
"""The probability that rounding alone is taken for a gradient."""
_MOST_ERROR = {LOGISTIC: 4e-4, POISSON: 3e-4, SQUARED: 3e-4, TAYLOR: 3e-2}
"""Of a typical score, over the label's spread. Predictions then stay within about 1e-3."""
_EARLY_MARGIN = 1.5
"""The search's estimate of the curvature is rough until it has settled."""
_CANCELLING = 10
"""Weights cancel if the parties' own scores vary this many times as much as their sum."""
_NEARLY_EQUAL = 1000
"""Short of this, cancelling weights are ordinary, and no cause for a search to be slow."""
_HARMLESS_ERROR = 8e-5
"""Of a typical score. On a long table, rounding that passes the tolerance moves it by less."""
_LEAST_VARIANCE = 0.1
"""Weights that are all near zero cancel by chance."""
_USUAL_DEVIATIONS = 16
_INVOLVED = 0.3
"""The share of the greatest weight from which a refusal names a party or a column."""


class CollinearityError(InputError):
    pass


@dataclass(frozen=True, repr=False)
class Collinearity:
    plan: Agreement
    own: Block
    names: list[str]
    """The guest's, and then each host's."""
    correlations: Matrix
    """Of all parties' columns, with the penalty."""

    @cached_property
    def _least(self) -> float:
        return _least_curvature(len(self.correlations), self.plan.scales())

    @cached_property
    def _spectrum(self) -> tuple[Matrix, Matrix]:
        values, vectors = np.linalg.eigh(self.correlations)
        return np.maximum(values, 0), vectors

    @property
    def _flat(self) -> Matrix:
        """As columns, the directions that a search starts without."""
        values, vectors = self._spectrum
        return vectors[:, values <= self._least]

    def score_bound(self, weights: Matrix, *, certain: bool) -> float:
        """On every row's score, however large the parties' terms of it are.

        No score exceeds the root of the sum of all their squares. A pass that only has to point
        the way can leave the few rows beyond a usual number of deviations wrong.
        """
        deviations = math.sqrt(self.plan.rows) if certain else _USUAL_DEVIATIONS
        variance = self._variance(weights) + self._least * weights[1:] @ weights[1:]
        return abs(float(weights[0])) + deviations * math.sqrt(variance)

    def is_widened(self, search: Search) -> bool:
        return self._left_out(search).shape != self._flat.shape

    def widen(self, search: Search, residuals: Matrix) -> bool:
        """Give a settled search the flat direction along which the loss still falls, if any.

        `residuals` are no smaller than its own, and so tell how much rounding its gradient has.
        """
        left_out = self._left_out(search)
        slopes = search.gradient @ left_out
        noise = self.plan.scales().feature_noise * np.linalg.norm(residuals)
        count = len(slopes)
        if not count or slopes @ slopes <= stats.chi2.isf(_SIGNIFICANCE, count) * noise**2:
            return False
        direction = left_out @ slopes / np.linalg.norm(slopes)
        flatness = self._variance(direction) + self.plan.scales().cross_product_noise
        # The intercept's curvature is the rows' own, added up.
        curvature = flatness / search.inverse_hessian[0, 0]
        search.inverse_hessian = search.inverse_hessian + np.outer(direction, direction) / curvature
        return True

    def check_resolution(self, search: Search, *, settled: bool) -> None:
        """Rounded columns move a weight by more, the more its variance is inflated."""
        if not self._cancel(search.proposal() @ self._flat, search.proposal()):
            return
        variances, axes = np.linalg.eigh(self._flat.T @ search.inverse_hessian @ self._flat)
        inflation = variances[-1] / search.inverse_hessian[0, 0]
        error = self.plan.scales().feature_noise * math.sqrt(inflation / self.plan.rows)
        if error > _MOST_ERROR[self.plan.terms.loss] * (1 if settled else _EARLY_MARGIN):
            raise self._refusal(self._flat @ axes[:, -1])

    def check_shortfall(self, search: Search, noise: Matrix) -> None:
        """Refuse a search that has ended short of its tolerance because its weights cancel."""
        precision = search.precision(noise)
        shortfall = max(search.decrement, precision)
        error = shortfall * math.sqrt(search.inverse_hessian[0, 0])
        if search.has_converged(noise) and (
            shortfall <= search.tolerance or error <= _HARMLESS_ERROR
        ):
            return
        # Each party takes exp() of its own term, so there even ordinary ones cost binary places.
        poisson = self.plan.terms.loss is POISSON
        overflows = poisson and (search.out_of_range or precision > search.tolerance)
        weights = search.weights - search.inverse_hessian @ search.gradient
        if self._cancel(weights[1:], weights, _CANCELLING if overflows else _NEARLY_EQUAL):
            raise self._refusal(weights)

    def check_rounds(self, splitting: Splitting) -> None:
        """It is along the flattest direction that the rounds of an L1 penalty are slow."""
        values, vectors = self._spectrum
        if splitting.exhausted and _CANCELLING * values[0] < 1:
            raise self._refusal(vectors[:, 0])

    def check_left_out(self, weights: Matrix, right: Matrix) -> None:
        """For weights that solve `correlations @ weights = right` but for the flat directions."""
        slopes = right @ self._flat
        # Equal rows may round alike, so this allows for errors that never cancel.
        rounding = 2.0 ** -self.plan.scales().feature.bits * (2 + np.linalg.norm(weights))
        if np.abs(slopes).max(initial=0) > rounding:
            raise self._refusal(self._flat @ slopes)

    def check_solution(self, weights: Matrix) -> None:
        """For weights that follow from the cross-products alone, and so have all their error."""
        if self._cancel(weights @ self._flat, weights):
            raise self._refusal(weights)
        values, vectors = self._spectrum
        scales, flattest = self.plan.scales(), self._flat.shape[1]
        error = scales.cross_product_noise * np.linalg.norm(weights) / math.sqrt(values[flattest])
        if error > _MOST_ERROR[scales.loss] * math.sqrt(values @ np.square(weights @ vectors)):
            raise self._refusal(vectors[:, flattest])

    def _cancel(self, part: Matrix, weights: Matrix, times: float = _CANCELLING) -> bool:
        """Whether that part of the weights is far larger than the scores that all of them give."""
        return bool(part @ part > times * max(self._variance(weights), _LEAST_VARIANCE))

    def _variance(self, weights: Matrix) -> float:
        values, vectors = self._spectrum
        return float(values @ np.square(weights[1:] @ vectors[1:]))

    def _left_out(self, search: Search) -> Matrix:
        variances, axes = np.linalg.eigh(self._flat.T @ search.inverse_hessian @ self._flat)
        return np.asarray(self._flat @ axes[:, variances < search.inverse_hessian[0, 0]])

    def _refusal(self, direction: Matrix) -> CollinearityError:
        (own, *hosts), features = self.plan.by_party(direction), self.own.features
        sizes = np.array([np.linalg.norm(block) for block in [own[1:], *hosts]])
        involved = sizes >= min(_INVOLVED * sizes.max(), np.sort(sizes)[-2])
        parties = " and ".join(itertools.compress(self.names, involved))
        penalty = "lower C" if self.plan.terms.loss.classifies else "raise alpha"
        message = (
            f"{parties} hold nearly the same column, or combination of columns, and the model "
            "would rest on a difference that is too small for the encrypted sums. Leave it out at "
            f"one party, or {penalty}."
        )
        if involved[0] and features.width:
            shares = np.abs(self.own.coefficients(own[:, None])[:, 0] * features.scale)
            chief = itertools.compress(features.owners, shares > _INVOLVED * shares.max())
            columns = dict.fromkeys(features.encoders[owner].name for owner, _ in chief)
            message += f" At {self.names[0]} it is {listing(columns)}."
        return CollinearityError(message, for_peers="Two parties' columns are nearly the same.")


def pseudo_inverse(correlations: Matrix, scales: Scales, *, keep_flat: bool = False) -> Matrix:
    """Invert, leaving out directions that only rounding tells from zero.

    They arise where parties hold the same column and there is little penalty. An L1 penalty
    may need to move along them, so `keep_flat` gives them the least curvature that counts.
    """
    values, vectors = np.linalg.eigh(correlations)
    least = _least_curvature(len(values), scales)
    kept = (values > least) | keep_flat
    return np.asarray((vectors[:, kept] / np.maximum(values[kept], least)) @ vectors[:, kept].T)


def resolved_directions(correlations: Matrix, scales: Scales) -> Matrix:
    """Those that `pseudo_inverse` keeps, as columns."""
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(vectors[:, values > _least_curvature(len(values), scales)])


def _least_curvature(width: int, scales: Scales) -> float:
    """Below this, the rounding of the cross-products could be all that a direction has."""
    return _NOISE_MARGIN * math.sqrt(width) * scales.cross_product_noise
