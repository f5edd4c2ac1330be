"""Tells why a connection could not be opened, from what gRPC says of it."""

import os
import re
from urllib.parse import urlsplit

_PROXY_VARIABLES = ("grpc_proxy", "https_proxy", "http_proxy")
"""gRPC takes the first that is set."""


def cause_of(details: str, address: str) -> str:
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
