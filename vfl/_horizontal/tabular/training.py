"""The coordinator's optimisers: Newton or BFGS for logistic regression, and Adam for an FM."""

import bisect
import math

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.storage import Array
from vfl._data.profiles import PooledProfile
from vfl._horizontal.codec import Payload
from vfl._horizontal.privacy import Budget, Release, calibrated, charged, share_of
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.gradients import (
    HESSIAN_PARTS,
    ROW_LIMIT,
    Curvature,
    Gradient,
    Whitened,
)
from vfl._horizontal.tabular.schema import Schema
from vfl._horizontal.tabular.statistics import Statistics
from vfl._horizontal.tabular.stored import FmSettings, LogisticSettings
from vfl._ml.fm import adam, initial_deviation
from vfl_crypto.workers import Tick

_TOLERANCE = 1e-3
"""On the Newton decrement. The step that follows squares the error."""
_SECANT_TOLERANCE = 1e-5
"""The same for BFGS, whose last step gains less."""
_SECOND_DECAY = 0.99
_HESSIAN_ROUNDS, _HESSIAN_SHARE = (0, 0.04, 0.08, 0.15), 0.02
"""How far through its rounds a noisy fit measures the Hessian, and what each one costs."""
_FIRST_TRUST_RADIUS, _TRUST_RADIUS = 2.0, 0.5
"""How far a noisy step may move a typical row's score."""


class Preconditioner(Payload, tag="Metric"):
    """The noisy Hessians of the features times `basis`, and the clips under which they hold."""

    basis: Array
    clip: float
    hessian_clip: float
    hessians: Array
    """No eigenvalue is below the norm of their noise, so that no step overshoots."""
    variance: float
    """Of a label around its prediction, erring high."""
    measured: int
    """How many have been paid for."""


class State(Payload):
    schema: Schema
    units: float
    """Rows, perhaps a noisy count of them, or under client-level privacy the parties."""
    weights: Array
    mean: Array
    mean_square: Array
    rounds: int = 0
    release: Release | None = None
    profile: PooledProfile = msgspec.field(default_factory=PooledProfile)
    preconditioner: Preconditioner | None = msgspec.field(default=None, name="metric")

    @classmethod
    def start(
        cls, schema: Schema, profile: PooledProfile, units: float, n_factors: int, seed: int | None
    ) -> "State":
        weights = np.zeros((*schema.shape, 1 + n_factors))
        deviation = initial_deviation(len(schema.encoders))
        factors = weights[:-1, :, 1:]
        by_name = np.argsort(schema.features())  # So that the columns' order cannot matter.
        factors[by_name] = np.random.default_rng(seed).normal(0, deviation, factors.shape)
        factors[~schema.used()] = 0
        moments = np.zeros_like(weights), np.zeros_like(weights)
        return cls(schema, units, weights, *moments, profile=profile)

    @property
    def bits(self) -> int:
        return max(0, 52 - math.ceil(math.log2(self.units * ROW_LIMIT)))


def train(
    coordinator: Coordinator, state: State, settings: LogisticSettings | FmSettings, tick: Tick
) -> str | None:
    """Return why it ended early, if it did."""
    budget = coordinator.join.budget
    if isinstance(settings, FmSettings):
        rounds = settings.rounds
        lasted = descend(coordinator, state, settings.alpha, settings.learning_rate, rounds, tick)
    else:
        penalty, rounds = 1 / (settings.C or math.inf), settings.max_iter
        if budget is None:
            if newton(coordinator, state, penalty, rounds, tick):
                return None
            return f"{state.rounds} rounds were not enough to converge. Lower C or raise max_iter."
        # C is on the loss summed over rows, which client-level privacy does not count.
        penalty *= budget.level == "record"
        lasted = noisy_newton(coordinator, state, penalty, rounds, tick)
    return (
        None if lasted else f"the privacy budget ran out after {state.rounds} of {rounds} rounds."
    )


def newton(coordinator: Coordinator, state: State, penalty: float, most: int, tick: Tick) -> bool:
    """Return whether it converged. Only sums enter, so it cannot matter how the rows are split.

    Between organisations the Hessians are flat, and the gradients so far correct them by BFGS.
    """
    flat = not coordinator.membership.is_rehearsal
    size, outputs = state.weights.shape[:2]
    ridge, upper = np.r_[np.full(size - 1, penalty), 0], np.triu_indices(size)
    steps, losses, counted = np.zeros((size, outputs)), np.full(outputs, np.inf), None
    visited: list[list[tuple[Matrix, Matrix]]] = []
    while state.rounds < most:
        trial = state.weights[:, :, 0] - steps
        question = Curvature(state.schema, trial[:, :, None], state.bits)
        total = coordinator.total(question, outputs * (1 + size + len(upper[0])))
        if total.counted != counted:  # Losses over different parties do not compare.
            losses[:], counted, visited = np.inf, total.counted, [[] for _ in range(outputs)]
        sums, decrements = np.ldexp(total.values, -state.bits).reshape(outputs, -1), []
        for output, (row, weights) in enumerate(zip(sums, trial.T, strict=True)):
            loss = row[0] + ridge @ weights**2 / 2
            gradient, hessian = row[1 : 1 + size] + ridge * weights, np.diag(ridge)
            visited[output].append((weights, gradient))
            # A party that turns to its groups can raise the loss where no step would lower it.
            if loss > losses[output] + 1e-9 * state.units and abs(steps[:, output]).max() > 1e-4:
                steps[:, output] /= 2
                decrements.append(math.inf)
                continue
            hessian[upper] += row[1 + size :]
            hessian += np.triu(hessian, 1).T
            if flat:
                hessian = _with_secants(hessian, visited[output])
            step = _solve(hessian, gradient, 2.0**-state.bits * len(counted))
            state.weights[:, output, 0], steps[:, output], losses[output] = weights, step, loss
            decrements.append(math.sqrt(max(0.0, gradient @ step)))
        state.rounds += 1
        coordinator.save(state)
        tick(1 - 0.75**state.rounds)
        if max(decrements) < (_SECANT_TOLERANCE if flat else _TOLERANCE):
            state.weights[:, :, 0] -= steps
            return True
    return False


def _with_secants(hessian: Matrix, visited: list[tuple[Matrix, Matrix]]) -> Matrix:
    """BFGS updates, from weights and their gradients."""
    for step, change in np.diff(visited, axis=0):
        expected = hessian @ step
        if min(step @ change, step @ expected) > 0:
            hessian = hessian + np.outer(change, change) / (step @ change)
            hessian -= np.outer(expected, expected) / (step @ expected)
    return hessian


def _solve(hessian: Matrix, gradient: Matrix, rounding: float) -> Matrix:
    """Leave out the directions that only rounding tells from zero."""
    values, vectors = np.linalg.eigh(hessian)
    kept = values > len(values) * rounding
    return np.asarray(vectors[:, kept] @ (gradient @ vectors[:, kept] / values[kept]))


def noisy_newton(
    coordinator: Coordinator, state: State, penalty: float, rounds: int, tick: Tick
) -> bool:
    """Return whether the budget lasted. After the last Hessian, smaller steps average the noise."""
    budget, statistics = coordinator.join.budget, Statistics(coordinator)
    assert budget
    due = sorted({math.ceil(part * (rounds - 1)) for part in _HESSIAN_ROUNDS})
    each = share_of(budget, _HESSIAN_SHARE)
    reserved = charged(max(coordinator.ledgers, key=len), each.times(len(due)))
    state.release = release = state.release or calibrated(reserved, budget, rounds)
    coordinator.save(state)
    used = np.r_[state.schema.used(), True]
    while state.rounds < rounds:
        last, weights = state.preconditioner, state.weights[:, :, 0]
        stale = last is None or last.measured < bisect.bisect(due, state.rounds)
        if not coordinator.affords(each if stale else release):
            return False
        if last is None or stale:
            state.preconditioner = _measured(statistics, state, budget, penalty, rounds, each)
        else:
            clips = last.clip, last.hessian_clip
            question = Whitened(state.schema, state.weights, last.basis, *clips)
            total, noise = statistics.noisy_total(question, weights.size, release)
            gradients = last.clip * total.reshape(weights.shape)
            step = _step(last, weights, gradients, penalty, last.clip * noise / math.sqrt(rounds))
            step /= 1 + max(0, state.rounds - due[-1]) / 1.5
            # Noise can leave a weight where the loss is flat, and a full step from there is wild.
            lengths = np.linalg.norm(np.linalg.solve(last.basis, step), axis=0)
            radius = max(_TRUST_RADIUS, _FIRST_TRUST_RADIUS / (1 + state.rounds / 2))
            weights[used] -= step[used] / np.maximum(1, lengths / radius)
            state.rounds += 1
        coordinator.save(state)
        tick(state.rounds / rounds)
    return True


def _step(
    last: Preconditioner, weights: Matrix, gradients: Matrix, penalty: float, noise: float
) -> Matrix:
    """A ridge in proportion to all the rounds' `noise` keeps that from making a large weight."""
    basis = last.basis
    ridge = penalty * np.eye(len(basis)) + noise / 2 * np.linalg.inv(basis)
    ridge[-1] = ridge[:, -1] = 0
    gradients, hessians = gradients + basis @ ridge @ weights, last.hessians + basis @ ridge @ basis
    return np.asarray(basis @ np.linalg.solve(hessians, gradients.T[:, :, None])[:, :, 0].T)


def _measured(
    statistics: Statistics,
    state: State,
    budget: Budget,
    penalty: float,
    rounds: int,
    release: Release,
) -> Preconditioner:
    """In a basis that whitens the last Hessians, so that noise harms every direction alike."""
    (size, outputs), last = state.weights.shape[:2], state.preconditioner
    basis, variance = np.eye(size), 0.25
    if last:
        inverse = np.linalg.inv(last.basis)
        hessian = inverse @ last.hessians.mean(axis=0) @ inverse
        hessian += np.diag(np.r_[np.full(size - 1, penalty), 0])
        values, vectors = np.linalg.eigh(hessian / hessian[-1, -1])
        basis = (vectors / np.sqrt(values.clip(1e-6, 1e6))) @ vectors.T
        variance = last.variance
    clip, headroom = _clip(state, budget, variance, rounds)
    # A row's Hessian has one direction. A party's mean has them all, and so a smaller norm.
    width = (len(state.schema.encoders) + 1) ** (1 if budget.level == "record" else 0.5)
    typical = variance * width * math.sqrt(outputs)
    hessian_clip = min(max(2.5 * typical * headroom**2, 1e-9), 1e6)
    question = Whitened(state.schema, state.weights, basis, clip, hessian_clip, hessian=True)
    upper, hessians = np.triu_indices(size), np.zeros((outputs, size, size))
    total, noise = statistics.noisy_total(question, outputs * len(upper[0]) + 1, release)
    spread = (max(0.0, float(total[-1])) + 2 * noise) / HESSIAN_PARTS[1] / 4 / state.units
    total, noise = total[:-1] / HESSIAN_PARTS[0], noise / HESSIAN_PARTS[0]
    hessians[:, *upper] = total.reshape(outputs, -1) / np.sqrt(2 - np.eye(size))[upper]
    values, vectors = np.linalg.eigh(hessians, UPLO="U")
    hidden = math.sqrt(2 * size) * noise  # The greatest eigenvalue of noise alone.
    values = hessian_clip * np.maximum(values + hidden / 4, hidden)
    if budget.level == "client":
        # Few parties' Hessians are all noise, and steps would crawl. Their clip bounds each step.
        values *= min(1, 1.5 * variance * state.units / (hessian_clip * hidden))
    hessians = (vectors * values[:, None]) @ vectors.transpose(0, 2, 1)
    measured = 1 + (last.measured if last else 0)
    return Preconditioner(basis, clip, hessian_clip, hessians, min(0.25, spread), measured)


def _clip(state: State, budget: Budget, variance: float, rounds: int) -> tuple[float, float]:
    """The clip, and the headroom that it leaves over a typical unit's norm.

    That grows as the noise falls below the sampling error, so both noise and clipping vanish.
    """
    assert state.release
    # A row's gradient is its residual times its features, which have about this norm.
    typical = math.sqrt(len(state.schema.encoders) + 1) if budget.level == "record" else 1.0
    noise = typical * state.release.multiplier / math.sqrt(rounds)
    headroom = max(1.0, math.sqrt(variance * state.units) / noise / 2) ** (1 / 3)
    return budget.clip or typical * headroom, headroom


def descend(
    coordinator: Coordinator, state: State, alpha: float, rate: float, rounds: int, tick: Tick
) -> bool:
    """Adam, with a step size that falls to zero over the second half, which averages the noise.

    Return whether the budget lasted.
    """
    budget, statistics = coordinator.join.budget, Statistics(coordinator)
    clip, headroom, ridge = 1.0, 1.0, 0.0
    if budget:
        longest = max(coordinator.ledgers, key=len)
        state.release = state.release or calibrated(longest, budget, rounds)
        clip, headroom = _clip(state, budget, 0.25, rounds)
        coordinator.save(state)
    while state.rounds < rounds:
        question = Gradient(state.schema, state.weights, state.bits, clip)
        if state.release is None:
            total = np.ldexp(coordinator.total(question, state.weights.size).values, -state.bits)
        elif not coordinator.affords(state.release):
            return False
        else:
            noisy, noise = statistics.noisy_total(question, state.weights.size, state.release)
            total = clip * noisy
            # Weights that the noise would swamp are better left near zero.
            ridge = 3 * clip * noise / math.sqrt(rounds) / state.units / headroom**2
        gradient = total.reshape(state.weights.shape) / state.units
        gradient[:-1] += (alpha + ridge) * state.weights[:-1]
        gradient[-1, :, 1:] = gradient[:-1][~state.schema.used()] = 0

        state.rounds += 1
        direction, state.mean, state.mean_square = adam(
            gradient, state.mean, state.mean_square, state.rounds, _SECOND_DECAY
        )
        step = rate * min(1, 2 * (1 - (state.rounds - 1) / rounds))
        state.weights = state.weights - step * direction
        coordinator.save(state)
        tick(state.rounds / rounds)
    return True
