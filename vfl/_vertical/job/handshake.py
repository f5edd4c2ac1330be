"""Open a job: compare versions, then ask for one action on one table.

Guest learns: each host's release and its number of ids.
Host learns:  the guest's release and number of ids, the action, how many hosts take part,
              which of its columns the guest has selected and in which screening, and which
              preparation of its table the guest holds, if any.
"""

from collections.abc import Callable
from typing import Annotated, Literal, TypeVar

import msgspec

from vfl._data.party import MAX_ROWS
from vfl._net.handshake import RunId, Word, greet
from vfl_crypto.channel import Channel, Message, require

MAX_HOSTS = 16

Algorithm = Literal["align", "lr", "linear", "poisson", "fm", "svd", "boost", "screen", "scorecard"]
Extra = Literal["correlations", "l1", "prepared", "refits", "selection", "summary"]
"""What a job may open besides its algorithm's own. A policy lists these with the algorithms."""
Action = Literal["align", "train", "score", "validate", "summary", "prepare", "connect"]
_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_ROWS)]
T = TypeVar("T")


class Request(Message, tag="job/request/1"):
    """Guest to host."""

    action: Action
    algorithm: Algorithm
    table: Word
    model: RunId
    id_columns: _Size
    ids: _Size
    hosts: Annotated[int, msgspec.Meta(ge=1, le=MAX_HOSTS)]
    position: Annotated[int, msgspec.Meta(ge=0, lt=MAX_HOSTS)]
    """Among the hosts. The first is the lead, which computes with the guest."""
    columns: Annotated[str, msgspec.Meta(pattern=r"\A(x[0-9]{1,7} ){0,1000}\Z")] = ""
    """The aliases of those to train on, each followed by a space. Empty for all."""
    screening: RunId = ""
    """The run in which the columns had those aliases."""
    known: bool = False
    """Whether the guest has only ids that these parties have found to be shared, and names them."""
    prepared: bool = False
    """Whether the host is to look the ids up in a prepared table, and make one if it has none."""
    preparation: RunId = ""
    """The name of the one that the guest holds, if its days are not over."""
    stability: bool = False
    """Whether a job under `score` compares the rows with training's, and gives no scores."""


class Accepted(Message, tag="job/accepted/1"):
    """Host to guest."""

    ids: _Size


def guest_open(hosts: list[Channel], requests: list[Request]) -> list[int]:
    """Return each host's number of ids."""
    for host, request in zip(hosts, requests, strict=True):
        greet(host)
        host.send(request)
    return [host.receive(Accepted).ids for host in hosts]


def host_open(guest: Channel, request: Request, admit: Callable[[Request], tuple[int, T]]) -> T:
    """`admit` returns the host's number of ids and whatever else the job needs, or raises."""
    require(request.position < request.hosts, "a position beyond the number of hosts")
    has_no_model = request.action in ("align", "prepare")
    require(
        has_no_model == (request.algorithm == "align")
        and bool(request.columns) == bool(request.screening)
        and not (request.known and request.prepared)
        and (request.action != "prepare" or request.prepared),
        "an unclear request",
    )
    ids, admitted = admit(request)
    guest.send(Accepted(ids))
    return admitted
