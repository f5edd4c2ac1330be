"""Tells what each message of a party's view is, from its bytes and the declarations alone."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from vfl._base.leakage import Content, Leakage, both_ways, clear
from vfl._horizontal import leakage as horizontal
from vfl._horizontal.membership import Join
from vfl._horizontal.topologies.mixing import Weight
from vfl._net.handshake import Hello
from vfl._vertical import declared as vertical
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.leakage import CALLS
from vfl._vertical.validation.leakage import REFITS
from vfl_crypto.channel import Crossing, Message, decode
from vfl_crypto.errors import ProtocolError

PROTOCOLS = [*vertical.PROTOCOLS, *horizontal.PROTOCOLS]
KINDS = {kind.tag(): kind for p in PROTOCOLS for kind in (*p.to_host, *p.to_guest)}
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
    declared, is_host = _declared(opening)
    carriers = [p for p in (REFITS, CALLS) if {*p.to_host} <= {*declared.to_host}]
    for crossing in itertools.chain(opening, crossings):
        tag, fields = _fields(crossing.data)
        if tag == Request.tag() and not is_host:  # Only some of its hosts may be prepared.
            declared = _declared([crossing])[0] + declared
        elif tag == Request.tag() and carriers:
            declared = _declared([crossing])[0] + carriers[0]
        allowed = declared.to_host if crossing.received == is_host else declared.to_guest
        valid = tag in KINDS and _decoded(crossing.data, KINDS[tag]) is not None
        yield Read(crossing, tag, fields, allowed.get(KINDS[tag]) if valid else None)


def _declared(opening: list[Crossing]) -> tuple[Leakage, bool]:
    """The request names the job, and its receiver is the host."""
    for crossing in opening:
        request = _decoded(crossing.data, Request, Join, Weight)
        if isinstance(request, Request):
            protocols = vertical.protocols_of(request)
        elif isinstance(request, Join):
            protocols = horizontal.protocols_of(request)
        elif isinstance(request, Weight):
            protocols = [horizontal.GOSSIP]
        else:
            continue
        return functools.reduce(operator.add, protocols), crossing.received
    return both_ways({Hello: clear()}), True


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
