"""The guest's side of preparing a host's table, and of finding one that is prepared."""

from vfl._base.arguments import whole
from vfl._base.disclosures import Disclosures, disclose
from vfl._base.errors import InputError
from vfl._base.storage import check_writable, explained
from vfl._data.party import Party
from vfl._net.cluster.address import cluster_at
from vfl._session.remote import AnyParty, RemoteParty
from vfl._session.session import open_session
from vfl._vertical.job.handshake import Request, guest_open
from vfl._vertical.job.leakage import HANDSHAKE, REUSED_KEY, leakage
from vfl._vertical.job.prepared_files import MAX_DAYS, GuestFile, RenewedGuestFile
from vfl_psi.intersection import is_worth_looking_up
from vfl_psi.prepared import GuestHalf, MemoryStore, Store, guest_prepare


def prepare(
    host: RemoteParty,
    *,
    unsafe_linkable_days: int,
    cluster: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Disclosures:
    """Blind a host's ids once, so that later jobs cost in proportion to the guest's ids alone.

    From then on, this home folder's jobs on that table share one key. The host can tell when an
    id comes again, even one that it lacks, but not what such an id is. Each call draws a new key.

    Parameters
    ----------
    host
        From `vfl.connect`.
    unsafe_linkable_days
        How long one key serves. The next job then prepares the table again, as it does when the
        host's ids have changed. 0 deletes the key, and jobs have fresh keys again.
    cluster, n_jobs, verbose
        As for the guest's `Party` and the estimators.

    Returns
    -------
    Disclosures
        What each party learns.
    """
    if not isinstance(host, RemoteParty):
        raise InputError("prepare takes one host's table, from vfl.connect(PEER, table=NAME).")
    days = whole("unsafe_linkable_days", unsafe_linkable_days, 0, MAX_DAYS)
    path = GuestFile.place(host._home, host.name, host._table_name)
    if not days:
        with explained("remove", path):
            path.unlink(missing_ok=True)
        return Disclosures()
    check_writable(path)
    guest = host._home.identity().name
    with open_session(guest, n_jobs, verbose=verbose) as session:
        workers, channel = session.pools.at(cluster_at(cluster)), session.dial(host)
        request = Request("prepare", "align", host._table_name, "", 0, 0, 1, 0, prepared=True)
        [accepted] = guest_open([channel], [request], [leakage(request)])
        host._check_size(size := accepted.ids)
        tick = session.progress.stage("Preparing the table")
        guest_prepare(channel, size, GuestFile(path, days), workers, tick)
    figures = {"guest_ids": 0, "host_ids": size, "days": days}
    return disclose(guest, [channel], [[HANDSHAKE, *REUSED_KEY]], figures)


def store_for(host: AnyParty, ids: int) -> Store[GuestHalf] | None:
    """Where the guest keeps its half, if a job with that many ids is to use a prepared table."""
    if isinstance(host, Party):
        return host._once("guest half", MemoryStore[GuestHalf]) if host._is_fixed else None
    file = _file_for(host)
    is_cheaper = file and (is_worth_looking_up(ids, file.ids) or host._demands_diffie_hellman())
    return file if is_cheaper else None


def days_prepared(host: AnyParty) -> int | None:
    """How long one key serves, if that host's table is prepared."""
    file = _file_for(host) if isinstance(host, RemoteParty) else None
    return file.days if file else None


def _file_for(host: RemoteParty) -> GuestFile | None:
    return RenewedGuestFile.find(GuestFile.place(host._home, host.name, host._table_name))
