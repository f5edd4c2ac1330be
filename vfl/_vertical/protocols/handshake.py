"""Open a job: compare versions, then ask for one action on one table.

Guest learns: each host's release and its number of ids.
Host learns:  the guest's release and number of ids, the action, and how many hosts take part.
"""

from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import msgspec

from vfl._errors import SharedError
from vfl._party import MAX_ROWS
from vfl._version import __version__
from vfl_crypto.channel import Channel, Message, require

PROTOCOL = 2
"""Rises whenever any message or its meaning changes."""
MAX_HOSTS = 16

Algorithm = Literal["align", "lr", "linear", "poisson", "fm", "svd"]
RunId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{32})?\Z")]
_Word = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_.+-]{0,64}\Z")]
_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)]
T = TypeVar("T")


class Hello(Message, tag="job/hello/1"):
    """Both ways. This message never changes, so that any two releases can compare versions."""

    protocol: int
    release: _Word


class Request(Message, tag="job/request/1"):
    """Guest to host."""

    action: Literal["align", "train", "score"]
    algorithm: Algorithm
    table: _Word
    model: RunId
    id_columns: _Size
    ids: _Size
    hosts: Annotated[int, msgspec.Meta(ge=1, le=MAX_HOSTS)]
    position: Annotated[int, msgspec.Meta(ge=0, lt=MAX_HOSTS)]
    """Among the hosts. The first is the lead, which computes with the guest."""


class Accepted(Message, tag="job/accepted/1"):
    """Host to guest."""

    ids: _Size


def guest_open(hosts: list[Channel], requests: list[Request]) -> list[int]:
    """Return each host's number of ids."""
    for host, request in zip(hosts, requests, strict=True):
        _greet(host)
        host.send(request)
    return [host.receive(Accepted).ids for host in hosts]


def host_open(guest: Channel, admit: Callable[[Request], tuple[int, T]]) -> tuple[Request, T]:
    """`admit` returns the host's number of ids and whatever else the job needs, or raises."""
    _greet(guest)
    request = guest.receive(Request)
    require(request.position < request.hosts, "a position beyond the number of hosts")
    require((request.action == "align") == (request.algorithm == "align"), "an unclear request")
    ids, admitted = admit(request)
    guest.send(Accepted(ids))
    return request, admitted


def _greet(peer: Channel) -> None:
    peer.send(Hello(PROTOCOL, __version__))
    hello = peer.receive(Hello)
    if hello.protocol != PROTOCOL:
        raise SharedError(
            f"{peer.peer} runs vfl {hello.release} with protocol {hello.protocol}, and its peer "
            f"runs vfl {__version__} with protocol {PROTOCOL}. Upgrade the older one."
        )
