"""What runs on a Dask worker, and what the worker remembers between tasks."""

import contextlib
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from vfl._net.cluster.address import ClusterError
from vfl._net.cluster.sealing import JobKey, Sealed

IDLE_SECONDS = 60
_held: dict[bytes, object] = {}
_timers: list[threading.Timer] = []
_timers_lock = threading.Lock()


@dataclass(frozen=True)
class Held:
    """Stands, as a task's argument, for an object that is sent to each worker only once."""

    name: bytes


@dataclass(frozen=True)
class Lacking:
    """The reply of a worker that needs the object first."""

    held: Held
    worker: str


@dataclass(frozen=True, repr=False)
class Failure:
    error: BaseException


def run(key: JobKey, task: Sealed, where: Callable[[], Any]) -> Sealed | Lacking:
    """The result or the failure, sealed. `where` gives this worker."""
    with _forgetting_when_idle():
        try:
            function, arguments = _opened(key, task)
            held = dict(_held)
            for argument in arguments:
                if isinstance(argument, Held) and argument.name not in held:
                    return Lacking(argument, where().address)
            given = (held[each.name] if isinstance(each, Held) else each for each in arguments)
            return key.seal(function(*given))
        except Exception as error:  # Dask would log its text, which could quote data.
            error.add_note(
                f"On a Dask worker:\n{''.join(traceback.format_tb(error.__traceback__))}"
            )
            return key.seal(Failure(error))


def hold(name: bytes, value: object) -> None:
    """A second delivery can reach a worker, by a late reply or by work stealing."""
    _held.setdefault(name, value)


def forget() -> None:
    """Drop the held objects, and whatever the kernels have cached: keys and their tables."""
    _held.clear()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("vfl_crypto", "vfl_psi"):
            for value in list(vars(module).values()):
                if callable(value) and hasattr(type(value), "cache_clear"):
                    value.cache_clear()


def _opened(key: JobKey, task: Sealed) -> Any:
    try:
        return key.open(task)
    except (ImportError, AttributeError) as error:
        raise ClusterError(
            f"A Dask worker lacks code that the job needs: {error}. Install it on every worker."
        ) from None


@contextlib.contextmanager
def _forgetting_when_idle() -> Iterator[None]:
    """For a job that was killed, or whose last task outlived it."""
    _set_timer(None)
    try:
        yield
    finally:
        _set_timer(threading.Timer(IDLE_SECONDS, forget))


def _set_timer(timer: threading.Timer | None) -> None:
    with _timers_lock:
        while _timers:
            _timers.pop().cancel()
        if timer:
            timer.daemon = True
            timer.start()
            _timers.append(timer)
