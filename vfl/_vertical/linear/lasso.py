"""What each party works out for itself in a fit with an L1 penalty.

`inverse_step` is the reciprocal of the splitting's step size, which ADMM calls rho. It is a
curvature, and the rounds are fastest along directions where the loss has the same.
"""

import math

import msgspec
import numpy as np
from scipy import linalg, optimize

from vfl._base.arrays import Matrix
from vfl._base.storage import Array, Record

_TIE_BREAK = 1e-9
"""Later columns cost this much more, so that of two equal ones the first gets the weight."""
_FLATTEST = 1e-2
"""Of the greatest curvature. One nearly flat direction must not slow all the others."""
_SLOW = 8
"""Rounds are slow along a direction that is this many times flatter than `inverse_step`."""
_LEAST_INVERSE_STEP = 1e-8


def solve_lasso(design: Matrix, target: Matrix, strength: float) -> Matrix:
    """Minimise |design @ w - target|^2 / 2 + strength * sum|w|. Zeros are exact.

    Its dual is a least-distance problem, which Lawson and Hanson reduce to non-negative least
    squares. That ends in finitely many steps, however collinear the columns are.
    """
    count, size = design.shape[1], float(np.linalg.norm(target))
    if np.abs(target @ design).max(initial=0) <= strength:
        return np.zeros(count)
    signed = np.hstack([design, -design])
    costs = strength * np.tile(1 + _TIE_BREAK * np.arange(count), 2)
    gains = (target @ signed - costs) / size
    last = np.r_[np.zeros(len(design)), 1.0]
    parts = optimize.nnls(np.vstack([signed, gains]), last, maxiter=100 * count)[0]
    return np.asarray((parts[:count] - parts[count:]) * size / (1 - gains @ parts))


class OwnPenalty:
    """A party's L1 penalty, as a function of its weights in its secret coordinates.

    Those span only its independent columns. The penalty chooses among the weights of collinear
    ones, such as a text column's values, and the L2 term on that choice is added here too.
    """

    def __init__(self, transform: Matrix, l1: float, l2: float) -> None:
        self.width = int(transform.shape[1])
        self._l1 = l1
        self._to_secret = np.linalg.pinv(transform)
        self._null_space = math.sqrt(l2) * np.linalg.svd(transform)[0][:, self.width :].T

    def sparse_weights(self, target: Matrix, inverse_step: float) -> Matrix:
        """Of the standardised features: the proximal step from `target`."""
        root = math.sqrt(inverse_step)
        return self._solve(root * np.eye(self.width), root * target)

    def step(self, target: Matrix, inverse_step: float) -> Matrix:
        """The same in secret coordinates."""
        return np.asarray(self._to_secret @ self.sparse_weights(target, inverse_step))

    def minimise(self, root: Matrix, target: Matrix) -> Matrix:
        """The penalty plus |root @ weights - target|^2 / 2, in secret coordinates."""
        return np.asarray(self._to_secret @ self._solve(root, target))

    def _solve(self, root: Matrix, target: Matrix) -> Matrix:
        design = np.vstack([root @ self._to_secret, self._null_space])
        return solve_lasso(design, np.pad(target, (0, len(self._null_space))), self._l1)


class Splitting(Record):
    """Where the guest's rounds for one output stand. The state can be stored."""

    subgradient: Array
    """Of all parties' L1 penalties, at the latest minimum of the quadratic model."""
    inverse_step: float = msgspec.field(default=1.0, name="stiffness")
    rounds: int = 0
    exhausted: bool = False

    def target(self, weights: Matrix) -> Matrix:
        """The point from which each party's proximal step leads back to `weights`."""
        return np.asarray(weights + self.subgradient / self.inverse_step)


class GuestModel:
    """The loss's quadratic model, the guest's penalty, and a proximal term in the hosts' weights.

    The guest solves for its own weights exactly, so its penalty costs no further rounds.
    """

    def __init__(
        self,
        hessian: Matrix,
        weights: Matrix,
        gradient: Matrix,
        own: OwnPenalty,
        inverse_step: float,
    ) -> None:
        self.hosts = slice(1 + own.width, len(weights))
        self._own, self._linear = own, hessian @ weights - gradient
        self.inverse_step = inverse_step
        self._penalised = penalised = np.arange(1, self.hosts.start)
        self._free = free = np.r_[0, self.hosts]
        proximal = self.inverse_step * np.diag(free > 0)
        self._free_inverse = np.linalg.inv(hessian[np.ix_(free, free)] + proximal)
        cross = hessian[np.ix_(free, penalised)]
        self._response = self._free_inverse @ cross
        reduced = hessian[np.ix_(penalised, penalised)] - cross.T @ self._response
        self._root = linalg.cholesky(reduced)

    def minimum(self, anchor: Matrix) -> Matrix:
        """All parties' weights, with the proximal term centred on `anchor`."""
        free = self._linear[self._free] + self.inverse_step * np.r_[0, anchor]
        reduced = self._linear[self._penalised] - self._response.T @ free
        own = self._own.minimise(self._root, np.linalg.solve(self._root.T, reduced))
        others = self._free_inverse @ free - self._response @ own
        return np.concatenate([others[:1], own, others[1:]])


class HostCurvature:
    """The model's curvature in the hosts' weights, when the guest's follow them."""

    def __init__(self, hessian: Matrix, own_width: int, least: float) -> None:
        """Along directions that are flatter than `least`, the gradient may be rounding alone."""
        own, hosts = slice(1 + own_width), slice(1 + own_width, None)
        explained = hessian[hosts, own] @ linalg.pinvh(hessian[own, own]) @ hessian[own, hosts]
        self._values, self._axes = np.linalg.eigh(hessian[hosts, hosts] - explained)
        flattest = _FLATTEST * np.diag(hessian)[hosts].max()
        self.usual = _power_of_two(np.exp(np.log(np.maximum(self._values, flattest)).mean()))
        self._counted = np.minimum(np.maximum(_SLOW * self._values, least), self.usual)

    def error(self, residual: Matrix, inverse_step: float) -> float:
        """How far the minimum still is, if the hosts' steps end `residual` away from the guest's.

        Along a flat direction, a small residual stands for a long way.
        """
        slopes = inverse_step * residual @ self._axes
        return math.sqrt(max(self.usual * residual @ residual, slopes @ (slopes / self._counted)))

    def adapted(self, residual: Matrix, inverse_step: float) -> float:
        """One nearer the curvature of the directions along which the residual remains."""
        # Rounding can leave a curvature below zero, which `inverse_step` must outweigh.
        least = max(_LEAST_INVERSE_STEP * self.usual, -_SLOW * self._values[0])
        logs = np.log(np.maximum(self._values, least))
        slow = math.exp(np.average(logs, weights=np.square(residual @ self._axes)))
        better = _power_of_two(math.sqrt(inverse_step * slow))
        return self.usual if _SLOW * better > 2 * self.usual else better


def _power_of_two(value: float) -> float:
    """The hosts learn the step size, so it is no more exact than this."""
    return float(2.0 ** round(math.log2(value)))
