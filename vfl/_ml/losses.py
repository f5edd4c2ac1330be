"""The losses of the GLMs, the FM and the trees, as functions of each row's raw score.

Messages and stored files name a loss by its `name`, and `LOSSES` gives the object back.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal

import numpy as np
from scipy.special import expit, logit

from vfl._base.arrays import Matrix

LossName = Literal["logistic", "taylor", "squared", "poisson"]
_LARGEST_LOG = 200.0
"""Of a predicted count, whose square must stay finite."""


class Loss(ABC):
    """A negative log-likelihood with its canonical link, so the gradient is the residual."""

    name: ClassVar[LossName]
    classifies: ClassVar[bool]
    quadratic: ClassVar[bool]
    """Whether cross-products alone give a linear model, with no passes over the rows."""
    typical_curvature: ClassVar[float]
    """The second derivative at a score of zero."""

    @abstractmethod
    def link(self, means: Matrix) -> Matrix: ...

    @abstractmethod
    def inverse_link(self, scores: Matrix) -> Matrix: ...

    @abstractmethod
    def value(self, scores: Matrix, targets: Matrix, weights: Matrix | float = 1.0) -> Matrix: ...

    @abstractmethod
    def hessian(self, scores: Matrix) -> Matrix:
        """For a row of weight 1."""

    def gradient(self, scores: Matrix, targets: Matrix, weights: Matrix | float = 1.0) -> Matrix:
        return weights * (self.expected(scores, weights) - targets)

    def expected(self, scores: Matrix, weights: Matrix | float) -> Matrix:
        """The targets at which those scores have no residual."""
        return self.inverse_link(scores)

    def best_intercept(self, targets: Matrix, weights: Matrix) -> Matrix:
        return self.link(np.average(targets, axis=0, weights=weights))


class _Logistic(Loss):
    name, classifies, quadratic, typical_curvature = "logistic", True, False, 0.25

    def link(self, means: Matrix) -> Matrix:
        return np.asarray(logit(means))

    def inverse_link(self, scores: Matrix) -> Matrix:
        return np.asarray(expit(scores))

    def value(self, scores: Matrix, targets: Matrix, weights: Matrix | float = 1.0) -> Matrix:
        return np.asarray(weights * (np.logaddexp(0, scores) - targets * scores))

    def hessian(self, scores: Matrix) -> Matrix:
        probabilities = self.inverse_link(scores)
        return probabilities * (1 - probabilities)


class _Quadratic(Loss):
    """A loss whose inverse link is a line."""

    quadratic = True
    _mean_at_zero: ClassVar[float]

    def link(self, means: Matrix) -> Matrix:
        return (means - self._mean_at_zero) / self.typical_curvature

    def inverse_link(self, scores: Matrix) -> Matrix:
        return self._mean_at_zero + self.typical_curvature * scores

    def value(self, scores: Matrix, targets: Matrix, weights: Matrix | float = 1.0) -> Matrix:
        return weights * self.typical_curvature * (scores - self.link(targets)) ** 2 / 2

    def hessian(self, scores: Matrix) -> Matrix:
        return np.full_like(scores, self.typical_curvature)


class _Squared(_Quadratic):
    """Half the squared error."""

    name, classifies, typical_curvature, _mean_at_zero = "squared", False, 1.0, 0.0


class _Taylor(_Quadratic):
    """The log-loss to second order at zero, which takes sigmoid(z) as 1/2 + z/4."""

    name, classifies, typical_curvature, _mean_at_zero = "taylor", True, 0.25, 0.5


class _Poisson(Loss):
    """The weights are exposures, and the targets are counts and not rates."""

    name, classifies, quadratic, typical_curvature = "poisson", False, False, 1.0

    def link(self, means: Matrix) -> Matrix:
        return np.log(means)

    def inverse_link(self, scores: Matrix) -> Matrix:
        return np.exp(np.minimum(scores, _LARGEST_LOG))

    def value(self, scores: Matrix, targets: Matrix, weights: Matrix | float = 1.0) -> Matrix:
        return self.expected(scores, weights) - targets * scores

    def hessian(self, scores: Matrix) -> Matrix:
        return self.inverse_link(scores)

    def gradient(self, scores: Matrix, targets: Matrix, weights: Matrix | float = 1.0) -> Matrix:
        return self.expected(scores, weights) - targets

    def expected(self, scores: Matrix, weights: Matrix | float) -> Matrix:
        return weights * self.inverse_link(scores)

    def best_intercept(self, targets: Matrix, weights: Matrix) -> Matrix:
        return self.link(targets.mean(axis=0) / weights.mean(axis=0))


LOGISTIC, TAYLOR, SQUARED, POISSON = _Logistic(), _Taylor(), _Squared(), _Poisson()
LOSSES: dict[LossName, Loss] = {loss.name: loss for loss in (LOGISTIC, TAYLOR, SQUARED, POISSON)}
