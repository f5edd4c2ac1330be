"""Nothing crosses but what is declared, and what is declared as clear has no room for rows."""

import hashlib
from collections import Counter

from vfl._audit import samples, tables
from vfl._audit.claims import claim, counted, expect
from vfl._audit.network import OVER_THE_NETWORK
from vfl._audit.runs import Evidence
from vfl._audit.secrets import cell_traces, found_in
from vfl._declarations import Form

_BYTES_A_ROW = 4


@claim(
    "Each message's type, fields and direction, read from its bytes, are among the job's",
    [*samples.JOBS, OVER_THE_NETWORK],
)
def only_declared_messages_cross(evidence: Evidence) -> str:
    reads = [(view.party, read) for view in evidence.run.views for read in view.reads]
    for party, read in reads:
        expect(read.content, f"{read.tag} crossed between {party} and {read.crossing.peer}")
    return counted(sum(read.crossing.received for _, read in reads), "messages")


@claim(
    f"A party's clear messages of one type, all together, are under {_BYTES_A_ROW} bytes a row",
    samples.JOBS,
)
def no_value_of_a_row_crosses_in_the_clear(evidence: Evidence) -> str:
    sizes: Counter[tuple[str, str, str]] = Counter()
    for view in evidence.run.views:
        for read in view.received():
            if read.content is None or read.content.form is Form.CLEAR:
                sizes[read.tag, read.crossing.peer, view.party] += len(read.crossing.data)
    for (tag, sender, _), size in sizes.items():
        expect(size < _BYTES_A_ROW * evidence.sample.rows, f"{sender} sent {size:,} bytes of {tag}")
    return counted(len(sizes), "kinds of clear message")


@claim(
    "The bytes are searched for ids, hashed ids, cells and, in a vertical job, column names",
    samples.JOBS,
)
def no_id_or_cell_crosses(evidence: Evidence) -> str:
    spellings = [s.encode() for id in tables.ids(10) for s in (id, f"{len(id)}:{id}")]
    traces = cell_traces() | {hashlib.sha256(id).digest()[:8]: "a hashed id" for id in spellings}
    if evidence.sample in samples.VERTICAL:
        traces[tables.NAME_MARK.encode()] = "a column's name"
    size = 0
    for read in evidence.run.made():
        size += len(read.crossing.data)
        found = found_in(read.crossing.data, traces)
        expect(not found, f"{read.tag} holds {found}")
    return counted(size, "bytes")
