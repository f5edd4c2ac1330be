"""One job's Dask client, with an event loop of its own so that no wait blocks the job's threads."""

import asyncio
import contextlib
import os
import pkgutil
import threading
import time
import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import dask.config
import distributed.utils
from distributed import Client, KilledWorker, Security, get_worker

from vfl._net.cluster import worker_side
from vfl._net.cluster.address import Cluster, ClusterError
from vfl._net.cluster.sealing import RELEASE, JobKey, Sealed
from vfl._net.cluster.worker_side import Failure, Held, Lacking

_ASK_RELEASE = pkgutil.resolve_name, "vfl._net.cluster.sealing:RELEASE"
"""A call that any Python can make, with or without vfl."""
_ANSWER_SECONDS = 60
_WORKERLESS_SECONDS = 60
_WATCH_SECONDS = 1
_FORGETTING_SECONDS = 5
_ONE_SUBMISSION = threading.Lock()
"""Dask's configuration is global."""


def _replace_offload_thread() -> None:
    """Dask serialises large messages on one thread, which a forked child would wait for."""
    distributed.utils._offload_executor = ThreadPoolExecutor(1, "Dask-Offload")


if os.name == "posix":
    os.register_at_fork(after_in_child=_replace_offload_thread)


class Connection:
    """Dials at once. If the cluster is unusable or is lost, every task fails with the reason."""

    def __init__(self, cluster: Cluster, key: JobKey, held: dict[Held, Sealed]) -> None:
        self.threads = 1
        """Of all the workers, when they were last counted."""
        self._cluster, self._key, self._held = cluster, key, held
        self._client: Any = None
        self._work: set[asyncio.Task[object]] = set()
        self._vetted: set[str] = set()
        self._deliveries: dict[Lacking, asyncio.Task[object]] = {}
        self._ready, self._closing = asyncio.Event(), asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._session = self._loop.create_task(self._keep_session())
        self._thread = threading.Thread(target=self._run_loop, name="vfl-dask", daemon=True)
        self._thread.start()

    def submit(self, name: str, task: Sealed) -> Future[Any]:
        """`name` shows in Dask's logs and dashboard."""
        return asyncio.run_coroutine_threadsafe(self._outcome(name, task), self._loop)

    def close(self) -> None:
        """Cancel what has not run, and have the workers forget the job."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        await self._closing.wait()
        # Dask's helpers for the cancelled tasks fail in turn, which asyncio would print.
        self._loop.set_exception_handler(lambda loop, context: None)
        unfinished = [*self._work, *self._deliveries.values(), self._session]
        for work in unfinished:
            work.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        if self._client is None:
            return
        # A worker that is too slow forgets by itself, and must not hold up the job's end.
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_FORGETTING_SECONDS):
                if self._ready.is_set() and self._client.status == "running":
                    await self._client.run(worker_side.forget, on_error="ignore")
        with contextlib.suppress(OSError):
            await self._client.close(timeout=_ANSWER_SECONDS)

    async def _keep_session(self) -> ClusterError:
        """Returns why the cluster can no longer be used."""
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._dial()
            await self._watch()
        except ClusterError as error:
            return error
        except Exception as error:
            return self._lost(error)
        return ClusterError("The job has ended.")

    async def _dial(self) -> None:
        address = self._cluster.address
        if (
            address.startswith("tls")
            and not Security().get_connection_args("client")["ssl_context"]
        ):
            raise ClusterError(
                f"{address} needs certificates. Set distributed.comm.tls.ca-file, .client.cert and "
                ".client.key in Dask's configuration."
            )
        self._client = Client(address, asynchronous=True, set_as_default=False)
        await self._client
        self._cluster.require_private("scheduler", self._client.scheduler_info()["address"])
        try:
            release = await self._client.run_on_scheduler(*_ASK_RELEASE)
        except ImportError as error:
            release = error
        _require_release("scheduler", release)

    async def _watch(self) -> None:
        served = time.monotonic()
        while not self._closing.is_set():
            async with asyncio.timeout(_ANSWER_SECONDS):
                threads = await self._client.nthreads()
                if joined := threads.keys() - self._vetted:
                    await self._vet(list(joined))
            self.threads = max(1, sum(threads.values()))
            self._ready.set()
            # An adaptive cluster has no workers until tasks wait for one.
            if threads or not self._work:
                served = time.monotonic()
            elif time.monotonic() - served > _WORKERLESS_SECONDS:
                raise ClusterError(
                    f"The Dask cluster at {self._cluster.address} has had no worker for "
                    f"{_WORKERLESS_SECONDS} s. Start some with `dask worker`."
                )
            await asyncio.sleep(_WATCH_SECONDS)

    async def _vet(self, workers: list[str]) -> None:
        for worker in workers:
            self._cluster.require_private("worker", worker)
        releases = await self._client.run(*_ASK_RELEASE, workers=workers, on_error="return")
        for worker, release in releases.items():
            if not isinstance(release, OSError):  # One that has just died gets no task.
                _require_release(f"worker at {worker}", release)
                self._vetted.add(worker)

    async def _outcome(self, name: str, task: Sealed) -> Any:
        self._work.add(work := asyncio.create_task(self._run(name, task)))
        try:
            await asyncio.wait([work, self._session], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise self._session.result()
            return work.result()
        finally:
            self._work.remove(work)
            work.cancel()

    async def _run(self, name: str, task: Sealed, worker: str | None = None) -> Any:
        await self._ready.wait()
        while isinstance(reply := await self._attempt(name, task, worker), Lacking):
            worker = reply.worker
            await self._deliver(reply)
        if isinstance(result := self._key.open(reply), Failure):
            raise result.error
        return result

    async def _deliver(self, lacking: Lacking) -> None:
        """Tasks that lack one object at one worker share one delivery."""
        delivery = self._deliveries.get(lacking)
        if delivery is None or delivery.done():
            sending = self._run("hold", self._held[lacking.held], lacking.worker)
            delivery = self._deliveries[lacking] = asyncio.create_task(sending)
        await asyncio.shield(delivery)

    async def _attempt(self, name: str, task: Sealed, worker: str | None) -> Any:
        """Dask runs a task again if its worker dies. One run's result is fetched, whole."""
        # A task's arguments exist only here, so the advice to load them on the workers is no use.
        quiet = {"distributed.admin.large-graph-warning-threshold": 1 << 62}
        try:
            with _ONE_SUBMISSION, dask.config.set(quiet):
                future = self._client.submit(
                    *(worker_side.run, self._key, task, get_worker),
                    key=f"{name}-{uuid.uuid4().hex}",
                    pure=False,
                    workers=worker,
                    allow_other_workers=worker is not None,
                )
            try:
                return await self._client.gather(future)
            finally:
                future.release()
        except KilledWorker:
            raise ClusterError(
                f"Dask workers died on every attempt at a task ({name}), perhaps for lack of "
                "memory. Their logs say why."
            ) from None
        except Exception as error:
            raise self._lost(error) from error

    def _lost(self, error: Exception) -> ClusterError:
        fault = "was lost" if self._ready.is_set() else "cannot be reached"
        return ClusterError(
            f"The Dask cluster at {self._cluster.address} {fault} ({type(error).__name__}). Check "
            "the address, the certificates and the cluster's logs."
        )


def _require_release(who: str, release: object) -> None:
    """`release` is the answer to `_ASK_RELEASE`, or its error."""
    if release != RELEASE:
        has = release if isinstance(release, str) else "no vfl that runs on Dask"
        raise ClusterError(
            f"The Dask {who} has {has}, and this process has {RELEASE}. Install the same there."
        )
