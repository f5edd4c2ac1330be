"""One fit of a cross-validation at a server. Its jobs are logged and limited like any other,
keep to the fold's rows, and store nothing."""

import uuid
from contextlib import AbstractContextManager

import numpy as np

from vfl._base.arrays import Rows
from vfl._base.checkpoints import D, Slot
from vfl._base.errors import SharedError
from vfl._data.party import Party
from vfl._net.home import Home
from vfl._serving.part_store import PartStore
from vfl._serving.served_job import ServedJob
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.host import NestedHosting
from vfl._vertical.job.parts import BaseHostPart
from vfl_crypto.channel import require


class ServedConnection(ServedJob):
    """A connection's first job, which alone may be a cross-validation."""

    def refit(self, fold: int, train: Rows, test: Rows) -> NestedHosting:
        return ServedRefit(self, fold, train, test)


class ServedRefit:
    def __init__(self, parent: ServedJob, fold: int, train: Rows, test: Rows) -> None:
        self.parent, self.fold = parent, fold
        self.train, self.test = np.sort(train), np.sort(test)
        self.store = _MemoryStore(parent._home)
        self.model = uuid.uuid4().hex
        """Its id in the log. Under one that the guest chose, two models could count as one."""

    def __call__(self) -> AbstractContextManager[ServedJob]:
        return _FoldJob(self).logged()


class _FoldJob(ServedJob):
    def __init__(self, fit: ServedRefit) -> None:
        parent = fit.parent
        super().__init__(
            parent._peer,
            parent._tables,
            parent._home,
            parent._log,
            parent._ledger,
            parent._certificate,
        )
        self._fit, self._store = fit, fit.store
        self._note(part_of=parent.entry.job, fold=fit.fold)

    def admit(self, request: Request) -> Party:
        require(request.table == self._fit.parent.entry.table, "a fold's job on another table")
        return super().admit(request)

    def approve_rows(self, request: Request, keys: list[bytes], rows: Rows) -> None:
        allowed = [self._fit.train, *[self._fit.test] * (request.action == "score")]
        ordered = np.sort(rows)
        require(any(np.array_equal(ordered, each) for each in allowed), "rows outside the fold")
        super().approve_rows(request, keys, rows)

    def checkpoint(self, kind: type[D], run: str) -> Slot[D]:
        return Slot(kind, None)

    def find_part(self, run: str) -> BaseHostPart:
        self._note(model=self._fit.model)
        return super().find_part(run)

    def keep_part(self, part: BaseHostPart) -> None:
        super().keep_part(part)
        self._note(model=self._fit.model)


class _MemoryStore(PartStore):
    """Its parts end with the fit, even if the guest vanishes or the server is killed."""

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._parts: dict[str, BaseHostPart] = {}

    def read(self, guest: str, run: str) -> BaseHostPart:
        if run not in self._parts:
            raise SharedError(f"Model {run} was not trained on this fold.")
        return self._parts[run]

    def add(self, part: BaseHostPart) -> None:
        self._parts[part.run] = part
