"""The first failure in a job, shared by every thread that works on it."""

import threading

POLL_SECONDS = 0.1


class Alarm:
    """Anything that waits or computes for long calls `check`, so one failure stops it all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.cause: BaseException | None = None

    def trip(self, cause: BaseException) -> None:
        with self._lock:
            if self.cause is None:
                self.cause = cause

    def check(self) -> None:
        if self.cause is not None:
            raise self.cause
