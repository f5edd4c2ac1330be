"""Where the guest keeps a job's checkpoint, so that the same command finds it again."""

import contextlib
import warnings
from collections.abc import Iterator

import filelock

from vfl._errors import DataWarning
from vfl._party import Party
from vfl._remote import RemoteParty
from vfl._storage import explained, make_folder
from vfl._vertical.alignment import Host
from vfl._vertical.checkpoints import GuestCheckpoint, Slot
from vfl._vertical.hosting import LocalHosting
from vfl._vertical.parts import LogisticSettings
from vfl._vertical.shared_rows import fingerprint


@contextlib.contextmanager
def checkpoint_slot(
    guest: Party, hosts: list[Host], settings: LogisticSettings
) -> Iterator[Slot[GuestCheckpoint]]:
    """Only a job with a remote host has a home folder to keep one in, and a network to fail."""
    homes = [host._home for host in hosts if isinstance(host, RemoteParty)]
    if not homes or settings.sigmoid != "exact":
        yield Slot(GuestCheckpoint, None)
        return
    tables = [(h.name, h._table_name if isinstance(h, RemoteParty) else "") for h in hosts]
    columns = guest._feature_names(), str(guest.label)
    job = fingerprint(guest.name, columns, tables, settings.C, settings.class_weight)[:32]
    folder = homes[0].path / "checkpoints"
    make_folder(folder)
    lock = filelock.FileLock(folder / f"{job}.lock", mode=0o600)
    with explained("lock a file in", folder), contextlib.suppress(filelock.Timeout):
        lock.acquire(blocking=False)
    if not lock.is_locked:  # The same job is running now, perhaps on another fold of the rows.
        yield Slot(GuestCheckpoint, None)
        return
    for number, host in enumerate(hosts, 1):
        if isinstance(host, LocalHosting):
            host.checkpoint_path = folder / f"{job}-host-{number}.json"
    try:
        yield Slot(GuestCheckpoint, folder / f"{job}.json")
    finally:
        lock.release()


def announce_checkpoint(found: GuestCheckpoint, *, resumed: bool) -> None:
    passes = sum(search.passes for search in found.searches)
    text = (
        f"Resuming an interrupted run of this job after its {passes} finished pass(es)."
        if resumed
        else "An interrupted run of this job starts again from the beginning: a party's data or "
        "floors have changed, or its checkpoint is gone."
    )
    warnings.warn(text, DataWarning, stacklevel=4)
