"""What each party works out for itself in a fit with an L1 penalty."""

import math

import msgspec
import numpy as np
from scipy import linalg, optimize

from vfl._base.arrays import Matrix
from vfl._base.storage import Array

_TIE_BREAK = 1e-9
"""Later columns cost this much more, so that of two equal ones the first gets the weight."""
_FLATTEST = 1e-2
"""Of the greatest curvature. One nearly flat direction must not slow all the others."""
_SLOW = 8
"""Rounds are slow along a direction that is this many times flatter than their stiffness."""
_SOFTEST = 1e-8


def solve_lasso(design: Matrix, target: Matrix, strength: float) -> Matrix:
    """Minimise |design @ w - target|^2 / 2 + strength * sum|w|. Zeros are exact.

    Its dual is a least-distance output, which Lawson and Hanson reduce to non-negative least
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
        self._unseen = math.sqrt(l2) * np.linalg.svd(transform)[0][:, self.width :].T

    def sparse_weights(self, target: Matrix, stiffness: float) -> Matrix:
        """Of the standardised features: the proximal step from `target`."""
        root = math.sqrt(stiffness)
        return self._solve(root * np.eye(self.width), root * target)

    def step(self, target: Matrix, stiffness: float) -> Matrix:
        """The same in secret coordinates."""
        return np.asarray(self._to_secret @ self.sparse_weights(target, stiffness))

    def minimise(self, root: Matrix, target: Matrix) -> Matrix:
        """The penalty plus |root @ weights - target|^2 / 2, in secret coordinates."""
        return np.asarray(self._to_secret @ self._solve(root, target))

    def _solve(self, root: Matrix, target: Matrix) -> Matrix:
        design = np.vstack([root @ self._to_secret, self._unseen])
        return solve_lasso(design, np.pad(target, (0, len(self._unseen))), self._l1)


class Pull(msgspec.Struct, forbid_unknown_fields=True):
    """Where the guest's rounds for one output stand. The state can be stored."""

    subgradient: Array
    """Of all parties' L1 penalties, at the latest minimum of the quadratic model."""
    stiffness: float = 1.0
    rounds: int = 0
    exhausted: bool = False

    def __repr__(self) -> str:
        return f"<pull after {self.rounds} rounds>"

    def target(self, weights: Matrix) -> Matrix:
        """The point from which each party's proximal step leads back to `weights`."""
        return np.asarray(weights + self.subgradient / self.stiffness)


class GuestModel:
    """The quadratic model of the loss, with the guest's penalty and a spring on the hosts' weights.

    The guest solves for its own weights exactly, so its penalty costs no further rounds.
    """

    def __init__(
        self, hessian: Matrix, weights: Matrix, gradient: Matrix, own: OwnPenalty, stiffness: float
    ) -> None:
        self.hosts = slice(1 + own.width, len(weights))
        self._own, self._linear = own, hessian @ weights - gradient
        self.stiffness = stiffness
        self._penalised = penalised = np.arange(1, self.hosts.start)
        self._free = free = np.r_[0, self.hosts]
        springs = self.stiffness * np.diag(free > 0)
        self._free_inverse = np.linalg.inv(hessian[np.ix_(free, free)] + springs)
        cross = hessian[np.ix_(free, penalised)]
        self._response = self._free_inverse @ cross
        reduced = hessian[np.ix_(penalised, penalised)] - cross.T @ self._response
        self._root = linalg.cholesky(reduced)

    def minimum(self, anchor: Matrix) -> Matrix:
        """All parties' weights, when the spring pulls the hosts' toward `anchor`."""
        free = self._linear[self._free] + self.stiffness * np.r_[0, anchor]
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

    def error(self, gap: Matrix, stiffness: float) -> float:
        """How far the minimum still is, if the hosts' steps end `gap` away from the guest's.

        Along a flat direction a small gap stands for a long way.
        """
        force = stiffness * gap @ self._axes
        return math.sqrt(max(self.usual * gap @ gap, force @ (force / self._counted)))

    def stiffness_for(self, gap: Matrix, stiffness: float) -> float:
        """Rounds are fastest along directions whose curvature is near the stiffness."""
        # Rounding can leave a curvature below zero, which the stiffness must outweigh.
        softest = max(_SOFTEST * self.usual, -_SLOW * self._values[0])
        logs = np.log(np.maximum(self._values, softest))
        slow = math.exp(np.average(logs, weights=np.square(gap @ self._axes)))
        better = _power_of_two(math.sqrt(stiffness * slow))
        return self.usual if _SLOW * better > 2 * self.usual else better


def _power_of_two(stiffness: float) -> float:
    """The hosts learn a stiffness, so it is no more exact than this."""
    return float(2.0 ** round(math.log2(stiffness)))
