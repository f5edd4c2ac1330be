"""Shows every message of each local party to whoever asked to record them."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from vfl_crypto.channel import Crossing, Recorder

Views = dict[str, list[Crossing]]
Starter = Callable[[str], Recorder]
"""Called with a party's name as each of its jobs begins."""
_starters: ContextVar[tuple[Starter, ...]] = ContextVar("starters", default=())


@contextlib.contextmanager
def recording(start: Starter) -> Iterator[None]:
    """Record the jobs and servers that are started inside this block."""
    token = _starters.set((*_starters.get(), start))
    try:
        yield
    finally:
        _starters.reset(token)


@contextlib.contextmanager
def recorded_views() -> Iterator[Views]:
    """Keep the messages in memory, by party name."""
    views: Views = {}
    with recording(lambda party: views.setdefault(party, []).append):
        yield views


def current_starters() -> tuple[Starter, ...]:
    return _starters.get()
