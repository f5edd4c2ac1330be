"""A prepared table's key links the ids of its own jobs, and nothing else."""

import numpy as np
from scipy import stats

from vfl._audit import samples
from vfl._audit.claims import FALSE_ALARM, claim, counted, expect
from vfl._audit.runs import Evidence, View
from vfl._audit.tables import GUEST, LEAD, OTHER
from vfl_crypto.blinding import POINT_BYTES, TAG_BYTES, BlindingKey, cut
from vfl_crypto.channel import Message
from vfl_psi import diffie_hellman as psi


@claim(
    "The same ids go to two hosts in two jobs, and again after a new preparation. A point recurs "
    "only at one host under one preparation, and the host's own ids cross once for each",
    [samples.PREPARED],
)
def a_prepared_key_links_only_its_own_jobs(evidence: Evidence) -> str:
    seen: set[bytes] = set()
    for host in (LEAD, OTHER):
        first, second, renewed = (view for view in evidence.run.views if view.party == host)
        expect(not _points(second, received=False), "a prepared table's ids crossed again")
        expect({*_points(first)} == {*_points(second)}, "the second job had no prepared table")
        for view in (first, renewed):
            points = _points(view) + _points(view, received=False)
            expect(seen.isdisjoint(points), "two hosts or two preparations have the same key")
            seen.update(points)
    return counted(len(seen), "points")


@claim(
    "With both keys, each list is traced back to ids. Its order follows no file, and no list of "
    "the same or an earlier job",
    [samples.PREPARED],
)
def a_prepared_table_shuffles_every_list(evidence: Evidence) -> str:
    id_of: dict[bytes, bytes] = {}
    for call in evidence.run.calls[BlindingKey, "blind"]:
        id_of |= zip(cut(call.result, POINT_BYTES), call.arguments[1], strict=True)
    for call in evidence.run.calls[BlindingKey, "tag"]:
        ids = [id_of[point] for point in cut(call.arguments[1], POINT_BYTES)]
        id_of |= zip(cut(call.result, TAG_BYTES), ids, strict=True)
    first, second, _ = (view for view in evidence.run.views if view.party == LEAD)
    own = _points(first, received=False)
    lists = {
        f"{LEAD}'s points": own,
        "the tags": cut(_joined(first, psi.Tags, "tags"), TAG_BYTES),
    }
    for job, view in (("first", first), ("second", second)):
        places = np.frombuffer(_joined(view, psi.Selection, "points"), "<u4")
        lists[f"the {job} job's shared ids"] = [own[place] for place in places]
        lists[f"{GUEST}'s points in the {job} job"] = _points(view)
    orders = {f"{party.name}'s file": party._keys() for party in samples.overlapping_parties()[:2]}
    pairs = 0
    for name, items in lists.items():
        ids = [id_of[item] for item in items]
        for other, order in orders.items():
            place = {id: at for at, id in enumerate(order)}
            ranks = [place[id] for id in ids if id in place]
            chance = stats.spearmanr(ranks, range(len(ranks))).pvalue
            expect(chance > FALSE_ALARM, f"the order of {name} follows {other}")
            pairs += 1
        orders[name] = ids
    return counted(pairs, "pairs of orders")


def _points(view: View, *, received: bool = True) -> list[bytes]:
    return cut(_joined(view, psi.BlindedIds, "points", received=received), POINT_BYTES)


def _joined(view: View, kind: type[Message], field: str, *, received: bool = True) -> bytes:
    reads = (r for r in view.reads if r.tag == kind.tag() and r.crossing.received == received)
    return b"".join(read.fields[field] for read in reads)
