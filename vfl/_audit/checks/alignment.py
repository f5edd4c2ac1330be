"""No order in a private set intersection tells which row is which."""

import itertools

import numpy as np
from scipy import stats

from vfl._audit import samples
from vfl._audit.claims import FALSE_ALARM, claim, counted, expect
from vfl._audit.runs import Evidence, Run
from vfl._audit.tables import GUEST, LEAD
from vfl_psi import diffie_hellman as psi
from vfl_psi.blinding import POINT_BYTES, TAG_BYTES, BlindingKey, cut


@claim(
    "With both keys, each list is traced back to ids. Its order follows no file and no other list",
    [samples.ALIGNMENT],
)
def psi_shuffles_every_list(evidence: Evidence) -> str:
    lists = _lists_of_ids(evidence.run)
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
        id_of |= zip(cut(call.result, POINT_BYTES), call.arguments[1], strict=True)
    for call in run.calls[BlindingKey, "tag"]:
        ids = [id_of[point] for point in cut(call.arguments[1], POINT_BYTES)]
        id_of |= zip(cut(call.result, TAG_BYTES), ids, strict=True)

    lists: dict[str, list[bytes]] = {}
    for read in run.view(LEAD).reads:
        if read.tag == psi.BlindedIds.tag():
            name = f"{GUEST if read.crossing.received else LEAD}'s points"
            lists[name] = [id_of[point] for point in cut(read.fields["points"], POINT_BYTES)]
        elif read.tag == psi.Tags.tag():
            lists["the tags"] = [id_of[tag] for tag in cut(read.fields["tags"], TAG_BYTES)]
        elif read.tag == psi.Selection.tag():
            positions = np.frombuffer(read.fields["points"], "<u4")
            lists["the shared ids"] = [lists[f"{LEAD}'s points"][at] for at in positions]
    expect(len(lists) == 4, "the run lacks a list")
    return lists
