"""The guest's side of finding shared rows, with which every job begins."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vfl._errors import InputError, listing
from vfl._job import Job, running
from vfl._party import Party
from vfl._vertical.hosting import LocalHosting, host_job
from vfl._vertical.protocols.handshake import MAX_HOSTS, Request, guest_open
from vfl_crypto.channel import Channel
from vfl_psi.diffie_hellman import Rows, guest_intersect

NO_OVERLAP_CAUSES = (
    "The id columns may hold different keys, be listed in another order, or be written "
    "differently: leading zeros, letter case, prefixes and a trailing .0 all count."
)


@dataclass(frozen=True, repr=False)
class Aligned:
    channels: list[Channel]
    host_sizes: list[int]
    rows: Rows

    def require_rows(self, guest: Party) -> None:
        if not len(self.rows):
            hosts = " and ".join(channel.peer for channel in self.channels)
            public = f"{guest.name} shares no id with {hosts}. {NO_OVERLAP_CAUSES}"
            private = f"{public} {guest.name}'s id is {listing(guest._id_columns)}."
            raise InputError(private, for_peers=public)


def align(
    parties: Sequence[Party], *, n_jobs: int | None = None, verbose: bool = False
) -> list[Party]:
    """Find the rows that all parties share, by private set intersection.

    Returns the parties in the order given. Each one's `table` has the shared rows alone, in one
    agreed random order, with every cell as it was. `fit` and `predict` align for themselves.
    """
    parties = checked_parties(parties)
    guest = next((party for party in parties if party.label is not None), parties[0])
    hosts = [LocalHosting(party) for party in parties if party is not guest]
    with running(guest.name, n_jobs, verbose=verbose) as job:
        aligned = open_job(job, guest, hosts, "align", "align")
        aligned.require_rows(guest)
    shared = {guest.name: guest._subset(aligned.rows)}
    for host in hosts:
        assert host.rows is not None
        shared[host.party.name] = host.party._subset(host.rows)
    return [shared[party.name] for party in parties]


def checked_parties(parties: Sequence[Party]) -> list[Party]:
    if not isinstance(parties, list | tuple) or not all(isinstance(p, Party) for p in parties):
        raise InputError("Pass a list of vfl.Party objects, such as [bank, bureau].")
    if not 2 <= len(parties) <= MAX_HOSTS + 1:
        raise InputError(f"A job needs 2 to {MAX_HOSTS + 1} parties, not {len(parties)}.")
    names = [party.name for party in parties]
    if len(set(names)) < len(names):
        raise InputError(f"Each party needs its own name, but they are {listing(names)}.")
    return list(parties)


def open_job(
    job: Job,
    guest: Party,
    hosts: Sequence[LocalHosting],
    action: Literal["align", "train", "score"],
    algorithm: Literal["align", "lr"],
    model: str = "",
) -> Aligned:
    keys = guest._keys()
    channels, requests = [], []
    for position, host in enumerate(hosts):
        role = functools.partial(host_job, hosting=host, workers=job.workers)
        channels.append(job.start_local(host.party.name, role))
        shape = len(guest._id_columns), len(keys), len(hosts), position
        requests.append(Request(action, algorithm, "", model, *shape))
    sizes = guest_open(channels, requests)
    tick = job.progress.stage("Matching ids")
    return Aligned(channels, sizes, guest_intersect(channels, sizes, keys, job.workers, tick))
