"""The guest's side of finding shared rows, with which every job begins."""

import copy
import dataclasses
import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from vfl._base.arrays import Matrix, Rows
from vfl._base.errors import InputError, listing
from vfl._data.party import KnownIds, Party
from vfl._session.remote import AnyParty, RemoteParty
from vfl._session.session import Job, running
from vfl._vertical.job import forecast
from vfl._vertical.job.handshake import MAX_HOSTS, Action, Algorithm, Request, guest_open
from vfl._vertical.job.hosting import LocalHosting
from vfl._vertical.job.parts import BaseHostPart, HostEntry
from vfl._vertical.job.prepared_tables import keeper_for
from vfl._vertical.job.rehearsal import stop_if_rehearsing
from vfl_crypto.channel import Channel
from vfl_psi.intersection import guest_intersect
from vfl_psi.known_ids import guest_recall
from vfl_psi.prepared import GuestHalf, Keeper

P = TypeVar("P", bound=AnyParty)
Host = LocalHosting | RemoteParty

NO_OVERLAP_CAUSES = (
    "The id columns may hold different keys, be listed in another order, or be written "
    "differently: leading zeros, letter case, prefixes, date formats and a trailing .0 count."
)


@dataclass(frozen=True, repr=False)
class Aligned:
    channels: list[Channel]
    host_sizes: list[int]
    keys: list[bytes]
    """All of the guest's, which `rows` indexes."""
    rows: Rows
    started: float

    @property
    def bytes_crossed(self) -> int:
        return sum(channel.bytes_sent + channel.bytes_received for channel in self.channels)

    def require_rows(self, guest: Party) -> None:
        if not len(self.rows):
            hosts = " and ".join(channel.peer for channel in self.channels)
            public = f"{guest.name} shares no id with {hosts}. {NO_OVERLAP_CAUSES}"
            private = f"{public} {guest.name}'s id is {listing(guest._id_columns)}."
            raise InputError(private, for_peers=public)


def align(parties: Sequence[P], *, n_jobs: int | None = None, verbose: bool = False) -> list[P]:
    """Find the rows that all parties share, by private set intersection.

    Returns the parties in the order given. Each local one's `table` has the shared rows alone,
    in one agreed random order, with every cell as it was. `fit` and `predict` align for themselves.
    """
    local = [party for party in checked_parties(parties) if isinstance(party, Party)]
    guest = next((party for party in local if party.label is not None), local[0])
    hosts = [as_host(party) for party in parties if party is not guest]
    with running(guest.name, n_jobs, verbose=verbose) as job:
        aligned = open_job(job, guest, hosts, "align", "align")
        aligned.require_rows(guest)
    rows = {h.name: h.rows for h in hosts if isinstance(h, LocalHosting) and h.rows is not None}
    rows[guest.name] = aligned.rows
    return [cast(P, p._subset(rows[p.name])) if isinstance(p, Party) else p for p in parties]


def checked_parties(parties: Sequence[AnyParty]) -> list[AnyParty]:
    if not isinstance(parties, list | tuple) or not all(isinstance(p, AnyParty) for p in parties):
        raise InputError("Pass a list of vfl.Party objects, such as [bank, bureau].")
    if not 2 <= len(parties) <= MAX_HOSTS + 1:
        raise InputError(f"A job needs 2 to {MAX_HOSTS + 1} parties, not {len(parties)}.")
    if not any(isinstance(party, Party) for party in parties):
        raise InputError("The guest must be a local vfl.Party, but every party is remote.")
    names = [party.name for party in parties]
    if len(set(names)) < len(names):
        raise InputError(f"Each party needs its own name, but they are {listing(names)}.")
    return list(parties)


def as_host(party: AnyParty) -> Host:
    return LocalHosting(party) if isinstance(party, Party) else party


def local_parts(hosts: Sequence[Host]) -> dict[str, BaseHostPart]:
    return {host.name: host.part for host in hosts if isinstance(host, LocalHosting) and host.part}


def host_entries(hosts: Sequence[Host], intercept_shares: Sequence[Matrix] = ()) -> list[HostEntry]:
    shares: Sequence[Matrix | None] = intercept_shares or [None] * len(hosts)
    pairs = zip(hosts, shares, strict=True)
    return [HostEntry(host.name, isinstance(host, RemoteParty), share) for host, share in pairs]


def open_job(
    job: Job,
    guest: Party,
    hosts: Sequence[Host],
    action: Action,
    algorithm: Algorithm,
    model: str = "",
    keys: list[bytes] | None = None,
    *,
    stability: bool = False,
) -> Aligned:
    """`keys` stands in for the guest's ids, if its table has several rows for each."""
    stop_if_rehearsing(algorithm)
    job.drive_as(guest)
    started = time.perf_counter()
    keys = guest._keys() if keys is None else keys
    keepers = [keeper_for(_party_of(host), len(keys)) for host in hosts]
    # Naming known ids costs a host one hash for each of its own, and a prepared table none.
    known = not all(keepers) and _are_known(guest, hosts, keys)
    routes = [{"known": True} if known else _route(keeper) for keeper in keepers]
    routes = [route | {"stability": stability} for route in routes]
    channels, sizes = request_job(job, guest, hosts, action, algorithm, model, len(keys), routes)
    if known:
        return Aligned(channels, sizes, keys, guest_recall(channels, keys), started)
    tick = job.progress.stage("Matching ids")
    if not any(keepers):
        cost, most = forecast.alignment(len(keys), sizes), max(len(keys), *sizes)
        forecast.announce("Matching ids", cost, most, 0, job.workers, job.progress)
    rows = guest_intersect(channels, sizes, keys, job.workers, tick, keepers)
    return Aligned(channels, sizes, keys, rows, started)


def request_job(
    job: Job,
    guest: Party,
    hosts: Sequence[Host],
    action: Action,
    algorithm: Algorithm,
    model: str,
    ids: int,
    routes: Sequence[Mapping[str, Any]] = (),
) -> tuple[list[Channel], list[int]]:
    """Return each host's channel and number of ids. A route is how a request matches the ids."""
    from vfl._vertical.job.host_job import local_host_job  # Every model imports this module.

    channels, requests = [], []
    for position, host in enumerate(hosts):
        columns, screening = "", ""
        if isinstance(host, RemoteParty):
            channel, table = job.dial(host), host._table_name
            if action in ("train", "validate"):
                columns, screening = "".join(f"{x} " for x in host._columns), host._screening
        else:
            workers = job.workers_of(host.party)
            role = functools.partial(local_host_job, hosting=host, workers=workers)
            channel, table = job.start_local(host.name, role), ""
        channels.append(channel)
        shape = len(guest._id_columns), ids, len(hosts), position, columns, screening
        route = routes[position] if routes else {}
        requests.append(Request(action, algorithm, table, model, *shape, **route))
    return channels, guest_open(channels, requests)


def knowing(parties: Sequence[P], aligned: Aligned) -> list[P]:
    """Copies of a job's parties, whose later jobs on its shared ids need no intersection."""
    known = KnownIds(
        frozenset(aligned.keys[row] for row in aligned.rows), frozenset(map(_who, parties))
    )
    copies = [
        dataclasses.replace(p, _known=known) if isinstance(p, RemoteParty) else copy.copy(p)
        for p in parties
    ]
    for party in copies:
        if isinstance(party, Party):
            party._known = known
    return cast(list[P], copies)


def _route(keeper: Keeper[GuestHalf] | None) -> dict[str, Any]:
    name = keeper.half.name if keeper and keeper.half else ""
    return {"prepared": keeper is not None, "preparation": name}


def _party_of(host: Host) -> AnyParty:
    return host.party if isinstance(host, LocalHosting) else host


def _are_known(guest: Party, hosts: Sequence[Host], keys: list[bytes]) -> bool:
    """Naming any other id, or naming these to any other host, would give it away."""
    known, others = guest._known, map(_party_of, hosts)
    if not known or not known.keys.issuperset(keys):
        return False
    return all(party._known is known and _who(party) in known.told for party in others)


def _who(party: AnyParty) -> tuple[str, ...]:
    """A remote party's name can be given to another certificate at any time."""
    if isinstance(party, Party):
        return (party.name,)
    return party.name, party._table_name, party._credentials()[1].certificate
