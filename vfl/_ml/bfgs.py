"""Minimises a convex function from its gradients alone, in as few of them as possible.

This is BFGS with Al-Baali's self-scaling. The loss is never computed, since that would be one
more thing to open: steps are judged by the directional derivative. The state can be stored.
"""

import math

import msgspec
import numpy as np

from vfl._base.storage import Array, Record

_OVERSHOOT = 0.8
"""A step is too long if the slope at its end is above this fraction of the starting descent."""
_UNRELIABLE = 0.3
"""A step is not judged if the gradient's error is above this fraction of its length."""
_MOST_PAIRS, _LATEST_SCALING = 24, 1.5
_MOST_OVERFLOWS = 8
_NOISE_MARGIN = 2
_ACCEPTABLE_NOISE = 10
"""Stopping at the noise floor counts as converged within this many tolerances."""


class Search(Record):
    weights: Array
    gradient: Array
    inverse_hessian: Array
    tolerance: float
    step: float = 1.0
    passes: int = 0
    overflows: int = msgspec.field(default=0, name="refusals")
    """The proposals that were too large to evaluate."""
    first_decrement: float = 0.0
    gradient_error: float = msgspec.field(default=0.0, name="roughness")
    """The error that a truncated sigmoid series left in `gradient`, on the decrement's scale."""
    curvature_pairs: list[tuple[Array, Array]] = msgspec.field(default_factory=list, name="lessons")
    """The latest steps s, each with its change of gradient y."""

    def __post_init__(self) -> None:
        self.first_decrement = self.first_decrement or self.decrement

    @property
    def decrement(self) -> float:
        """The Newton decrement: twice the most that a full step could move a probability."""
        return math.sqrt(max(0.0, float(self.gradient @ self.inverse_hessian @ self.gradient)))

    @property
    def out_of_range(self) -> bool:
        return self.overflows >= _MOST_OVERFLOWS

    def is_settled(self, noise_covariance: Array) -> bool:
        """Whether more gradients, with that covariance of errors, could bring no improvement."""
        return not self.gradient_error and self.decrement <= self.precision(noise_covariance)

    def precision(self, noise_covariance: Array) -> float:
        """The decrement at which the search stops: its tolerance, unless rounding is coarser."""
        noise = math.sqrt(max(0.0, float(np.sum(self.inverse_hessian * noise_covariance))))
        return max(self.tolerance, _NOISE_MARGIN * noise)

    def has_converged(self, noise_covariance: Array) -> bool:
        return (
            self.is_settled(noise_covariance)
            and self.decrement <= _ACCEPTABLE_NOISE * self.tolerance
        )

    @property
    def has_moved(self) -> bool:
        """Whether the last proposal was taken. If not, the next is a shorter one."""
        return self.step == 1.0

    def fraction_done(self) -> float:
        """The decrement falls by about the same factor in each pass."""
        if self.decrement <= self.tolerance or self.first_decrement <= self.tolerance:
            return 1.0
        whole = math.log(self.first_decrement / self.tolerance)
        return max(0.0, math.log(self.first_decrement / self.decrement) / whole)

    def proposal(self) -> Array:
        return np.asarray(self.weights - self.step * (self.inverse_hessian @ self.gradient))

    def update(self, gradient: Array | None, gradient_error: float = 0.0) -> None:
        """Take the gradient at `proposal()`, or None if those weights are too large to evaluate."""
        self.passes += 1
        if gradient is None:
            self.overflows += 1
            self.step /= 4
            return
        move = self.proposal() - self.weights
        descent, slope = -float(self.gradient @ move), float(gradient @ move)
        # A step that may be mostly the last gradient's error is short, and cannot be judged by it.
        unreliable = self.gradient_error > _UNRELIABLE * self.step * self.decrement
        if slope > _OVERSHOOT * descent and not unreliable:
            self.step *= min(0.9, max(0.1, descent / (descent + slope)))
            return
        change = gradient - self.gradient
        self.weights, self.gradient, self.step = self.weights + move, gradient, 1.0
        self.gradient_error = gradient_error
        if move @ change > 0 and not unreliable:  # Convexity promises the first, but not rounding.
            self.curvature_pairs = [*self.curvature_pairs, (move, change)][-_MOST_PAIRS:]
            self._apply_pair(move, change, math.inf)

    def reset_hessian(self, inverse_hessian: Array) -> None:
        """Start from a better estimate, and apply the curvature pairs to it again."""
        self.inverse_hessian = inverse_hessian
        for done, pair in enumerate(self.curvature_pairs, 1):
            # The estimate already has most of the scaling that the older pairs showed.
            self._apply_pair(*pair, _LATEST_SCALING if done == len(self.curvature_pairs) else 1)

    def warm_start(self, sampled: "Search", gradient: Array | None, gradient_error: float) -> None:
        """Warm-start from a search on a subsample, if the gradient there is smaller."""
        self.passes += 1
        if gradient is not None and gradient @ self.inverse_hessian @ gradient < self.decrement**2:
            self.weights, self.gradient = sampled.proposal(), gradient
            self.gradient_error = gradient_error
            self.inverse_hessian = sampled.inverse_hessian
            self.curvature_pairs = sampled.curvature_pairs

    def _apply_pair(self, move: Array, change: Array, most_scaling: float) -> None:
        # As classes separate, curvature falls in every direction at once: scale up to follow it.
        curvature = float(move @ change)
        scaling = curvature / (change @ self.inverse_hessian @ change)
        old = self.inverse_hessian * min(max(1.0, scaling), most_scaling)
        predicted = old @ change
        stretch = (1 + change @ predicted / curvature) * np.outer(move, move)
        mixed = np.outer(predicted, move)
        self.inverse_hessian = old + (stretch - mixed - mixed.T) / curvature
