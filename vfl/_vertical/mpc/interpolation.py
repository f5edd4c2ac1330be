"""sigmoid(a + b) in the fewest products, when each of two parties has its score in the clear.

The guest evaluates the sigmoid at fixed values of b, and the host weighs those values. In exp(a)
and exp(-b) the sigmoid is a Cauchy kernel on two intervals, so Zolotarev's points give the rank of
its SVD (Beckermann and Townsend, SIAM Review 2019). Unlike singular vectors, they come out the
same at both parties.
"""

import math
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit

from vfl._base.arrays import Matrix
from vfl._vertical.mpc.sigmoid import MAX_BOUND, coarse_bound

Span = tuple[float, float]
"""Below the least of a party's scores, and above the greatest."""
_SETTLED = 15.0
"""The sigmoid is within 3e-7 of 0 or 1 beyond this score. The margin adds no term."""
_MOST_CHECKED, _CHECKS_A_TERM, _BETWEEN_CHECKS = 24, 12, 1.03


def coarse_span(scores: Matrix) -> Span:
    """All that a party says of its scores: a coarse bound for each sign."""
    return -coarse_bound(np.minimum(scores, 0), 1), coarse_bound(np.maximum(scores, 0), 1)


def telling_span(span: Span, other: Span) -> Span:
    """A score beyond this settles the sigmoid whatever the other is, and can be clipped."""
    return max(span[0], -other[1] - _SETTLED), min(span[1], -other[0] + _SETTLED)


def enough_terms(error: float, guest: Span, host: Span) -> int:
    """The number follows how far the line a + b = 0 runs inside the two spans."""
    (a, b), (c, d) = guest, telling_span(host, guest)
    apart = np.logaddexp([b, a], [-d, -c]).sum() - np.logaddexp([a, b], [-d, -c]).sum()
    return math.ceil((math.log(16) + float(apart)) * math.log(6 / error) / math.pi**2)


class Interpolation:
    constant = 0.0

    def __init__(self, guest: Span, host: Span, terms: int) -> None:
        self._guest, self._host, self.terms = guest, telling_span(host, guest), terms
        self._nodes = _zolotarev_points(self._host, guest, terms)

    @staticmethod
    def covers(guest: Span, host: Span) -> bool:
        return bool(np.abs(telling_span(host, guest)).max() <= MAX_BOUND)

    @classmethod
    def within(cls, error: float, guest: Span, host: Span) -> Self:
        enough = enough_terms(error, guest, host)
        # That bound has a few terms to spare, which a short expansion can check and save.
        tried = range(max(2, enough - 3), enough if enough <= _MOST_CHECKED else 0)
        shorter = (cls(guest, host, terms) for terms in tried)
        return next((each for each in shorter if each._error() < error), cls(guest, host, enough))

    def guest_factors(self, scores: Matrix) -> Matrix:
        return np.asarray(expit(np.clip(scores, *self._guest)[:, None] + self._nodes))

    def host_factors(self, scores: Matrix) -> Matrix:
        probes, fit = self._least_squares
        return np.asarray(expit(np.clip(scores, *self._host)[:, None] + probes) @ fit)

    def _error(self) -> float:
        a = _zolotarev_points(self._guest, self._host, _CHECKS_A_TERM * self.terms)
        b = _zolotarev_points(self._host, self._guest, _CHECKS_A_TERM * self.terms)
        a, b = np.r_[a, self._guest], np.r_[b, self._host]
        found = self.guest_factors(a) @ self.host_factors(b).T
        return _BETWEEN_CHECKS * float(np.abs(found - expit(a[:, None] + b)).max())

    @cached_property
    def _least_squares(self) -> tuple[Matrix, Matrix]:
        """Guest scores that stand for all others, and the weights that fit the sigmoid at them."""
        probes = _zolotarev_points(self._guest, self._host, 3 * self.terms)
        return probes, np.asarray(np.linalg.pinv(self.guest_factors(probes), 1e-13).T, np.float64)


def _zolotarev_points(span: Span, other: Span, count: int) -> Matrix:
    """Evenly spaced where the other score can cancel this one, and crowded at the span's ends."""
    low, high = span
    middle, half = (low + high) / 2, (high - low) / 2
    edges = np.linspace(0, math.pi, 4097)
    angles = (edges[1:] + edges[:-1]) / 2
    x = middle - half * np.cos(angles)
    beyond = np.logaddexp(0, x + other[0]) + np.logaddexp(0, -x - other[1])
    density = np.exp(-beyond / 2) / np.sqrt(np.expm1(low - x) * np.expm1(x - high))
    mass = np.cumsum(np.sin(angles) * density)
    quantiles = (np.arange(count) + 0.5) / count
    return np.asarray(
        middle - half * np.cos(np.interp(quantiles, np.r_[0, mass / mass[-1]], edges))
    )
