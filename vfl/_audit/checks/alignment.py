"""No order in a private set intersection tells which row is which, and no OT shows a bit."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType
from unittest import mock

import numpy as np
from scipy import stats

from vfl._audit import samples
from vfl._audit.claims import FALSE_ALARM, claim, counted, expect
from vfl._audit.runs import Evidence, Run
from vfl._audit.tables import GUEST, LEAD, OTHER
from vfl._base.leakage import Form
from vfl._data.party import Party
from vfl._transcripts.reading import KINDS
from vfl_crypto.blinding import POINT_BYTES, TAG_BYTES, BlindingKey, cut
from vfl_crypto.channel import Message
from vfl_crypto.ot import base, iknp
from vfl_crypto.ot.extension import ExtensionReceiver, ExtensionSender
from vfl_psi import diffie_hellman as psi
from vfl_psi.kkrt import cuckoo, matching, oprf, shuffle

_Lists = dict[str, list[bytes]]
_SMALL_CHUNK = 64
_HOST_STEPS = (oprf, "host_tags"), (cuckoo, "place")
_ROW_BYTES: dict[type[Message], int] = {
    base.PointPairs: POINT_BYTES,
    base.SenderKey: POINT_BYTES,
    iknp.Choices: 16,
    shuffle.Switches: 16,
    oprf.MaskedWords: oprf.CODE_BITS // 8,
    matching.Candidates: oprf.TAG.itemsize,
    matching.SharedIds: oprf.TAG.itemsize,
}


@claim(
    "With both keys, each list is traced back to ids. Its order follows no file and no other "
    "list, also in a second run that is cut into many chunks",
    [samples.ALIGNMENT],
)
def psi_shuffles_every_list(evidence: Evidence) -> str:
    return _expect_unrelated_orders(evidence, psi, _lists_of_ids, samples.overlapping_parties())


@claim(
    "Tags are traced back to ids. Their order follows no file and no other list. With two hosts, "
    "nor does the order in which a host's bins match, or which of an id's three tags does",
    samples.TRANSFERS,
)
def kkrt_psi_shuffles_every_list(evidence: Evidence) -> str:
    parties = samples.overlapping_parties(samples.TRANSFER_ROWS)
    return _expect_unrelated_orders(evidence, oprf, _lists_of_transferred_ids, parties)


@claim(
    "Every bit of every masked row and tag is uniform, and so are the parties' secret choices. No "
    "row, tag, point or seed recurs, in a run or across two",
    samples.TRANSFERS,
)
def oblivious_transfers_are_uniform_and_fresh(evidence: Evidence) -> str:
    rows: dict[str, list[bytes]] = defaultdict(list)
    for run in (evidence.run, evidence.rerun):
        for read in run.made(Form.TRANSFER, Form.BLINDED, Form.KEY):
            [data] = read.fields.values()
            rows[read.tag] += cut(data, _ROW_BYTES[KINDS[read.tag]])
        for call in run.calls[ExtensionReceiver, "__init__"]:
            rows["the seeds"] += map(bytes, np.vstack(call.arguments[1:]))
        for call in run.calls[ExtensionSender, "__init__"]:
            choices = call.arguments[1]
            chance = stats.binomtest(int(choices.sum()), len(choices)).pvalue
            expect(chance > FALSE_ALARM, "a party's secret choices are not uniform")
            rows["the secret choices"].append(np.packbits(choices).tobytes()[:16])
    for name, values in rows.items():
        expect(len(set(values)) == len(values), f"rows of {name} recur")
        if name not in (base.PointPairs.tag(), base.SenderKey.tag()):
            matrix = np.frombuffer(b"".join(values), np.uint8).reshape(len(values), -1)
            ones = np.unpackbits(matrix, axis=1).sum(axis=0, dtype=int)
            rarest = np.minimum(ones, len(values) - ones).min()
            chance = 2 * len(ones) * stats.binom.cdf(rarest, len(values), 0.5)
            expect(chance > FALSE_ALARM, f"a bit of {name} is not uniform")
    return counted(sum(map(len, rows.values())), "rows")


def _expect_unrelated_orders(
    evidence: Evidence, chunked: ModuleType, trace: Callable[[Run], _Lists], parties: list[Party]
) -> str:
    with mock.patch.object(chunked, "CHUNK", _SMALL_CHUNK):
        again = trace(Run.of(evidence.sample.play))
    lists = trace(evidence.run) | {f"{name} in a second run": again[name] for name in again}
    files = {f"{party.name}'s file": party._keys() for party in parties}
    pairs = [*itertools.product(lists, files), *itertools.combinations(lists, 2)]
    for name, other in pairs:
        place = {id: at for at, id in enumerate((lists | files)[other])}
        ranks = [place[id] for id in lists[name] if id in place]
        chance = stats.spearmanr(ranks, range(len(ranks))).pvalue
        expect(chance > FALSE_ALARM, f"the order of {name} follows {other}")
    return counted(len(pairs), "pairs of orders")


def _lists_of_ids(run: Run) -> _Lists:
    id_of: dict[bytes, bytes] = {}
    for call in run.calls[BlindingKey, "blind"]:
        points = cut(call.result, POINT_BYTES)
        expect(id_of.keys().isdisjoint(points), "two lists are blinded by the same key")
        id_of |= zip(points, call.arguments[1], strict=True)
    for call in run.calls[BlindingKey, "tag"]:
        ids = [id_of[point] for point in cut(call.arguments[1], POINT_BYTES)]
        id_of |= zip(cut(call.result, TAG_BYTES), ids, strict=True)

    lists: _Lists = defaultdict(list)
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


def _lists_of_transferred_ids(run: Run) -> _Lists:
    id_of, choice_of = _trace_tags(run)
    hosts = [view.party for view in run.views if view.party != GUEST]
    lists: _Lists = {}
    for host in hosts:
        tags = _received_tags(run, host, matching.Candidates)
        lists[f"{GUEST}'s tags for {host}"] = [id_of[tag] for tag in tags[:: cuckoo.CHOICES]]
        lists["the shared ids"] = [id_of[t] for t in _received_tags(run, host, matching.SharedIds)]
        if len(hosts) > 1:
            [own], [homes] = (run.results(step, host) for step in _HOST_STEPS)
            calls = [call for call in run.calls[cuckoo, "hash_ids"] if call.party == host]
            ids = [id for call in calls for id in call.arguments[2]]
            lists[f"{host}'s bins"] = [ids[row] for row in np.argsort(homes)]
            matched = [tag for tag in cut(own.tobytes(), oprf.TAG.itemsize) if tag in id_of]
            lists[f"{host}'s matches"] = [id_of[tag] for tag in matched]
            place = {tag: at % cuckoo.CHOICES for at, tag in enumerate(tags)}
            telling = sum(place[tag] == choice_of[tag] for tag in matched)
            chance = stats.binomtest(telling, len(matched), 1 / cuckoo.CHOICES).pvalue
            expect(chance > FALSE_ALARM, f"the order of an id's tags shows {host} its bin")
    return lists


def _trace_tags(run: Run) -> tuple[dict[bytes, bytes], dict[bytes, int]]:
    """The id of each fingerprint and tag of the guest's, and which of its bins a tag is for."""
    id_of: dict[bytes, bytes] = {}
    choice_of = {}
    for call in run.calls[cuckoo, "hash_ids"]:
        if call.party is None:
            names = cut(oprf.shortened(call.result[0]).tobytes(), oprf.TAG.itemsize)
            id_of |= zip(names, call.arguments[2], strict=True)
    keys = dict.fromkeys(call.arguments[0] for call in run.calls[oprf, "evaluate"])
    shares = dict(zip(keys, run.results((shuffle, "guest_shuffle"), None), strict=False))
    for call in run.calls[oprf, "evaluate"]:
        key, _, _, positions, inputs = call.arguments
        prints = oprf.shortened(inputs ^ shares[key][positions] if shares else inputs)
        for at, (tag, name) in enumerate(zip(call.result, prints, strict=True)):
            id_of[tag.tobytes()] = id_of[name.tobytes()]
            choice_of[tag.tobytes()] = at % cuckoo.CHOICES
    return id_of, choice_of


def _received_tags(run: Run, host: str, kind: type[Message]) -> list[bytes]:
    chunks = [read.fields["tags"] for read in run.view(host).received() if read.tag == kind.tag()]
    return cut(b"".join(chunks), oprf.TAG.itemsize)
