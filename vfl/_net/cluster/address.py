"""Where a party's cluster is, and whether secrets may travel there."""

import importlib.util
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from vfl._base.errors import Error, InputError

UNSAFE_SCHEME = "unsafe-tcp"


class ClusterError(Error):
    def __init__(self, message: str) -> None:
        super().__init__(message, for_peers="Its Dask cluster failed.")


@dataclass(frozen=True)
class Cluster:
    address: str
    """The scheduler's, as Dask writes it."""
    unsafe: bool

    def require_private(self, role: str, address: str) -> None:
        """Tasks carry keys and rows to the scheduler, and on to each worker."""
        if not (self.unsafe or _is_private(address)):
            raise ClusterError(
                f"The Dask {role} at {address} is neither on loopback nor behind TLS, so keys and "
                "rows would cross the network in the clear. Bind the cluster to 127.0.0.1, give it "
                f"TLS and use tls://, or accept the risk with {UNSAFE_SCHEME}://HOST:PORT."
            )


def cluster_at(address: object) -> Cluster | None:
    """Check a user's argument. Nothing is dialled."""
    if address is None:
        return None
    if not isinstance(address, str):
        raise InputError(
            f"cluster takes a scheduler's address, not a {type(address).__name__}. A Dask cluster "
            "has it as .scheduler_address, and a Client as .scheduler.address."
        )
    scheme, _, place = address.rpartition("://")
    if scheme not in ("", "tcp", "tls", UNSAFE_SCHEME) or not _is_host_and_port(place):
        raise InputError(
            "cluster must be a Dask scheduler's address, like tls://HOST:PORT or "
            f"tcp://127.0.0.1:8786, not {address!r}."
        )
    cluster = Cluster(f"{'tls' if scheme == 'tls' else 'tcp'}://{place}", scheme == UNSAFE_SCHEME)
    cluster.require_private("scheduler", cluster.address)
    if importlib.util.find_spec("distributed") is None:
        raise InputError("A cluster needs the dask extra: pip install 'vfl[dask]'")
    return cluster


def _is_host_and_port(place: str) -> bool:
    try:
        parts = urlsplit(f"//{place}")
        return bool(parts.hostname and parts.port) and parts.netloc == place and "@" not in place
    except ValueError:
        return False


def _is_private(address: str) -> bool:
    parts = urlsplit(address)
    if parts.scheme == "tls" or parts.hostname == "localhost":
        return True
    try:
        return ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:  # Any other name could resolve to anything.
        return False
