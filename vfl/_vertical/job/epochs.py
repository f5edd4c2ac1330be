"""Keep the parties in step through the epochs of a model whose weights each holds itself.

Each host saves an epoch before the guest does, and keeps the one before. So whenever a job is
cut off, every host still has the guest's latest.

Guest learns: whether each host can resume.
Host learns:  when training ends, and whether each epoch lowered a held-out loss.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NoReturn

import msgspec

from vfl._base.checkpoints import Resumption, Slot, announce_checkpoint
from vfl._base.errors import DivergedError
from vfl._base.storage import Array
from vfl._net.handshake import RunId
from vfl._vertical.job.checkpoints import Epoch, EpochCheckpoint
from vfl._vertical.linear.final_weights import Finished
from vfl_crypto.channel import Channel, Message, require

MAX_EPOCHS = 10_000


class Run(Message, tag="epochs/run/1"):
    """Guest to host: the run that it would resume, or none. Then the one that does go ahead."""

    run: RunId
    epoch: Annotated[int, msgspec.Meta(ge=0, le=MAX_EPOCHS)]


class CanResume(Message, tag="epochs/can-resume/1"):
    """Host to guest."""

    answer: bool


class Saved(Message, tag="epochs/saved/1"):
    """Host to guest: its files now reflect the epoch, the finished model, or a divergence."""


class Next(Message, tag="epochs/next/1"):
    """Guest to host, between epochs."""

    best_so_far: bool
    another: bool


@dataclass(repr=False)
class Journal:
    run: str
    fingerprint: str
    slot: Slot[EpochCheckpoint]
    latest: Epoch | None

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

    def guest_finish(self, hosts: list[Channel]) -> None:
        for host in hosts:
            host.receive(Saved)
        for host in hosts:
            host.send(Finished())
        self.slot.clear()

    def host_finish(self, guest: Channel) -> None:
        """Call this once the host's part is stored."""
        guest.send(Saved())
        guest.receive(Finished)
        self.slot.clear()

    def guest_diverged(self, hosts: list[Channel]) -> NoReturn:
        """Resuming would only diverge again. Call this once the hosts have been told."""
        self.slot.clear()
        for host in hosts:
            host.receive(Saved)
        raise DivergedError

    def host_diverged(self, guest: Channel) -> NoReturn:
        self.slot.clear()
        guest.send(Saved())
        guest.receive(Finished)  # Waits for the guest's error, so that every host gets this far.
        raise DivergedError

    def _save(self, arrays: dict[str, Array], keep: list[Epoch]) -> None:
        """The first call saves the start, as epoch 0."""
        copies = {name: values.copy() for name, values in arrays.items()}
        self.latest = Epoch(self.epoch + 1 if self.latest else 0, copies)
        self.slot.write(EpochCheckpoint(self.run, self.fingerprint, [*keep, self.latest]))


def guest_resume(hosts: list[Channel], slot: Slot[EpochCheckpoint], fingerprint: str) -> Journal:
    found = slot.read()
    saved = Resumption.of(slot, fingerprint, found).saved
    wish = Run(saved.run, saved.epochs[-1].number) if saved else Run("", 0)
    for host in hosts:
        host.send(wish)
    answers = [host.receive(CanResume).answer for host in hosts]
    latest = saved.epochs[-1] if saved and all(answers) else None
    decided = wish if latest else Run(secrets.token_hex(16), 0)
    for host in hosts:
        host.send(decided)
    if found:
        announce_checkpoint(f"{found.epochs[-1].number} finished epoch(s)", resumed=bool(latest))
    return Journal(decided.run, fingerprint, slot, latest)


def host_resume(
    guest: Channel, slot_of: Callable[[str], Slot[EpochCheckpoint]], fingerprint: str
) -> Journal:
    wish = guest.receive(Run)
    earlier = slot_of(wish.run)
    saved = Resumption.of(earlier, fingerprint, earlier.read() if wish.run else None).saved
    epochs = saved.epochs if saved and saved.run == wish.run else []
    latest = next((epoch for epoch in epochs if epoch.number == wish.epoch), None)
    guest.send(CanResume(latest is not None))
    decided = guest.receive(Run)
    resumed = decided.run == wish.run
    require(decided.run and (latest or not resumed), "a run that the host cannot resume")
    if wish.run and not resumed:
        earlier.clear()
    return Journal(decided.run, fingerprint, slot_of(decided.run), latest if resumed else None)
