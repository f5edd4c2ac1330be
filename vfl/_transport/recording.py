"""Keeps every message that each local party sends and receives."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from vfl_crypto.channel import Crossing

Views = dict[str, list[Crossing]]
_views: ContextVar[Views | None] = ContextVar("views", default=None)


@contextlib.contextmanager
def recorded_views() -> Iterator[Views]:
    """Record the jobs started inside this block, by party name."""
    views: Views = {}
    token = _views.set(views)
    try:
        yield views
    finally:
        _views.reset(token)


def view_of(party: str) -> list[Crossing] | None:
    views = _views.get()
    return None if views is None else views.setdefault(party, [])
