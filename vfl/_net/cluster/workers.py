"""`Workers` on a party's own Dask cluster."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from vfl._net.cluster import worker_side
from vfl._net.cluster.address import Cluster, ClusterError
from vfl._net.cluster.connection import Connection
from vfl._net.cluster.sealing import JobKey, Sealed
from vfl._net.cluster.worker_side import Held
from vfl_crypto.alarm import Alarm
from vfl_crypto.workers import Workers

T = TypeVar("T")


class ClusterWorkers(Workers):
    """Lasts for one job, and dials at its first task."""

    def __init__(self, cluster: Cluster, alarm: Alarm | None = None) -> None:
        super().__init__(alarm=alarm)
        self._cluster, self._key = cluster, JobKey()
        self._held: dict[Held, Sealed] = {}
        self._connection: Connection | None = None

    @property
    def count(self) -> int:
        return self._connection.threads if self._connection else 1

    def hold(self, value: object) -> Held:
        """A copy of `value` as it is now. Tasks at one worker get the same object."""
        held = Held(os.urandom(16))
        try:
            self._held[held] = self._key.seal((worker_side.hold, (held.name, value)))
        except Exception as error:  # An object may refuse with any error.
            raise ClusterError(
                f"A dataset, module or loss cannot be sent to the Dask cluster: {error}"
            ) from error
        return held

    def _runs_inline(self, *, several: bool) -> bool:
        return False

    def _submit(self, function: Callable[..., T], task: tuple[Any, ...]) -> Future[T]:
        sealed = self._key.seal((function, task))
        with self._lock:
            self._connection = self._connection or Connection(self._cluster, self._key, self._held)
        return self._connection.submit(getattr(function, "__name__", "task").strip("_"), sealed)

    def __exit__(self, *exception: object) -> None:
        if self._connection:
            self._connection.close()
