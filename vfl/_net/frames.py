"""A link over any ordered stream of small frames.

Messages are cut into frames, and only a few frames wait at either end, so a slow reader holds
the sender back. Receipts pace the sender to the link. A last frame tells the peer that the job is
over, or why it failed.
"""

import collections
import threading
import time
from collections.abc import Iterable, Iterator

from vfl._net.memory import Mailbox
from vfl_crypto.alarm import POLL_SECONDS, Alarm
from vfl_crypto.errors import Error, PeerLostError, ProtocolError

FRAME_BYTES = 1 << 20
MAX_MESSAGE_BYTES = 160 << 20
"""The largest message is 8 bytes for each of 2**24 rows."""
_MORE, _LAST, _END, _ABORT, _RECEIPT = b"\0", b"\1", b"\2", b"\3", b"\4"
_REASON_CHARACTERS = 600
_SMALLEST_WINDOW = 64 << 10
_QUEUE_SECONDS = 5
_FRAMES_IN_WINDOW = 4
"""With fewer, receipts would be too rare to measure the rate."""
_RECEIPT_BYTES = _SMALLEST_WINDOW // _FRAMES_IN_WINDOW
"""A receiver confirms once it has this much, so short exchanges need no receipt."""


class PeerError(PeerLostError):
    def __init__(self, peer: str, message: str) -> None:
        # One host's words, which may list its tables, are not for the other hosts.
        super().__init__(message, for_peers=f"{peer} stopped the job, or could not be reached.")


def public_reason(cause: BaseException) -> str:
    """What peers and the log may know of a failure."""
    if isinstance(cause, Error):
        return (
            cause.for_peers or "Its data or files could not be used. Its operator has the details."
        )
    if isinstance(cause, KeyboardInterrupt | SystemExit):
        return "It was interrupted."
    return f"It met an internal error ({type(cause).__name__})."


class _Window:
    """Flow control: keeps the bytes in flight to a few seconds' worth, at the link's own rate.

    gRPC would queue megabytes in the socket. A ping and its answer wait behind them, so on a slow
    link a healthy peer would seem frozen. The window is as large as what the peer has lately
    confirmed, so it doubles in each round trip.
    """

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
            if not _RECEIPT_BYTES <= count <= self._in_flight:
                return False
            self._receipts.append((time.monotonic(), count))
            self._size += count
            self._in_flight -= count
            return True

    def _forget_old_receipts(self) -> None:
        oldest = time.monotonic() - _QUEUE_SECONDS
        while self._receipts and self._receipts[0][0] < oldest:
            self._size -= self._receipts.popleft()[1]


class FrameLink:
    def __init__(self, peer: str, alarm: Alarm) -> None:
        self._peer, self._alarm = peer, alarm
        self._outbox, self._inbox = Mailbox(alarm), Mailbox(alarm)
        self._finished, self._peer_has_ended = threading.Event(), False
        self._window, self._unsent = _Window(), b""
        self._arrived = self._confirmed = 0
        self._news = threading.Event()
        """Wakes `outgoing`, which may have something to send."""

    def send(self, data: bytes) -> None:
        if len(data) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"A message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB.")
        view, size = memoryview(data), FRAME_BYTES - 1
        for start in range(0, max(1, len(data)), size):
            kind = _MORE if start + size < len(data) else _LAST
            self._enqueue(kind + view[start : start + size])

    def receive(self) -> bytes:
        message = bytearray()
        while (frame := self._inbox.get()) != _END:
            message += memoryview(frame)[1:]
            if len(message) > MAX_MESSAGE_BYTES:
                raise ProtocolError(
                    f"{self._peer} sent a message over the limit of {MAX_MESSAGE_BYTES >> 20} MiB."
                )
            if frame.startswith(_LAST):
                return bytes(message)
        raise ProtocolError(f"{self._peer} ended the job early.")

    def finish(self) -> None:
        """This side is done, and no longer cares what happens to the connection."""
        self._enqueue(_END)
        self._finished.set()

    def fail(self, cause: BaseException) -> None:
        if not self._finished.is_set():
            self._alarm.trip(cause)

    def outgoing(self) -> Iterator[bytes]:
        """The frames to transmit, ending with the outcome of the job."""
        while True:
            try:
                frame = self._next_frame()
            except BaseException as cause:
                frame = _ABORT + public_reason(cause).encode(errors="replace")
            if frame == _END:  # Before the peer can answer by hanging up.
                self._finished.set()
            yield frame
            if frame[:1] in (_END, _ABORT):
                return

    def take_incoming(self, frames: Iterable[bytes]) -> bool:
        """Queue frames as they arrive. Return whether the peer told the outcome of the job."""
        for frame in frames:
            if frame.startswith(_ABORT):
                text = frame[1 : 1 + _REASON_CHARACTERS].decode(errors="replace")
                reason = "".join(c if c.isprintable() else " " for c in text)
                self.fail(PeerError(self._peer, f"{self._peer} stopped the job: {reason}"))
                return True
            if frame.startswith(_RECEIPT) and self._window.confirmed(int.from_bytes(frame[1:])):
                self._news.set()
                continue
            if frame != _END and not (frame[:1] in (_MORE, _LAST) and len(frame) > 1):
                self.fail(ProtocolError(f"{self._peer} sent an invalid frame."))
                return True
            self._arrived += len(frame) - 1
            self._peer_has_ended = frame == _END
            if self._owes_receipt():
                self._news.set()
            try:
                self._inbox.put(frame)
            except BaseException:  # The job has failed, and its own thread reports why.
                return True
            if frame == _END:
                return True
        return False

    def _enqueue(self, frame: bytes) -> None:
        self._outbox.put(frame)
        self._news.set()

    def _owes_receipt(self) -> bool:
        return self._arrived - self._confirmed >= _RECEIPT_BYTES

    def _next_frame(self) -> bytes:
        while True:
            self._news.clear()
            self._alarm.check()
            if self._owes_receipt():
                count = self._arrived - self._confirmed
                self._confirmed += count
                return _RECEIPT + count.to_bytes(8)
            if not self._unsent and not self._outbox.is_empty():
                self._unsent = self._outbox.get()
            # No receipt can arrive behind a full inbox or after the end, so none is waited for.
            unpaced = self._inbox.is_full() or self._peer_has_ended
            if self._unsent and (room := FRAME_BYTES if unpaced else self._window.room()):
                frame, self._unsent = _cut(self._unsent, room)
                self._window.sent(len(frame) - 1)
                return frame
            self._news.wait(POLL_SECONDS)


def _cut(frame: bytes, size: int) -> tuple[bytes, bytes]:
    """A frame with at most `size` bytes of the message, and a frame with any others."""
    if len(frame) - 1 <= size:
        return frame, b""
    view = memoryview(frame)
    return _MORE + view[1 : 1 + size], frame[:1] + view[1 + size :]
