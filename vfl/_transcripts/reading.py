"""Tells what each message of a party's view is, from its bytes and the declarations alone."""

import collections
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import msgspec
import pandas as pd

from vfl._base.disclosures import Exchange, learned
from vfl._base.leakage import PROGRESS, Content, Leakage, Role, declared
from vfl._horizontal import leakage as horizontal
from vfl._horizontal.membership import Join
from vfl._horizontal.topologies.leakage import GOSSIP
from vfl._horizontal.topologies.mixing import Weight
from vfl._net.handshake import Hello
from vfl._transcripts.files import opened
from vfl._vertical.families import families, service_for
from vfl._vertical.job.handshake import Action, Request
from vfl._vertical.job.leakage import CALLS, HANDSHAKE
from vfl._vertical.validation.leakage import REFITS
from vfl_crypto.channel import Crossing, Message, decode
from vfl_crypto.errors import ProtocolError

UNDECLARED = "UNDECLARED"
_COLUMNS = ["direction", "peer", "message", "form", "opens"]


def every_leakage() -> Iterator[Leakage]:
    yield from itertools.chain([horizontal.ROUNDS, GOSSIP], *horizontal.AGGREGATIONS.values())
    for algorithm, action, hosts in itertools.product(families(), get_args(Action), (1, 2)):
        request = Request(action, algorithm, "", "", 1, 1, hosts, 0)
        for route in ({}, {"known": True}, {"prepared": True}, {"stability": True}):
            yield from _vertical(msgspec.structs.replace(request, **route))


def _vertical(request: Request) -> list[Leakage]:
    try:
        return service_for(request).declaration(request)
    except ProtocolError:  # A host refuses an algorithm that it does not know.
        return [HANDSHAKE]


KINDS = {k.tag(): k for role in get_args(Role) for k in declared(every_leakage(), role)}
_OPENING_MESSAGES = 3
"""Two greetings, and then the request."""


@dataclass(frozen=True, repr=False)
class Read:
    crossing: Crossing
    tag: str
    fields: dict[str, Any]
    content: Content | None
    """None if the job does not declare this message in this direction."""
    receiver: Role
    leakages: list[Leakage]

    def opens(self) -> str:
        """All that its job declares about such a message, with no figure filled in."""
        now = [leakage for leakage in self.leakages if not leakage.is_later]
        kinds = [KINDS[self.tag]] if self.content else []
        return " ".join(learned(self.receiver, Exchange(now, {}, kinds, is_complete=True)))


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
        content, leakages = None, jobs.get(crossing.peer) or outer
        if tag in KINDS and _decoded(crossing.data, KINDS[tag]) is not None:
            content = declared(leakages, receiver).get(KINDS[tag])
        yield Read(crossing, tag, fields, content, receiver, leakages)


def summarise_transcript(path: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each kind of message that a party sent to or received from each peer.

    The columns are `direction`, `peer`, `message`, `form` (how it is protected), `opens` (what its
    receiver learns), `count` and `bytes`. The form is "UNDECLARED" if the job may not send it.
    """
    counts: collections.Counter[tuple[str, ...]] = collections.Counter()
    sizes = counts.copy()
    with opened(Path(path)) as (_, crossings):
        for read in read_view(crossings):
            crossing, content = read.crossing, read.content
            kind = (
                *("received" if crossing.received else "sent", crossing.peer, read.tag),
                content.form.value if content and content.form else UNDECLARED,
                read.opens(),
            )
            counts[kind] += 1
            sizes[kind] += len(crossing.data)
    rows = [(*kind, count, sizes[kind]) for kind, count in counts.items()]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "count", "bytes"])


def _leakages(crossing: Crossing) -> list[Leakage]:
    """Of the job that this message opens, if it opens one."""
    request = _decoded(crossing.data, Request, Join, Weight)
    if isinstance(request, Request):
        return _vertical(request)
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
