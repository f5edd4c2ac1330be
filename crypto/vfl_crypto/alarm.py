"""The first failure in a job, shared by every thread that works on it."""

import threading

POLL_SECONDS = 0.1


class Alarm:
    """Anything that waits or computes for long calls `check`, so one failure stops it all.

    An alarm with a `parent` is for one link that the job can outlive. It hears the parent, and
    does not trip it.
    """

    def __init__(self, parent: "Alarm | None" = None) -> None:
        self._lock = threading.Lock()
        self._parent = parent
        self._cause: BaseException | None = None

    @property
    def cause(self) -> BaseException | None:
        if self._cause is None and self._parent is not None:
            return self._parent.cause
        return self._cause

    def trip(self, cause: BaseException) -> None:
        with self._lock:
            if self._cause is None:
                self._cause = cause

    def check(self) -> None:
        if (cause := self.cause) is not None:
            raise cause
