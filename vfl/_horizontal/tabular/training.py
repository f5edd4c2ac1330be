"""The coordinator's optimisers: Newton's method on exact sums, and Adam on any gradient."""

import math

import numpy as np

from vfl._encoding import Matrix
from vfl._horizontal.codec import Payload
from vfl._horizontal.privacy import Release, calibrated
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.gradients import ROW_LIMIT, Curvature, Gradient
from vfl._horizontal.tabular.schema import Schema
from vfl._horizontal.tabular.statistics import Statistics
from vfl._storage import Array
from vfl_crypto.workers import Tick

_TOLERANCE = 1e-3
"""On the Newton decrement. The step that follows squares the error."""
_BETAS = 0.9, 0.99


class State(Payload):
    schema: Schema
    units: float
    """Rows, perhaps a noisy count of them, or under client-level privacy the parties."""
    weights: Array
    mean: Array
    mean_square: Array
    rounds: int = 0
    release: Release | None = None

    @classmethod
    def start(cls, schema: Schema, units: float, n_factors: int, seed: int | None) -> "State":
        weights = np.zeros((len(schema.features()) + 1, schema.problems, 1 + n_factors))
        spread = min(0.1, 0.4 / math.sqrt(len(schema.encoders)))
        factors = weights[:-1, :, 1:]
        factors[...] = np.random.default_rng(seed).normal(0, spread, factors.shape)
        factors[~schema.used()] = 0
        return cls(schema, units, weights, np.zeros_like(weights), np.zeros_like(weights))

    @property
    def bits(self) -> int:
        return max(0, 52 - math.ceil(math.log2(self.units * ROW_LIMIT)))


def newton(coordinator: Coordinator, state: State, penalty: float, most: int, tick: Tick) -> bool:
    """Return whether it converged. Only sums enter, so it cannot matter how the rows are split."""
    size, problems = state.weights.shape[:2]
    ridge, upper = np.r_[np.full(size - 1, penalty), 0], np.triu_indices(size)
    steps, losses, counted = np.zeros((size, problems)), np.full(problems, np.inf), None
    while state.rounds < most:
        trial = state.weights[:, :, 0] - steps
        question = Curvature(state.schema, trial[:, :, None], state.bits)
        total = coordinator.total(question, problems * (1 + size + len(upper[0])))
        if total.counted != counted:  # Losses over different parties do not compare.
            losses[:], counted = np.inf, total.counted
        sums, decrements = np.ldexp(total.values, -state.bits).reshape(problems, -1), []
        for problem, (row, weights) in enumerate(zip(sums, trial.T, strict=True)):
            loss = row[0] + ridge @ weights**2 / 2
            if loss > losses[problem] + 1e-9 * state.units:
                steps[:, problem] /= 2
                decrements.append(math.inf)
                continue
            slope, hessian = row[1 : 1 + size] + ridge * weights, np.diag(ridge)
            hessian[upper] += row[1 + size :]
            step = _solve(hessian + np.triu(hessian, 1).T, slope, 2.0**-state.bits * len(counted))
            state.weights[:, problem, 0], steps[:, problem], losses[problem] = weights, step, loss
            decrements.append(math.sqrt(max(0.0, slope @ step)))
        state.rounds += 1
        coordinator.save(state)
        tick(1 - 0.75**state.rounds)
        if max(decrements) < _TOLERANCE:
            state.weights[:, :, 0] -= steps
            return True
    return False


def _solve(hessian: Matrix, slope: Matrix, rounding: float) -> Matrix:
    """Leave out the directions that only rounding tells from zero."""
    values, vectors = np.linalg.eigh(hessian)
    kept = values > len(values) * rounding
    return np.asarray(vectors[:, kept] @ (slope @ vectors[:, kept] / values[kept]))


def adam(
    coordinator: Coordinator, state: State, alpha: float, rate: float, rounds: int, tick: Tick
) -> bool:
    """Return whether the budget lasted. The step falls to zero, which averages out the noise."""
    budget, (first, second) = coordinator.join.budget, _BETAS
    clip = 1.0
    if budget:
        # A row's gradient is its residual times its features, which have about this norm.
        typical = math.sqrt(len(state.schema.encoders) + 1) if budget.level == "record" else 1.0
        clip = budget.clip or typical
        longest = max(coordinator.ledgers, key=len)
        state.release = state.release or calibrated(longest, budget, rounds)
        coordinator.save(state)
    while state.rounds < rounds:
        question = Gradient(state.schema, state.weights, state.bits, clip)
        if state.release is None:
            total = np.ldexp(coordinator.total(question, state.weights.size).values, -state.bits)
        elif len(coordinator.able(state.release)) < coordinator.join.threshold:
            return False
        else:
            noisy, _ = Statistics(coordinator).noisy_total(
                question, state.weights.size, state.release
            )
            total = clip * noisy
        slope = total.reshape(state.weights.shape) / state.units
        slope[:-1] += alpha * state.weights[:-1]
        slope[-1, :, 1:] = slope[:-1][~state.schema.used()] = 0

        state.rounds += 1
        state.mean = first * state.mean + (1 - first) * slope
        state.mean_square = second * state.mean_square + (1 - second) * slope**2
        spread = np.sqrt(state.mean_square / (1 - second**state.rounds)) + 1e-8
        step = rate * min(1, 2 * (1 - (state.rounds - 1) / rounds))
        state.weights = state.weights - step * state.mean / (1 - first**state.rounds) / spread
        coordinator.save(state)
        tick(state.rounds / rounds)
    return True
