"""Local members whose responses are computed on a Dask cluster.

Their ledgers, checkpoints and protected sums stay in this process. A response whose worker dies is
computed again, with new noise, from the same memory. Only one result leaves the member.
"""

import functools
import threading
import warnings
from collections.abc import Mapping
from typing import Any

from vfl._horizontal.codec import Payload
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.protocol import Learner
from vfl._net.cluster.workers import ClusterWorkers
from vfl_crypto.shares import Integers
from vfl_crypto.workers import Workers

_ONE_AT_A_TIME = threading.Lock()
"""A worker's threads share its copies of the learners, and Python's warning filters."""


def simulated(workers: Workers, learners: dict[str, Learner], *, torch: bool) -> dict[str, Learner]:
    assert isinstance(workers, ClusterWorkers)
    shipped: object = learners
    if torch:
        from vfl._net.cluster.tensors import WithTensors  # Tables need no torch.

        shipped = WithTensors(learners)
    simulation = _Simulation(workers, shipped)
    return {name: _Simulated(name, learner, simulation) for name, learner in learners.items()}


class _Simulation:
    """The learners on one cluster. They travel together, as they may share a module and rows."""

    def __init__(self, workers: ClusterWorkers, learners: object) -> None:
        self._workers, self._lock = workers, threading.Lock()
        # Not before the first query: until then a learner may be asked to be forgotten.
        self._held = functools.cache(lambda: workers.hold(learners))
        self._warned: set[str] = set()

    def respond(
        self, name: str, memory: bytes, query: Payload, mechanism: Mechanism | None
    ) -> tuple[Integers, bytes]:
        with self._lock:
            task = self._held(), name, memory, query, mechanism
        [(response, memory, caught)] = self._workers.map(_respond, [task])
        for warning in caught:
            if str(warning) not in self._warned:  # Each worker meets the same rows anew.
                self._warned.add(str(warning))
                warnings.warn(warning, stacklevel=1)
        return response, memory


class _Simulated:
    """A proxy for `learner`, which computes its responses on the cluster."""

    def __init__(self, name: str, learner: Learner, simulation: _Simulation) -> None:
        self._name, self._learner, self._simulation = name, learner, simulation

    def __getattr__(self, name: str) -> Any:
        return getattr(self._learner, name)

    @property
    def memory(self) -> bytes:
        return self._learner.memory

    @memory.setter
    def memory(self, memory: bytes) -> None:
        self._learner.memory = memory

    def respond(self, query: Payload, mechanism: Mechanism | None) -> Integers:
        response, self.memory = self._simulation.respond(self._name, self.memory, query, mechanism)
        return response


def _respond(
    learners: Mapping[str, Learner],
    name: str,
    memory: bytes,
    query: Payload,
    mechanism: Mechanism | None,
) -> tuple[Integers, bytes, list[Any]]:
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        learner = learners[name]
        learner.memory = memory
        response = learner.respond(query, mechanism)
        return response, learner.memory, [warning.message for warning in caught]
