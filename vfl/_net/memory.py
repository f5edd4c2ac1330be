"""A link between two threads of one process."""

import contextlib
import queue

from vfl_crypto.alarm import POLL_SECONDS, Alarm

_MESSAGES_IN_FLIGHT = 32


class Mailbox:
    """A bounded queue whose waits end when the job fails."""

    def __init__(self, alarm: Alarm, size: int = _MESSAGES_IN_FLIGHT) -> None:
        self._alarm = alarm
        self._queue: queue.Queue[bytes] = queue.Queue(size)

    def put(self, data: bytes) -> None:
        while True:
            self._alarm.check()
            with contextlib.suppress(queue.Full):
                return self._queue.put(data, timeout=POLL_SECONDS)

    def get(self) -> bytes:
        while True:
            self._alarm.check()
            with contextlib.suppress(queue.Empty):
                return self._queue.get(timeout=POLL_SECONDS)

    def is_empty(self) -> bool:
        return self._queue.empty()

    def is_full(self) -> bool:
        return self._queue.full()


class MemoryLink:
    def __init__(self, outbox: Mailbox, inbox: Mailbox) -> None:
        self._outbox, self._inbox = outbox, inbox

    def send(self, data: bytes) -> None:
        self._outbox.put(data)

    def receive(self) -> bytes:
        return self._inbox.get()


def linked_pair(alarm: Alarm) -> tuple[MemoryLink, MemoryLink]:
    there, back = Mailbox(alarm), Mailbox(alarm)
    return MemoryLink(there, back), MemoryLink(back, there)
