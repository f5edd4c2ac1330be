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
from vfl._vertical.job.handshake import Extra, Request
from vfl._vertical.job.parts import BaseHostPart
from vfl._vertical.job.refits import FitHosting, Refits
from vfl._vertical.linear.inference.estimates import Estimates
from vfl_psi.prepared import HostHalf, InMemory, Keeper


class Hosting(Protocol):
    """A host's tables, rules and storage, as one guest meets them. Any method may refuse."""

    def admit(self, request: Request) -> Party: ...
    def approve_start(self, request: Request) -> None: ...
    def approve_extra(self, request: Request, extra: Extra) -> None: ...
    def approve_matches(self, request: Request, count: int) -> None: ...
    def approve_rows(self, request: Request, keys: list[bytes], rows: Rows) -> None: ...
    def approve_columns(self, count: int) -> None: ...
    def approve_stability(self, request: Request, keys: list[bytes], rows: Rows) -> None: ...
    def approve_refits(self, request: Request, refits: Refits) -> None: ...
    def refit(self, fold: int, train: Rows, test: Rows) -> "FitHosting[Hosting]": ...
    def call(self) -> "AbstractContextManager[Hosting]": ...
    def preparation(
        self, request: Request, party: Party, keys: list[bytes]
    ) -> Keeper[HostHalf]: ...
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

    def approve_start(self, request: Request) -> None:
        """A local host has no policy."""

    def approve_extra(self, request: Request, extra: Extra) -> None:
        """A local host has no policy."""

    def approve_matches(self, request: Request, count: int) -> None:
        """A local host has no policy."""

    def approve_rows(self, request: Request, keys: list[bytes], rows: Rows) -> None:
        self.rows = rows

    def approve_columns(self, count: int) -> None:
        """A local host has no policy."""

    def approve_stability(self, request: Request, keys: list[bytes], rows: Rows) -> None:
        """A local host has no policy."""

    def approve_refits(self, request: Request, refits: Refits) -> None:
        """A local host has no policy."""

    def refit(self, fold: int, train: Rows, test: Rows) -> FitHosting[Hosting]:
        return self.call

    def call(self) -> AbstractContextManager[Hosting]:
        return contextlib.nullcontext(self)

    def preparation(self, request: Request, party: Party, keys: list[bytes]) -> Keeper[HostHalf]:
        keeper = party._once("host half", InMemory[HostHalf])
        if keeper.half and keeper.half.name != request.preparation:
            keeper.half = None  # The job that made it failed before the guest kept its own.
        return keeper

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


def slots_at(hosting: Hosting, kind: type[D]) -> Callable[[str], Slot[D]]:
    return lambda run: hosting.checkpoint(kind, run)


def keep_part(
    hosting: Hosting,
    party: Party,
    rows: Rows,
    part: BaseHostPart,
    clear_checkpoint: Callable[[], None] = lambda: None,
) -> None:
    part.remember(party, rows)
    try:
        hosting.keep_part(part)
    except SharedError:
        clear_checkpoint()  # The run's id is taken, so resuming it could never succeed.
        raise
