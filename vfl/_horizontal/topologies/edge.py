"""An edge server: the coordinator of its own clients, and one client of the cloud.

A budget is spent inside each edge. All that the edge tells the cloud follows from noisy sums.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from vfl._base.checkpoints import fingerprint
from vfl._horizontal.codec import Payload, unpack
from vfl._horizontal.jobs import Member, Plan, Protection, coordinating
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.neural import batch_norm
from vfl._horizontal.neural.agreement import announcement, check_shapes
from vfl._horizontal.neural.batch_norm import LayerOrder, Moments
from vfl._horizontal.neural.config import TrainingConfig
from vfl._horizontal.neural.learner import Examples, Final, Update, encode_update
from vfl._horizontal.neural.rounds import RoundRunner, ServerOptimizer, cohort_size
from vfl._horizontal.neural.trainer import Trainer
from vfl._horizontal.neural.weights import Shape
from vfl._horizontal.protocol import Coordinator, Learner
from vfl._net.home import Home
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_FEDAVG = ServerOptimizer("sgd", None, 0.0)


@dataclass(frozen=True)
class Terms:
    """What the cloud and every edge must agree on."""

    config: TrainingConfig
    protection: Protection
    rounds: int
    edge_rounds: int
    client_fraction: float

    def digest(self) -> str:
        # A threshold depends on an edge's number of clients, so edges may differ in it.
        common = msgspec.structs.replace(self.protection, threshold=None)
        return fingerprint(self.config, common, self.rounds, self.edge_rounds, self.client_fraction)


class EdgeDescription(Payload):
    shape: Shape
    terms: str


class Edge(Learner):
    """Trains by running rounds with its own clients. `opened_edge` makes one."""

    queries: Any = Examples | Update | LayerOrder | Moments
    is_edge = True

    def __init__(
        self, coordinator: Coordinator, trainer: Trainer, terms: Terms, cohort: int
    ) -> None:
        self.coordinator, self._trainer, self._terms = coordinator, trainer, terms
        self.most_bytes, self.memory = trainer.weights.max_message_bytes, b""
        self.rounds = RoundRunner(coordinator, trainer, terms.config, _FEDAVG, cohort)
        self.state = self.rounds.start(terms.rounds * terms.edge_rounds)
        self._weight = round(self.state.examples)
        """Its number of examples: noisy at record-level privacy, and of clients at client level."""
        self.finished = self.spent_early = False
        self.stopped = Alarm()
        """Ends a cloud round early, once the job above has failed."""

    def describe(self) -> Payload:
        return EdgeDescription(self._trainer.shape(), self._terms.digest())

    def fingerprint(self) -> str:
        return self.coordinator.run

    def finish(self, model: bytes, run: str) -> None:
        final = self._trainer.weights.checked(unpack(model, Final).weights)
        self.coordinator.finish(model)
        self._trainer.weights.write(final)
        self.finished = True

    def respond(self, query: Payload, mechanism: Mechanism | None) -> Integers:
        require(mechanism is None, "a budget for the cloud's sums, where the edges spend it")
        if isinstance(query, Examples):
            return np.array([self._weight])
        if isinstance(query, Update):
            return self._update(query)
        assert isinstance(query, LayerOrder | Moments)
        require(self._trainer.weights.batch_norm == "pooled", "a query on unpooled statistics")
        size = batch_norm.response_size(self._trainer, query)
        return self.coordinator.total(query, size).values

    def _update(self, query: Update) -> Integers:
        state, start = self.state, self._trainer.weights.checked(query.weights)
        require(query.config == self._terms.config and query.control is None, "different settings")
        state.weights, self.rounds.seed, earlier = start, query.seed, len(state.history)
        for _ in range(self._terms.edge_rounds):
            self.stopped.check()
            if not self.rounds.run_one(state):
                self.spent_early = True
                break
        records, change = state.history[earlier:], state.weights - start
        loss = float(np.mean([record.loss for record in records] or [math.nan]))
        below = np.nan_to_num([record.clipped * len(change) for record in records]).max(initial=0)
        return encode_update(query, change, self._weight, loss, clipped=math.ceil(below))


@contextlib.contextmanager
def opened_edge(
    name: str,
    clients: Mapping[str, Member],
    trainer: Trainer,
    terms: Terms,
    n_jobs: int | None,
    exposed_at: Home | None,
) -> Iterator[Edge]:
    cohort = cohort_size(terms.client_fraction, len(clients))
    announced = announcement(trainer, clients.values())
    plan = Plan(
        *("federation", terms.protection, cohort, ""),
        name=name,
        resumable=False,
        announced=announced,
        exposed_at=exposed_at,
    )
    with coordinating(clients, plan, n_jobs, verbose=False) as (coordinator, _):
        check_shapes(coordinator, trainer.shape())
        yield Edge(coordinator, trainer, terms, cohort)
