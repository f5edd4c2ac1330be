"""A host's surroundings in a job, once the rows are aligned."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from vfl._base.arrays import Mask, Rows
from vfl._base.checkpoints import Slot
from vfl._base.disclosures import Exchange, learned
from vfl._base.errors import SharedError
from vfl._base.floors import Floors
from vfl._base.leakage import Figures, Leakage
from vfl._data.columns import Cells
from vfl._data.party import Party
from vfl._vertical.job import leakage
from vfl._vertical.job.handshake import HostFloors, OutOfRange, Request
from vfl._vertical.job.hosting import Hosting
from vfl._vertical.job.parties import Inputs
from vfl._vertical.job.parts import BaseHostPart
from vfl._vertical.job.resuming import Finished, R, Resumption, Saved, host_resume
from vfl_crypto.channel import Channel, pack_bits, require
from vfl_crypto.workers import Workers


@dataclass(repr=False)
class HostJob:
    guest: Channel
    request: Request
    hosting: Hosting
    inputs: Inputs
    rows: Rows
    """The shared ones, in the agreed order."""
    workers: Workers
    part: Any
    """The stored part that the request names, which is of the role's own family."""
    out_of_range: Mask
    """When scoring, the shared rows with a value far outside its range in training."""
    run_nested: Callable[[Request, Hosting], None]
    leakages: list[Leakage]
    _checkpoints: list[Slot[Any]] = field(default_factory=list)

    @property
    def party(self) -> Party:
        return self.inputs.party

    @property
    def columns(self) -> dict[str, Cells]:
        return self.inputs.columns

    def offer_floors(self) -> None:
        self.guest.send(HostFloors(self.party._floors))

    def check_floors(self, joint: Floors) -> None:
        require(self.party._floors.strictest(joint) == joint, "floors weaker than the host's")
        joint.check_rows(len(self.rows))

    def approve(self, extra: str) -> None:
        """Ask the policy about something that the job opens besides its algorithm's own."""
        self.hosting.approve_extra(self.request, extra)

    def approve_columns(self, count: int) -> None:
        """For a model that uses only so many of the table's columns."""
        with self._final_refusal():
            self.hosting.approve_columns(count)

    def report_out_of_range(self) -> None:
        """Every scoring begins with this."""
        self.guest.send(OutOfRange(pack_bits(self.out_of_range)))

    def resume(self, kind: type[R], fingerprint: str) -> Resumption[R]:
        slot_of = functools.partial(self.hosting.checkpoint, kind)
        resumption = host_resume(self.guest, slot_of, fingerprint)
        self._checkpoints.append(resumption.slot)
        return resumption

    def learned(self, figures: Figures, *, resumed: bool) -> list[str]:
        """Its own entry of the guest's disclosures, for a part that is used without the guest's."""
        known = {**leakage.figures(self.request, len(self.rows)), "guest": self.guest.peer}
        exchange = Exchange(self.leakages, {**known, **figures}, self.guest.received, not resumed)
        return learned("host", exchange)

    def header(self, run: str) -> dict[str, Any]:
        """The fields that every host's part has."""
        own = {"party": self.party.name, "id_columns": self.party._id_columns}
        return {"run": run, **own, "guest": self.guest.peer}

    def finish(self, part: BaseHostPart) -> None:
        """Store the part. The checkpoints go only when every host has stored its own."""
        part.remember(self.party, self.rows)
        with self._final_refusal():
            self.hosting.keep_part(part)
        self.guest.send(Saved())
        self.guest.receive(Finished)
        self._clear_checkpoints()

    @contextlib.contextmanager
    def _final_refusal(self) -> Iterator[None]:
        """A resumed run would only be refused in the same way."""
        try:
            yield
        except SharedError:
            self._clear_checkpoints()
            raise

    def _clear_checkpoints(self) -> None:
        for slot in self._checkpoints:
            slot.clear()
