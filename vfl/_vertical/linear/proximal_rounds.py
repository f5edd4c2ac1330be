"""Minimise the guest's quadratic model of the loss plus every party's L1 penalty.

The penalty does not survive a rotation, so each party applies its own, by Douglas-Rachford
splitting. Exact replies would lie in flat faces, whose edges are the host's columns. So a host
blurs each reply, the guest stops as soon as the next pass allows, and the last step, which
makes the zeros, gets no reply.

Guest learns: each host's blurred proximal steps, in that host's secret coordinates. They depend
              on its table only through the products of its own columns, and not on the columns'
              order or signs. They show roughly how many of its weights are zero, and the span of
              the others.
Host learns:  a target for its own weights in each round, and as a power of two the model's
              typical curvature, or if the rounds are slow one nearer its least. Enough targets
              show how well the others' columns explain its own.
"""

import math
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.bfgs import Search
from vfl._vertical.linear.final_weights import FinalWeights
from vfl._vertical.linear.lasso import GuestModel, HostCurvature, OwnPenalty, Pull
from vfl._vertical.linear.parts import LinearPart
from vfl._vertical.linear.planning import Agreement
from vfl_crypto import randomness
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

MAX_ROUNDS = 2000
"""For each output."""
BLUR = 0.25
"""The typical length of a reply's noise, over the distance that the target last moved."""
_RELAXATION = 1.4
_FORCING = 0.3
"""The error that a step may have, over its length. The next pass corrects it."""
_LARGEST = 1e50
_ROUNDS_A_STIFFNESS = 40
_NOISE_MARGIN = 3


class Target(Message, tag="l1/target/1"):
    """Guest to host: where to take a proximal step from, in the host's secret coordinates."""

    weights: bytes
    stiffness: Annotated[float, msgspec.Meta(ge=1 / _LARGEST, le=_LARGEST)]


class Shrunk(Message, tag="l1/shrunk/1"):
    """Host to guest: where that step leads, blurred."""

    weights: bytes


class LastStiffness(Message, tag="l1/last-stiffness/1"):
    """Guest to host: for each output's last step, whose target comes as the final weights."""

    stiffness: bytes


class GuestRounds:
    def __init__(self, hosts: list[Channel], plan: Agreement, transform: Matrix) -> None:
        self._hosts, self._plan = hosts, plan
        self._own = OwnPenalty(transform, plan.terms.lasso, plan.terms.penalty)

    def minimise(
        self,
        pull: Pull,
        hessian: Matrix,
        weights: Matrix,
        gradient: Matrix,
        tolerance: float,
        forcing: float = 0.0,
    ) -> Matrix:
        """Return the minimum of the model around `weights`, and bring `pull` up to date."""
        rounding = _NOISE_MARGIN * self._plan.scales().feature_noise * math.sqrt(self._plan.rows)
        curvature = HostCurvature(hessian, self._own.width, (rounding / tolerance) ** 2)
        point, stiffness = weights, curvature.usual
        if pull.rounds and 4 * pull.stiffness < stiffness:
            stiffness = pull.stiffness
        while True:
            model = GuestModel(hessian, weights, gradient, self._own, stiffness)
            pull.stiffness, hosts = stiffness, model.hosts
            anchor = (point - pull.subgradient / stiffness)[hosts]
            point = model.minimum(anchor)
            for _ in range(_ROUNDS_A_STIFFNESS):
                if pull.rounds >= MAX_ROUNDS:
                    pull.exhausted = True
                    return point
                pull.rounds += 1
                gap = self._ask(2 * point[hosts] - anchor, stiffness) - point[hosts]
                anchor = anchor + _RELAXATION * gap
                point = model.minimum(anchor)
                move = point - weights
                pull.subgradient = -gradient - hessian @ move
                length = math.sqrt(max(0.0, float(move @ hessian @ move)))
                if curvature.error(gap, stiffness) <= max(tolerance, forcing * length):
                    return point
            stiffness = curvature.stiffness_for(gap, stiffness)

    def aim(self, pull: Pull, search: Search) -> None:
        """Make the search's next step a proximal one, by adding a subgradient to its gradient."""
        gradient, tolerance = search.gradient - pull.subgradient, _FORCING * search.tolerance
        hessian = np.linalg.inv(search.inverse_hessian)
        self.minimise(pull, hessian, search.weights, gradient, tolerance, _FORCING)
        search.gradient = gradient + pull.subgradient

    def finish(self, pulls: list[Pull], weights: Matrix) -> tuple[Matrix, LinearPart]:
        """Return the targets that stand in for `weights`, and the guest's own sparse weights."""
        stiffness = np.array([pull.stiffness for pull in pulls])
        for host in self._hosts:
            host.send(LastStiffness(pack_array(stiffness, "<f8")))
        targets = np.column_stack([p.target(w) for p, w in zip(pulls, weights.T, strict=True)])
        targets[0] = weights[0]
        own = _last_steps(self._plan, self._own, self._plan.by_party(targets)[0][1:], stiffness)
        return targets, own

    def _ask(self, target: Matrix, stiffness: float) -> Matrix:
        widths = self._plan.host_widths
        for host, block in zip(self._hosts, np.split(target, np.cumsum(widths)), strict=False):
            host.send(Target(pack_array(block, "<f8"), stiffness))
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
            spread = BLUR * np.linalg.norm(target - self._previous) / math.sqrt(width)
            reply = self._own.step(target, message.stiffness) + spread * randomness.normal(width)
            self._guest.send(Shrunk(pack_array(reply, "<f8")))
            self._previous = target
        return message

    def finish(self, last: Message) -> LinearPart:
        assert isinstance(last, LastStiffness)
        terms = self._plan.terms
        stiffness = _bounded(last.stiffness, terms.outputs)
        require(stiffness.min() >= 1 / _LARGEST, "a stiffness that is not positive")
        final = self._guest.receive(FinalWeights).weights
        targets = _bounded(final, self._own.width, terms.outputs)
        return _last_steps(self._plan, self._own, targets, stiffness)


def _last_steps(plan: Agreement, own: OwnPenalty, targets: Matrix, stiffness: Matrix) -> LinearPart:
    features = plan.features
    weights = np.column_stack(list(map(own.sparse_weights, targets.T, stiffness)))
    coefficients = plan.terms.unit * weights / features.scale[:, None]
    return LinearPart(features.encoders, features.center, coefficients)


def _bounded(data: bytes, *shape: int) -> Matrix:
    values = unpack_array(data, "<f8", *shape)
    require(np.abs(values).max() <= _LARGEST, "a number that is too large")
    return values
