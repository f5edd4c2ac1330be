"""Keeps the bytes in flight to a few seconds' worth, at whatever rate the link has.

gRPC would queue megabytes in the socket. A ping and its answer wait behind them, so on a slow link
a healthy peer would seem frozen.
"""

import collections
import threading
import time

_SMALLEST_WINDOW = 64 << 10
_QUEUE_SECONDS = 5
_FRAMES_IN_WINDOW = 4
"""With fewer, receipts would be too rare to measure the rate."""
RECEIPT_BYTES = _SMALLEST_WINDOW // _FRAMES_IN_WINDOW
"""A receiver confirms once it has this much, so short exchanges need no receipt."""


class Window:
    """As large as what the peer has lately confirmed, so it doubles in each round trip."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._receipts = collections.deque[tuple[float, int]]()
        self._size, self._in_flight = _SMALLEST_WINDOW, 0

    def room(self) -> int:
        """The most bytes for the next frame, or 0 if it must wait for a receipt."""
        with self._lock:
            self._forget_old_receipts()
            return self._size // _FRAMES_IN_WINDOW if self._in_flight < self._size else 0

    def sent(self, count: int) -> None:
        with self._lock:
            self._in_flight += count

    def confirmed(self, count: int) -> bool:
        """Return whether the receipt is a possible one."""
        with self._lock:
            if not RECEIPT_BYTES <= count <= self._in_flight:
                return False
            self._receipts.append((time.monotonic(), count))
            self._size += count
            self._in_flight -= count
            return True

    def _forget_old_receipts(self) -> None:
        oldest = time.monotonic() - _QUEUE_SECONDS
        while self._receipts and self._receipts[0][0] < oldest:
            self._size -= self._receipts.popleft()[1]
