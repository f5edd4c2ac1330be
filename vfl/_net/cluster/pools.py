"""A job's worker pools: this machine's processes, and each cluster that a party names."""

import contextlib

from vfl._net.cluster.address import Cluster
from vfl_crypto.alarm import Alarm
from vfl_crypto.workers import Workers


def workers_at(cluster: Cluster | None, processes: int, alarm: Alarm | None = None) -> Workers:
    if cluster is None:
        return Workers(processes, alarm)
    from vfl._net.cluster.workers import ClusterWorkers  # Dask is an extra.

    return ClusterWorkers(cluster, alarm)


def check_cluster(cluster: Cluster | None) -> None:
    """Run one task, so that a server finds a fault before its first guest does."""
    with workers_at(cluster, 1) as workers:
        list(workers.map(int, [()]))


class WorkerPools(contextlib.ExitStack):
    """One for each cluster, started on first use. Only the driver's thread may ask for one."""

    def __init__(self, processes: int, alarm: Alarm) -> None:
        super().__init__()
        self._processes, self._alarm = processes, alarm
        self._by_cluster: dict[Cluster | None, Workers] = {}

    def at(self, cluster: Cluster | None) -> Workers:
        if cluster not in self._by_cluster:
            workers = workers_at(cluster, self._processes, self._alarm)
            self._by_cluster[cluster] = self.enter_context(workers)
        return self._by_cluster[cluster]
