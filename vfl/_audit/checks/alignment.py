"""No order in a private set intersection tells which row is which."""

import itertools
from collections import defaultdict
from unittest import mock

import numpy as np
from scipy import stats

from vfl._audit import samples
from vfl._audit.claims import FALSE_ALARM, claim, counted, expect
from vfl._audit.runs import Evidence, Run
from vfl._audit.tables import GUEST, LEAD, OTHER
from vfl_psi import diffie_hellman as psi
from vfl_psi.blinding import POINT_BYTES, TAG_BYTES, BlindingKey, cut

_SMALL_CHUNK = 64


@claim(
    "With both keys, each list is traced back to ids. Its order follows no file and no other "
    "list, also in a second run that is cut into many chunks",
    [samples.ALIGNMENT],
)
def psi_shuffles_every_list(evidence: Evidence) -> str:
    with mock.patch.object(psi, "CHUNK", _SMALL_CHUNK):
        again = _lists_of_ids(Run.of(evidence.sample.play))
    lists = _lists_of_ids(evidence.run) | {f"{name} in a second run": again[name] for name in again}
    files = {f"{party.name}'s file": party._keys() for party in samples.overlapping_parties()}
    pairs = [*itertools.product(lists, files), *itertools.combinations(lists, 2)]
    for name, other in pairs:
        place = {id: at for at, id in enumerate((lists | files)[other])}
        ranks = [place[id] for id in lists[name] if id in place]
        chance = stats.spearmanr(ranks, range(len(ranks))).pvalue
        expect(chance > FALSE_ALARM, f"the order of {name} follows {other}")
    return counted(len(pairs), "pairs of orders")


def _lists_of_ids(run: Run) -> dict[str, list[bytes]]:
    id_of: dict[bytes, bytes] = {}
    for call in run.calls[BlindingKey, "blind"]:
        points = cut(call.result, POINT_BYTES)
        expect(id_of.keys().isdisjoint(points), "two lists are blinded by the same key")
        id_of |= zip(points, call.arguments[1], strict=True)
    for call in run.calls[BlindingKey, "tag"]:
        ids = [id_of[point] for point in cut(call.arguments[1], POINT_BYTES)]
        id_of |= zip(cut(call.result, TAG_BYTES), ids, strict=True)

    lists: dict[str, list[bytes]] = defaultdict(list)
    for host in (LEAD, OTHER):
        for read in run.view(host).reads:
            if read.tag == psi.BlindedIds.tag():
                name = (
                    f"{GUEST}'s points for {host}" if read.crossing.received else f"{host}'s points"
                )
                lists[name] += [id_of[point] for point in cut(read.fields["points"], POINT_BYTES)]
            elif read.tag == psi.Tags.tag():
                lists[f"{host}'s tags"] += [id_of[t] for t in cut(read.fields["tags"], TAG_BYTES)]
            elif read.tag == psi.Selection.tag():
                positions = np.frombuffer(read.fields["points"], "<u4")
                lists["the shared ids"] = [lists[f"{host}'s points"][at] for at in positions]
    expect(len(lists) == 7, "the run lacks a list")
    return dict(lists)
