"""Where the guest keeps a job's checkpoint, so that the same command finds it again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from vfl._party import Party
from vfl._remote import RemoteParty
from vfl._storage import explained, make_folder
from vfl._vertical.alignment import Host
from vfl._vertical.hosting import LocalHosting
from vfl._vertical.shared_rows import fingerprint


@contextlib.contextmanager
def checkpoint_stem(
    guest: Party, hosts: list[Host], job_name: tuple[object, ...]
) -> Iterator[Path | None]:
    """Only a job with a remote host has a home folder to keep one in, and a network to fail."""
    homes = [host._home for host in hosts if isinstance(host, RemoteParty)]
    if not homes:
        yield None
        return
    tables = [(h.name, h._table_name if isinstance(h, RemoteParty) else "") for h in hosts]
    columns = guest._feature_names(), str(guest.label)
    job = fingerprint(guest.name, columns, tables, *job_name)[:32]
    folder = homes[0].path / "checkpoints"
    make_folder(folder)
    lock = filelock.FileLock(folder / f"{job}.lock", mode=0o600)
    with explained("lock a file in", folder), contextlib.suppress(filelock.Timeout):
        lock.acquire(blocking=False)
    if not lock.is_locked:  # The same job is running now, perhaps on another fold of the rows.
        yield None
        return
    for number, host in enumerate(hosts, 1):
        if isinstance(host, LocalHosting):
            host.checkpoint_stem = folder / f"{job}-host-{number}"
    try:
        yield folder / job
    finally:
        lock.release()
