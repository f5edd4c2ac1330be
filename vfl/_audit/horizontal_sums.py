"""A horizontal job's rounds as its coordinator can read them, once it has removed all it can."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vfl._audit.runs import Run
from vfl._horizontal.codec import unpack
from vfl._horizontal.jobs import COORDINATOR
from vfl._horizontal.membership import Join
from vfl._horizontal.protocol import Piece, Task
from vfl._horizontal.tabular.learner import TableLearner
from vfl_crypto.channel import decode
from vfl_crypto.shares import Integers
from vfl_crypto.sums import masked, shamir
from vfl_crypto.sums.rounds import Round, Vector, unpack_records


@dataclass(repr=False)
class Summed:
    task: Task
    packed_query: bytes = b""
    terms: dict[str, Integers] = field(default_factory=dict)
    """Each party's vector. Under secure aggregation its pairwise masks remain."""
    revealed: dict[str, bytes] = field(default_factory=dict)
    self_shares: list[dict[int, bytes]] = field(default_factory=list)
    """Of each party's self mask, by holder."""

    @property
    def query(self) -> Any:
        return unpack(self.packed_query, TableLearner.queries)

    @property
    def total(self) -> Integers:
        return np.asarray(np.sum(list(self.terms.values()), axis=0))


def sums_of(run: Run) -> list[Summed]:
    """For plain or secure sums in which nobody drops out within a round."""
    members: list[str] = []
    sums: list[Summed] = []
    for read in run.view(COORDINATOR).reads:
        peer, tag = read.crossing.peer, read.tag
        if tag == Join.tag():
            members.append(peer)
        elif tag == Task.tag() and read.fields["number"] > len(sums):
            sums.append(Summed(decode(read.crossing.data, Task)))
        elif tag == Piece.tag():
            sums[-1].packed_query = sums[-1].packed_query or read.fields["data"]
        elif tag == Vector.tag():
            sums[-1].terms[peer] = np.frombuffer(read.fields["values"], "<i8").copy()
        elif tag == masked.Revealed.tag():
            sums[-1].revealed[peer] = read.fields["records"]
    for summed, call in zip(sums, run.calls[masked.Coordinator, "collect"], strict=False):
        _remove_self_masks(summed, call.arguments[1], members)
    return sums


def _remove_self_masks(summed: Summed, round: Round, members: list[str]) -> None:
    shares = {
        members.index(holder): unpack_records(records, shamir.SHARE_BYTES, round.clients)
        for holder, records in summed.revealed.items()
    }
    for party, term in summed.terms.items():
        client = members.index(party)
        summed.self_shares.append({at: held[client] for at, held in shares.items()})
        secret = shamir.combine(summed.self_shares[-1], round.threshold)
        masked._apply_masks(term, [(masked._derive(secret, round, b"self", client), -1)])
