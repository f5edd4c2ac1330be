"""gRPC's threads do not survive a fork, and a child that needs them would wait for ever.

They run for as long as any of gRPC's objects exists, so a child may connect only if its parent had
none left.
"""

import contextlib
import gc
import os
import time
import weakref
from collections.abc import Iterator

from vfl._base.errors import InputError
from vfl_crypto.alarm import POLL_SECONDS

_WINDING_DOWN_POLLS = 20


class _Grpc:
    """The state of gRPC in this process."""

    def __init__(self) -> None:
        self.is_inherited = False
        self._open: set[object] = set()
        self._objects = weakref.WeakSet[object]()
        self._is_winding_down = False

    def require_own(self) -> None:
        if self.is_inherited:
            raise InputError(
                "This process was forked from one with an open scorer or connection, or with a "
                "server, and gRPC does not survive a fork. Close scorers before forking and open "
                'one in each child, or start processes with multiprocessing.get_context("spawn").'
            )

    def keep_running(self) -> None:
        """For a server, whose objects outlive it."""
        self._open.add(object())

    @contextlib.contextmanager
    def used_by(self, *objects: object) -> Iterator[None]:
        self._open.add(token := object())
        self._objects.update(objects)
        del objects
        try:
            yield
        finally:
            self._is_winding_down = True
            self._open.remove(token)

    def before_fork(self) -> None:
        """A closed connection's threads, and its cycles of references, linger for a moment."""
        if self._is_winding_down and not self._open:
            for _ in range(_WINDING_DOWN_POLLS):
                gc.collect()
                is_gone = not self._objects
                time.sleep(POLL_SECONDS)
                if is_gone:
                    break
            self._is_winding_down = False

    def in_child(self) -> None:
        self.is_inherited |= bool(self._open or self._objects)


GRPC = _Grpc()
if os.name == "posix":
    os.register_at_fork(before=GRPC.before_fork, after_in_child=GRPC.in_child)
