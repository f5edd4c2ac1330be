"""A worker pool, which runs batches of pure functions on a party's own cores.

Tasks carry secrets, and travel only between a process and the children that it started. A subclass
may send them to other machines of the same party, and may run one twice: only one result is used.
"""

import itertools
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from typing import Any, Self, TypeVar

import loky

from vfl_crypto.alarm import POLL_SECONDS, Alarm
from vfl_crypto.errors import Error

T = TypeVar("T")
Tick = Callable[[float], None]
"""Receives the finished fraction of a step."""


def no_tick(fraction: float) -> None:
    """The `Tick` of a step that nobody watches."""


def even_slices(total: int, most: int) -> list[slice]:
    """Cut `range(total)` into the fewest near-equal slices of at most `most` items."""
    count = -(-total // most)
    return [slice(total * i // count, total * (i + 1) // count) for i in range(count)]


class Workers:
    """A pool that lasts for one job, and starts only when a batch has several tasks."""

    def __init__(self, processes: int = 1, alarm: Alarm | None = None) -> None:
        # A worker of `multiprocessing.Pool`, Celery or Dask is daemonic, and may have no children.
        self._processes = 1 if multiprocessing.current_process().daemon else processes
        self._alarm = alarm or Alarm()
        self._lock = threading.Lock()
        self._pool: Any = None

    @property
    def count(self) -> int:
        """How many tasks can run at once."""
        return self._processes

    def map(self, function: Callable[..., T], tasks: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """Yield `function(*task)` in order, reading only a few tasks ahead."""
        tasks = iter(tasks)
        first = list(itertools.islice(tasks, 2))
        inline = self._runs_inline(several=len(first) > 1)
        pending: deque[Future[T]] = deque()
        try:
            for task in itertools.chain(first, tasks):
                self._alarm.check()
                if inline:
                    yield function(*task)
                    continue
                pending.append(self._submit(function, task))
                while pending and (len(pending) > 2 * self.count or pending[0].done()):
                    yield self._result(pending.popleft())
            while pending:
                yield self._result(pending.popleft())
        except BrokenExecutor as error:
            raise Error(
                "A worker process died, perhaps for lack of memory. Try fewer with n_jobs or "
                "--jobs."
            ) from error

    def _runs_inline(self, *, several: bool) -> bool:
        return self._processes == 1 or not (several or self._pool)

    def _submit(self, function: Callable[..., T], task: tuple[Any, ...]) -> Future[T]:
        try:
            return self._executor().submit(function, *task)
        except OSError as error:
            raise Error(
                f"Worker processes cannot start: {error.strerror}. They need memory, open files "
                "and, on Linux, room in /dev/shm. Use n_jobs=1 or --jobs 1 to run without.",
                for_peers="It cannot start its worker processes.",
            ) from error

    def _result(self, future: Future[T]) -> T:
        while not wait([future], POLL_SECONDS).done:
            self._alarm.check()
        return future.result()

    def _executor(self) -> Executor:
        with self._lock:
            self._alarm.check()
            if self._pool is None:
                # loky's children do not import __main__, so scripts need no guard.
                self._pool = loky.ProcessPoolExecutor(
                    self._processes,
                    initializer=_follow_parent,
                    initargs=(os.getpid(),),
                    env={"OPENBLAS_NUM_THREADS": "1"},
                )
            pool: Executor = self._pool
            return pool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._pool is not None:
                self._pool.shutdown()


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it: a worker holds keys."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    if os.name == "posix":  # Elsewhere an orphan keeps its parent's id.
        threading.Thread(target=watch, daemon=True).start()
