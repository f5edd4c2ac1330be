"""Minimise the guest's quadratic model of the loss plus every party's L1 penalty.

The penalty does not survive a rotation, so each party applies its own, by Douglas-Rachford
splitting. A host's reply depends on its table only through the products of its own columns, and not
on their order or signs. Exact replies would lie in flat faces, whose edges are those columns. So a
host dithers each reply, the guest stops as soon as the next pass allows, and the last step, which
makes the zeros, gets no reply.
"""

import math
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.bfgs import Search
from vfl._vertical.linear.final_weights import FinalWeights
from vfl._vertical.linear.lasso import GuestModel, HostCurvature, OwnPenalty, Splitting
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.planning import Agreement
from vfl_crypto import randomness
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

MAX_ROUNDS = 2000
"""For each output."""
DITHER = 0.25
"""The typical length of a reply's noise, over the distance that the target last moved."""
_RELAXATION = 1.4
_FORCING = 0.3
"""The error that a step may have, over its length. The next pass corrects it."""
_LARGEST = 1e50
_ROUNDS_PER_STEP_SIZE = 40
_NOISE_MARGIN = 3


class Target(Message, tag="l1/target/2"):
    """Guest to host: where to take a proximal step from, in the host's secret coordinates."""

    weights: bytes
    inverse_step: Annotated[float, msgspec.Meta(ge=1 / _LARGEST, le=_LARGEST)]


class Shrunk(Message, tag="l1/shrunk/1"):
    """Host to guest: where that step leads, dithered."""

    weights: bytes


class LastStepSize(Message, tag="l1/last-step-size/1"):
    """Guest to host: for each output's last step, whose target comes as the final weights."""

    inverse_step: bytes


class GuestRounds:
    def __init__(self, hosts: list[Channel], plan: Agreement, transform: Matrix) -> None:
        self._hosts, self._plan = hosts, plan
        self._own = OwnPenalty(transform, plan.terms.lasso, plan.terms.penalty)

    def minimise(
        self,
        splitting: Splitting,
        hessian: Matrix,
        weights: Matrix,
        gradient: Matrix,
        tolerance: float,
        forcing: float = 0.0,
    ) -> Matrix:
        """Return the minimum of the model around `weights`, and bring `splitting` up to date."""
        rounding = _NOISE_MARGIN * self._plan.scales().feature_noise * math.sqrt(self._plan.rows)
        curvature = HostCurvature(hessian, self._own.width, (rounding / tolerance) ** 2)
        point, inverse_step = weights, curvature.usual
        if splitting.rounds and 4 * splitting.inverse_step < inverse_step:
            inverse_step = splitting.inverse_step
        while True:
            model = GuestModel(hessian, weights, gradient, self._own, inverse_step)
            splitting.inverse_step, hosts = inverse_step, model.hosts
            anchor = (point - splitting.subgradient / inverse_step)[hosts]
            point = model.minimum(anchor)
            for _ in range(_ROUNDS_PER_STEP_SIZE):
                if splitting.rounds >= MAX_ROUNDS:
                    splitting.exhausted = True
                    return point
                splitting.rounds += 1
                residual = self._ask(2 * point[hosts] - anchor, inverse_step) - point[hosts]
                anchor = anchor + _RELAXATION * residual
                point = model.minimum(anchor)
                move = point - weights
                splitting.subgradient = -gradient - hessian @ move
                length = math.sqrt(max(0.0, float(move @ hessian @ move)))
                if curvature.error(residual, inverse_step) <= max(tolerance, forcing * length):
                    return point
            inverse_step = curvature.adapted(residual, inverse_step)

    def aim(self, splitting: Splitting, search: Search) -> None:
        """Make the search's next step a proximal one, by adding a subgradient to its gradient."""
        gradient, tolerance = search.gradient - splitting.subgradient, _FORCING * search.tolerance
        hessian = np.linalg.inv(search.inverse_hessian)
        self.minimise(splitting, hessian, search.weights, gradient, tolerance, _FORCING)
        search.gradient = gradient + splitting.subgradient

    def finish(self, splittings: list[Splitting], weights: Matrix) -> tuple[Matrix, LinearPart]:
        """Return the targets that stand in for `weights`, and the guest's own sparse weights."""
        inverse_step = np.array([splitting.inverse_step for splitting in splittings])
        for host in self._hosts:
            host.send(LastStepSize(pack_array(inverse_step, "<f8")))
        targets = np.column_stack(list(map(Splitting.target, splittings, weights.T)))
        targets[0] = weights[0]
        own = _last_steps(self._plan, self._own, self._plan.by_party(targets)[0][1:], inverse_step)
        return targets, own

    def _ask(self, target: Matrix, inverse_step: float) -> Matrix:
        widths = self._plan.host_widths
        for host, block in zip(self._hosts, np.split(target, np.cumsum(widths)), strict=False):
            host.send(Target(pack_array(block, "<f8"), inverse_step))
        replies = zip(self._hosts, widths, strict=True)
        return np.concatenate([_bounded(host.receive(Shrunk).weights, w) for host, w in replies])


class HostRounds:
    def __init__(self, guest: Channel, plan: Agreement, transform: Matrix) -> None:
        self._guest, self._plan = guest, plan
        self._own = OwnPenalty(transform, plan.terms.lasso, plan.terms.penalty)
        self._previous = np.zeros(self._own.width)
        self._rounds_left = MAX_ROUNDS * plan.terms.outputs

    def answer_until(self, *others: type[Message]) -> Message:
        """Take proximal steps, and return the first message of another kind."""
        width = self._own.width
        while isinstance(message := self._guest.receive(Target, *others), Target):
            self._rounds_left -= 1
            require(self._rounds_left >= 0, "more rounds than were agreed")
            target = _bounded(message.weights, width)
            spread = DITHER * np.linalg.norm(target - self._previous) / math.sqrt(width)
            reply = self._own.step(target, message.inverse_step) + spread * randomness.normal(width)
            self._guest.send(Shrunk(pack_array(reply, "<f8")))
            self._previous = target
        return message

    def finish(self, last: Message) -> LinearPart:
        assert isinstance(last, LastStepSize)
        terms = self._plan.terms
        inverse_step = _bounded(last.inverse_step, terms.outputs)
        require(inverse_step.min() >= 1 / _LARGEST, "a step size that is not positive")
        final = self._guest.receive(FinalWeights).weights
        targets = _bounded(final, self._own.width, terms.outputs)
        return _last_steps(self._plan, self._own, targets, inverse_step)


def _last_steps(
    plan: Agreement, own: OwnPenalty, targets: Matrix, inverse_step: Matrix
) -> LinearPart:
    features = plan.features
    weights = np.column_stack(list(map(own.sparse_weights, targets.T, inverse_step)))
    coefficients = plan.terms.unit * weights / features.scale[:, None]
    return LinearPart(features.encoders, features.center, coefficients)


def _bounded(data: bytes, *shape: int) -> Matrix:
    values = unpack_array(data, "<f8", *shape)
    require(np.abs(values).max() <= _LARGEST, "a number that is too large")
    return values
