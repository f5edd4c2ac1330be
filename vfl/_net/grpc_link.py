"""Carries frames over one gRPC stream, always under mutual TLS."""

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from vfl._base.errors import DataWarning, InputError
from vfl._net.certificates import check_trusted, check_usable
from vfl._net.forks import GRPC
from vfl._net.frames import FRAME_BYTES, FrameLink, PeerError
from vfl._net.home import Home, Identity, Peer
from vfl_crypto.alarm import POLL_SECONDS, Alarm

# gRPC reads these once, on import. Workers start by exec, so its fork handlers only add noise.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc

_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
"""gRPC takes the first that is set."""
_SERVICE, _METHOD = "vfl.Host", "Job"
_PING_SECONDS, _PATIENCE_SECONDS = 10, 30
_FAREWELL_SECONDS = 3
"""How long the reason for a failure gets to reach the peer."""

# gRPC's own threads send and answer pings, so a party that computes for hours is never timed
# out, and one that is frozen is dropped within the two intervals.
_OPTIONS = [
    ("grpc.keepalive_time_ms", 1000 * _PING_SECONDS),
    ("grpc.keepalive_timeout_ms", 1000 * _PATIENCE_SECONDS),
    ("grpc.http2.ping_timeout_ms", 1000 * _PATIENCE_SECONDS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000 * _PING_SECONDS // 2),
    ("grpc.max_receive_message_length", FRAME_BYTES),
    ("grpc.enable_retries", 0),
]


def _lost(peer: str) -> PeerError:
    return PeerError(
        peer, f"The connection to {peer} was lost: it was stopped or frozen, or the network failed."
    )


@contextlib.contextmanager
def dial(identity: Identity, peer: Peer, alarm: Alarm) -> Iterator[FrameLink]:
    """Open a job's stream to a host. Failures arrive through the alarm."""
    GRPC.require_own()
    check_usable(identity.certificate, as_server=False)
    check_trusted(peer.certificate, peer.name)
    link, ended = FrameLink(peer.name, alarm), threading.Event()
    # A traceback keeps this frame, which therefore holds none of gRPC's objects itself.
    with contextlib.ExitStack() as stack:
        _connect(identity, peer, link, ended, stack)
        try:
            yield link
            if alarm.cause is None:
                link.finish()
        finally:
            if GRPC.is_inherited:  # A forked child is ending, and the connection is its parent's.
                stack.pop_all()
            else:
                ended.wait(_FAREWELL_SECONDS)


def _connect(
    identity: Identity,
    peer: Peer,
    link: FrameLink,
    ended: threading.Event,
    stack: contextlib.ExitStack,
) -> None:
    credentials = grpc.ssl_channel_credentials(
        peer.certificate.encode(), identity.key.encode(), identity.certificate.encode()
    )
    options = [
        *_OPTIONS,
        # The certificate must name the peer, whatever address reaches it.
        ("grpc.ssl_target_name_override", peer.name),
        # A shared connection would remember an earlier job's failure to connect.
        ("grpc.use_local_subchannel_pool", 1),
    ]
    channel = grpc.secure_channel(f"dns:///{peer.address}", credentials, options)
    outgoing, answered = link.outgoing(), threading.Event()
    call = stack.enter_context(channel).stream_stream(f"/{_SERVICE}/{_METHOD}")(outgoing)
    stack.enter_context(GRPC.used_by(channel, call, outgoing))

    def frames() -> Iterator[bytes]:
        with contextlib.suppress(grpc.RpcError):  # `on_end` reports it.
            for frame in call:
                answered.set()
                yield frame

    def read() -> None:
        if not link.take_incoming(frames()) and call.code() == grpc.StatusCode.OK:
            link.fail(_lost(peer.name))

    def on_end(call: Any) -> None:
        if call.code() != grpc.StatusCode.OK:
            link.fail(_lost(peer.name) if answered.is_set() else _unreachable(peer, call))
        ended.set()

    threading.Thread(target=read, daemon=True).start()
    call.add_done_callback(on_end)


def _unreachable(peer: Peer, call: Any) -> PeerError:
    if call.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        cause = "It is running as many jobs as it allows. Try again later."
    else:
        cause = _cause_of(call.details() or "", str(peer.address))
    return PeerError(peer.name, f"Cannot start a job with {peer.name} at {peer.address}. {cause}")


def _cause_of(details: str, address: str) -> str:
    """Why a connection could not be opened, from what gRPC says of it."""
    if "is not yet valid" in details:
        return "Its certificate is not valid yet by this machine's clock. Compare the two clocks."
    if "has expired" in details:
        return "Its certificate has expired. Its operator must renew it, and restart the server."
    if "CERTIFICATE_VERIFY_FAILED" in details or "Verification" in details:
        return "Its certificate is not the one that you trust under that name."
    said = f"gRPC says: {details[:300]!r}"
    variable = _proxy_used(details, address)
    # A host that turns a certificate away hangs up, which a working proxy passes on.
    if variable and not re.search("closed|reset|Broken pipe|handshake failed", details):
        return (
            f"The proxy that {variable} names cannot be reached, or does not let the connection "
            f"through. Correct {variable}, or list the host in no_grpc_proxy. {said}"
        )
    if "refused" in details:
        return "Nothing listens there. Is `vfl serve` running?"
    return (
        "It may not trust your certificate (it needs `vfl trust` on yours), or the address may be "
        f"wrong or blocked{f', or the proxy of {variable} may fail' if variable else ''}. {said}"
    )


def _proxy_used(details: str, address: str) -> str | None:
    """The variable's name, and never its value, which may hold a password.

    gRPC names the place that it dialled, which spares repeating its rules for `no_proxy`.
    """
    variable = next((name for name in _PROXY_VARIABLES if name in os.environ), None)
    try:
        proxy = urlsplit(os.environ[variable] if variable else "")
        port = proxy.port or 443
    except ValueError:
        return None
    dialled = re.search(rf":{port}\b|HTTP proxy", details)
    return variable if proxy.scheme == "http" and dialled and address not in details else None


class Listener:
    """Calls `serve(name, certificate, link, alarm)` in a thread for each job of a trusted peer."""

    def __init__(
        self,
        home: Home,
        address: str,
        max_jobs: int,
        serve: Callable[[str, bytes, FrameLink, Alarm], None],
    ) -> None:
        self._home, self._serve = home, serve
        self._identity = home.identity()
        GRPC.require_own()
        check_usable(self._identity.certificate, as_server=True)
        for peer in home.peers():
            try:
                check_trusted(peer.certificate, peer.name)
            except InputError as error:  # It locks out that peer alone, who is not told why.
                warnings.warn(str(error), DataWarning, stacklevel=1)
        GRPC.keep_running()
        self._server = grpc.server(
            ThreadPoolExecutor(max_jobs),
            handlers=[
                grpc.method_handlers_generic_handler(
                    _SERVICE, {_METHOD: grpc.stream_stream_rpc_method_handler(self._job)}
                )
            ],
            # With a reusable port, a second server would silently take half of the jobs.
            options=[*_OPTIONS, ("grpc.so_reuseport", 0)],
            maximum_concurrent_rpcs=max_jobs,
        )
        credentials = grpc.dynamic_ssl_server_credentials(
            self._certificates(), self._certificates, require_client_authentication=True
        )
        try:
            self.port = int(self._server.add_secure_port(address, credentials))
        except RuntimeError:
            raise InputError(
                f"Cannot listen on {address}: the port is in use or reserved, or the address is "
                "not this machine's."
            ) from None
        self._server.start()

    def stop(self) -> None:
        self._server.stop(_FAREWELL_SECONDS).wait()

    def _certificates(self) -> Any:
        """Read for each connection, so that `vfl trust` needs no restart."""
        own = self._identity
        # TLS needs at least one root. Our own certificate is not a peer's, so it admits nobody.
        roots = "".join(peer.certificate for peer in self._home.peers()) or own.certificate
        return grpc.ssl_server_certificate_configuration(
            [(own.key.encode(), own.certificate.encode())], roots.encode()
        )

    def _job(self, frames: Iterator[bytes], context: Any) -> Iterator[bytes]:
        # TLS has shown that some trusted root vouches for the caller. This settles who it is.
        presented = context.auth_context()["x509_pem_cert"][0]
        peer = self._home.identify(presented)
        if peer is None:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "the certificate is not trusted")
            return
        # A server can run into its certificate's last weeks. Past them, TLS refuses the guest.
        with contextlib.suppress(InputError):
            check_usable(self._identity.certificate, as_server=True)
        name, alarm = peer.name, Alarm()
        link = FrameLink(name, alarm)

        def read() -> None:
            with contextlib.suppress(grpc.RpcError):
                if link.take_incoming(frames):
                    return
            link.fail(_lost(name))

        def on_end() -> None:
            # A reason that the peer sent just before it hung up should win.
            threading.Timer(5 * POLL_SECONDS, link.fail, [_lost(name)]).start()

        def run() -> None:
            self._serve(name, presented, link, alarm)
            # A peer that has stopped reading must not keep this job's place.
            if not ended.wait(_FAREWELL_SECONDS) and alarm.cause is not None:
                context.cancel()

        ended = threading.Event()
        context.add_callback(ended.set)
        context.add_callback(on_end)
        for target in (read, run):
            threading.Thread(target=target, daemon=True).start()
        yield from link.outgoing()
