"""Tells what each message of a party's view is, from its bytes and the declarations alone."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, get_args

import msgspec

from vfl._base.leakage import PROGRESS, Content, Leakage, Role, declared
from vfl._horizontal import leakage as horizontal
from vfl._horizontal.membership import Join
from vfl._horizontal.topologies.leakage import GOSSIP
from vfl._horizontal.topologies.mixing import Weight
from vfl._net.handshake import Hello
from vfl._vertical import declared as vertical
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.leakage import CALLS
from vfl._vertical.validation.leakage import REFITS
from vfl_crypto.channel import Crossing, Message, decode
from vfl_crypto.errors import ProtocolError

PROTOCOLS = [
    *vertical.PROTOCOLS,
    horizontal.ROUNDS,
    GOSSIP,
    *itertools.chain(*horizontal.AGGREGATIONS.values()),
]
KINDS = {k.tag(): k for role in get_args(Role) for k in declared(PROTOCOLS, role)}
_OPENING_MESSAGES = 3
"""Two greetings, and then the request."""


@dataclass(frozen=True, repr=False)
class Read:
    crossing: Crossing
    tag: str
    fields: dict[str, Any]
    content: Content | None
    """None if the job does not declare this message in this direction."""


def read_view(view: Iterable[Crossing]) -> Iterator[Read]:
    crossings = iter(view)
    opening = list(itertools.islice(crossings, _OPENING_MESSAGES))
    first = next((crossing for crossing in opening if _leakages(crossing)), None)
    is_host = first is None or first.received
    outer = _leakages(first) if first else [Leakage(both_ways={Hello: PROGRESS})]
    carries = any(leakage is REFITS or leakage is CALLS for leakage in outer)
    # By peer, as only some of a guest's hosts may be prepared. A carried job follows its carrier.
    jobs: dict[str, list[Leakage]] = {}
    for crossing in itertools.chain(opening, crossings):
        tag, fields = _fields(crossing.data)
        if tag == Request.tag() and (carries or not is_host):
            jobs[crossing.peer] = [*outer * carries, *_leakages(crossing)]
        receiver: Role = "host" if crossing.received == is_host else "guest"
        content = None
        if tag in KINDS and _decoded(crossing.data, KINDS[tag]) is not None:
            content = declared(jobs.get(crossing.peer) or outer, receiver).get(KINDS[tag])
        yield Read(crossing, tag, fields, content)


def _leakages(crossing: Crossing) -> list[Leakage]:
    """Of the job that this message opens, if it opens one."""
    request = _decoded(crossing.data, Request, Join, Weight)
    if isinstance(request, Request):
        return vertical.protocols_of(request)
    if isinstance(request, Join):
        return horizontal.leakage(request)
    return [GOSSIP] if request else []


def _decoded(data: bytes, *kinds: type[Message]) -> Message | None:
    try:
        return decode(data, *kinds)
    except ProtocolError:
        return None


def _fields(data: bytes) -> tuple[str, dict[str, Any]]:
    try:
        fields = msgspec.msgpack.decode(data, type=dict[str, Any])
        return msgspec.convert(fields.pop("type", None), str), fields
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return "(unreadable)", {}
