"""Keep the parties in step through the epochs of a model whose weights each holds itself.

Each host saves an epoch before the guest does, and keeps the one before. So whenever a job is
cut off, every host still has the guest's latest.
"""

from typing import Annotated, NoReturn, Self

import msgspec

from vfl._base.errors import DivergedError
from vfl._base.storage import Array, Record
from vfl._vertical.job.resuming import Finished, Resumable, Resumption, Saved
from vfl_crypto.channel import Channel, Message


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
    def __init__(self, resumption: Resumption[EpochCheckpoint]) -> None:
        self.run, self._slot = resumption.run, resumption.slot
        self._fingerprint = resumption.fingerprint
        self.latest = resumption.saved.epochs[-1] if resumption.saved else None

    @property
    def epoch(self) -> int:
        return self.latest.number if self.latest else 0

    def guest_save(self, hosts: list[Channel], arrays: dict[str, Array]) -> None:
        for host in hosts:
            host.receive(Saved)
        self._save(arrays, keep=[])

    def host_save(self, guest: Channel, arrays: dict[str, Array]) -> None:
        self._save(arrays, keep=[self.latest] if self.latest else [])
        guest.send(Saved())

    def guest_diverged(self, hosts: list[Channel]) -> NoReturn:
        """Resuming would only diverge again. Call this once the hosts have been told."""
        self._slot.clear()
        for host in hosts:
            host.receive(Saved)
        raise DivergedError

    def host_diverged(self, guest: Channel) -> NoReturn:
        self._slot.clear()
        guest.send(Saved())
        guest.receive(Finished)  # Waits for the guest's error, so that every host gets this far.
        raise DivergedError

    def _save(self, arrays: dict[str, Array], keep: list[Epoch]) -> None:
        """The first call saves the start, as epoch 0."""
        copies = {name: values.copy() for name, values in arrays.items()}
        self.latest = Epoch(self.epoch + 1 if self.latest else 0, copies)
        self._slot.write(EpochCheckpoint(self.run, self._fingerprint, [*keep, self.latest]))
