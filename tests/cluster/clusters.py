"""A real Dask scheduler and its workers: a process each, on loopback, with no HTTP routes."""

import asyncio
import logging
import multiprocessing
import os

import dask
import distributed

# Each process is forked from one that has paid for the imports.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["vfl._net.cluster.workers", __name__])
_QUIET = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}


class Cluster:
    def __init__(self, folder, workers=2, config=None, protocol="tcp"):
        self.folder, self.workers = folder, []
        self._config, self._protocol = _QUIET | (config or {}), protocol
        self.scheduler, self.address = self._start(distributed.Scheduler, {})
        for _ in range(workers):
            self.add_worker()

    def add_worker(self, prepare=None):
        """`prepare()` runs in the worker before it joins."""
        options = {"scheduler_ip": self.address, "nthreads": 1, "local_directory": self.folder}
        self.workers.append(self._start(distributed.Worker, options, prepare)[0])

    @property
    def pids(self):
        return {worker.pid for worker in self.workers if worker.is_alive()}

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def client(self):
        return distributed.Client(self.address, set_as_default=False)

    def _start(self, kind, options, prepare=None):
        near, far = _PROCESSES.Pipe()
        options |= {"protocol": self._protocol}
        arguments = kind, options, self._config, self.folder, prepare, far
        process = _PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        with near:
            with far:
                process.start()
            return process, near.recv()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.join()


def _serve(kind, options, config, folder, prepare, parent):
    async def main():
        local = {"host": "127.0.0.1", "port": 0, "dashboard_address": "127.0.0.1:0"}
        async with kind(**options, **local, dashboard=False) as node:
            parent.send(node.address)
            await node.finished()

    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    logging.getLogger("distributed").setLevel(logging.INFO)
    dask.config.set(config)
    if prepare:
        prepare()
    asyncio.run(main())
