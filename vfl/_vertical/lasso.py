"""What each party works out for itself in a fit with an L1 penalty."""

import math

import msgspec
import numpy as np
from scipy import linalg, optimize

from vfl._encoding import Matrix
from vfl._storage import Array

_TIE_BREAK = 1e-9
"""Later columns cost this much more, so that of two equal ones the first gets the weight."""
_FLATTEST = 1e-2
"""Of the greatest curvature. One nearly flat direction must not slow all the others."""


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
    """Where the guest's rounds for one problem stand. The state can be stored."""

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

    def __init__(self, hessian: Matrix, weights: Matrix, gradient: Matrix, own: OwnPenalty) -> None:
        self.hosts = slice(1 + own.width, len(weights))
        self._own, self._linear = own, hessian @ weights - gradient
        self.stiffness = _stiffness(hessian, self.hosts)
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


def _stiffness(hessian: Matrix, hosts: slice) -> float:
    """A typical curvature in the hosts' weights. They learn it, so it is only a power of two."""
    own = slice(hosts.start)
    explained = hessian[hosts, own] @ linalg.pinvh(hessian[own, own]) @ hessian[own, hosts]
    curvatures = np.linalg.eigvalsh(hessian[hosts, hosts] - explained)
    least = _FLATTEST * np.diag(hessian)[hosts].max()
    return float(2.0 ** round(np.log2(np.maximum(curvatures, least)).mean()))
