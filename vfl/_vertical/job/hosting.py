"""What a host's side of a job needs from its surroundings, and those of a local party."""

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from vfl._base.arrays import Rows
from vfl._base.checkpoints import D, Slot
from vfl._base.errors import SharedError
from vfl._data.party import Party
from vfl._vertical.job.estimates import Estimates
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.parts import BaseHostPart
from vfl_psi.prepared import HostHalf, MemoryStore, Store

NestedHosting = Callable[[], AbstractContextManager["Hosting"]]
"""Gives its surroundings to each job that runs on another job's connection."""


@dataclass(frozen=True)
class Workload:
    """What the fits of one cross-validation add up to."""

    algorithms: set[str]
    fits: int
    fewest_rows: int
    """In any one fit."""
    rows_trained: int
    rows_scored: int
    models_scored: int


class Hosting(Protocol):
    """A host's tables, policy and storage, as one guest meets them. Any method may refuse."""

    def admit(self, request: Request) -> Party: ...
    def approve_start(self, request: Request) -> None: ...
    def approve_extra(self, request: Request, extra: str) -> None: ...
    def approve_matches(self, request: Request, count: int) -> None: ...
    def approve_rows(self, request: Request, keys: list[bytes], rows: Rows) -> None: ...
    def approve_columns(self, count: int) -> None: ...
    def approve_stability(self, request: Request, keys: list[bytes], rows: Rows) -> None: ...
    def approve_refits(self, request: Request, workload: Workload) -> None: ...
    def refit(self, fold: int, train: Rows, test: Rows) -> NestedHosting: ...
    def call(self) -> "AbstractContextManager[Hosting]": ...
    def preparation(self, request: Request, party: Party, keys: list[bytes]) -> Store[HostHalf]: ...
    def checkpoint(self, kind: type[D], run: str) -> Slot[D]: ...
    def find_part(self, run: str) -> BaseHostPart: ...
    def find_screening(self, run: str) -> BaseHostPart: ...
    def keep_part(self, part: BaseHostPart) -> None: ...
    def keep_estimates(self, run: str, estimates: Estimates) -> None: ...


@dataclass(repr=False)
class LocalHosting:
    """A party in the guest's own process, whose results stay in memory."""

    party: Party
    part: BaseHostPart | None = None
    checkpoint_stem: Path | None = None
    rows: Rows | None = None
    estimates: Estimates | None = None

    @property
    def name(self) -> str:
        return self.party.name

    def admit(self, request: Request) -> Party:
        return self.party

    def _allow(self, *asked: object) -> None:
        """A local host has no policy."""

    approve_start = approve_extra = approve_matches = approve_columns = _allow
    approve_stability = approve_refits = _allow

    def approve_rows(self, request: Request, keys: list[bytes], rows: Rows) -> None:
        self.rows = rows

    def refit(self, fold: int, train: Rows, test: Rows) -> NestedHosting:
        return self.call

    def call(self) -> AbstractContextManager[Hosting]:
        return contextlib.nullcontext(self)

    def preparation(self, request: Request, party: Party, keys: list[bytes]) -> Store[HostHalf]:
        store = party._once("host half", MemoryStore[HostHalf])
        if store.half and store.half.name != request.preparation:
            store.half = None  # The job that made it failed before the guest kept its own.
        return store

    def checkpoint(self, kind: type[D], run: str) -> Slot[D]:
        return Slot.at(kind, self.checkpoint_stem)

    def find_part(self, run: str) -> BaseHostPart:
        assert self.part is not None
        return self.part

    def find_screening(self, run: str) -> BaseHostPart:
        raise SharedError("A local host's selection is made on its table, and not by request.")

    def keep_part(self, part: BaseHostPart) -> None:
        self.part = part

    def keep_estimates(self, run: str, estimates: Estimates) -> None:
        self.estimates = estimates
