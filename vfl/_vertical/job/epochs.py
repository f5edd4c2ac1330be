"""Keep the parties in step through the epochs of a model whose weights each holds itself.

Each host saves an epoch before the guest does, and keeps the one before. So whenever a job is
cut off, every host still has the guest's latest.
"""

from typing import Annotated, NoReturn, Self

import msgspec

from vfl._base.errors import DivergedError
from vfl._base.storage import Array, Record
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.resuming import Finished, Resumable, Saved
from vfl_crypto.channel import Message


class Next(Message, tag="epochs/next/1"):
    """Guest to host, between epochs."""

    best_so_far: bool
    another: bool


class Epoch(Record):
    number: int
    arrays: dict[str, Array]


class EpochCheckpoint(Resumable, tag="vfl/epoch-checkpoint"):
    """A party's own weights and optimiser after its latest epochs, the newest last."""

    SUFFIX = "-epochs"
    epochs: Annotated[list[Epoch], msgspec.Meta(min_length=1)]

    @property
    def epoch(self) -> int:
        return self.epochs[-1].number

    def rewound(self, epoch: int) -> Self | None:
        kept = [each for each in self.epochs if each.number == epoch]
        return msgspec.structs.replace(self, epochs=kept) if kept else None


class Journal:
    """Agrees on the run when it is made. Every party then makes the same calls."""

    def __init__(self, job: GuestJob | HostJob, fingerprint: str) -> None:
        self._job, self._resumption = job, job.resume(EpochCheckpoint, fingerprint)
        self.run, saved = self._resumption.run, self._resumption.saved
        self.latest = saved.epochs[-1] if saved else None

    @property
    def epoch(self) -> int:
        return self.latest.number if self.latest else 0

    def save(self, arrays: dict[str, Array]) -> None:
        """The first call saves the start, as epoch 0."""
        if isinstance(self._job, GuestJob):
            self._job.await_saved()
            self._write(arrays, keep=[])
        else:
            self._write(arrays, keep=[self.latest] if self.latest else [])
            self._job.guest.send(Saved())

    def diverged(self) -> NoReturn:
        """Resuming would only diverge again. Call this once every party knows."""
        self._resumption.slot.clear()
        if isinstance(self._job, GuestJob):
            self._job.await_saved()
        else:
            self._job.guest.send(Saved())
            self._job.guest.receive(Finished)  # The guest's error comes once every host is here.
        raise DivergedError

    def _write(self, arrays: dict[str, Array], keep: list[Epoch]) -> None:
        copies = {name: values.copy() for name, values in arrays.items()}
        self.latest = Epoch(self.epoch + 1 if self.latest else 0, copies)
        fingerprint, slot = self._resumption.fingerprint, self._resumption.slot
        slot.write(EpochCheckpoint(self.run, fingerprint, [*keep, self.latest]))
