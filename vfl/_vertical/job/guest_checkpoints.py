"""Where the guest keeps a job's checkpoint, so that the same command finds it again."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from vfl._base.checkpoints import fingerprint, locked_stem
from vfl._data.party import Party
from vfl._session.remote import RemoteParty
from vfl._session.session import is_carried
from vfl._vertical.job.alignment import Host
from vfl._vertical.job.hosting import LocalHosting


@contextlib.contextmanager
def checkpoint_stem(
    guest: Party, hosts: list[Host], job_name: tuple[object, ...]
) -> Iterator[Path | None]:
    """Only a job with a remote host has a home folder to keep one in, and a network to fail."""
    homes = [host._home for host in hosts if isinstance(host, RemoteParty)]
    if not homes or is_carried():  # A fold must not take the place of a real job's checkpoint.
        yield None
        return
    tables = [(h.name, h._table_name if isinstance(h, RemoteParty) else "") for h in hosts]
    columns = guest._feature_names(), str(guest.label)
    job = fingerprint(guest.name, columns, tables, *job_name)[:32]
    with locked_stem(homes[0].path / "checkpoints", job) as stem:
        for number, host in enumerate(hosts, 1):
            if stem and isinstance(host, LocalHosting):
                host.checkpoint_stem = stem.with_name(f"{job}-host-{number}")
        yield stem
