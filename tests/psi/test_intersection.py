import struct

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.support import run_roles
from vfl._session.recording import recorded_views
from vfl_crypto.blinding import BlindingKey, cut
from vfl_crypto.channel import decode
from vfl_crypto.errors import Error, ProtocolError
from vfl_crypto.ot import iknp
from vfl_crypto.workers import no_tick
from vfl_psi import diffie_hellman as psi
from vfl_psi import intersection
from vfl_psi.kkrt import cuckoo, matching, oprf

id_lists = st.lists(st.binary(max_size=1) | st.binary(max_size=40), unique=True, max_size=12)


@pytest.fixture(scope="class")
def by_kkrt():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(intersection, "KKRT_FROM", 0)
        yield


def intersect(guest_ids, *host_ids, n_jobs=1, tick=no_tick, **options):
    def host(ids):
        return lambda guest, w: intersection.host_intersect(
            guest, len(guest_ids), ids, w, **options
        )

    sizes = list(map(len, host_ids))
    results = run_roles(
        lambda hosts, w: intersection.guest_intersect(hosts, sizes, guest_ids, w, tick),
        *map(host, host_ids),
        n_jobs=n_jobs,
    )
    return [
        [ids[r] for r in rows] for ids, rows in zip([guest_ids, *host_ids], results, strict=True)
    ]


def assert_plain_intersection(*lists, **options):
    first, *others = intersect(*lists, **options)
    assert sorted(first) == sorted(set.intersection(*map(set, lists)))
    assert all(other == first for other in others)


def numbered(start, stop):
    return [b"%d" % number for number in range(start, stop)]


def tags_of(view, *, received):
    crossed = [crossing.data for crossing in view if crossing.received == received]
    return [msgspec.msgpack.decode(data)["type"] for data in crossed]


def changing(monkeypatch, kind, field, change):
    def send(self, message, send=psi.Channel.send):
        if isinstance(message, kind):
            setattr(message, field, change(getattr(message, field)))
        send(self, message)

    monkeypatch.setattr(psi.Channel, "send", send)


@settings(max_examples=20)
@given(id_lists, id_lists, id_lists)
def test_psi_equals_the_plain_intersection(common, guest, host):
    assert_plain_intersection(sorted({*common, *guest}), sorted({*common, *host}, reverse=True))


@settings(max_examples=10)
@given(st.lists(st.sets(st.integers(0, 12), min_size=5), min_size=3, max_size=4))
def test_several_hosts_find_what_all_share(sets):
    assert_plain_intersection(*([b"%d" % n for n in numbers] for numbers in sets))


@pytest.mark.parametrize(
    ("guest", "host"), [(150, 3), (3, 150), (0, 0), (0, 4), (4, 0), (1, 1), (3, 5), (5, 4)]
)
def test_unequal_sizes_and_chunk_boundaries(monkeypatch, guest, host):
    monkeypatch.setattr(psi, "CHUNK", 4)  # 150 ids are then more messages than a link holds.
    assert_plain_intersection(numbered(0, guest), numbered(0, host))


def test_worker_processes_find_the_same_intersection_on_both_routes(monkeypatch):
    monkeypatch.setattr(psi, "CHUNK", 4)
    monkeypatch.setattr(oprf, "CHUNK", 24)
    monkeypatch.setattr(intersection, "KKRT_FROM", 80)
    assert_plain_intersection(numbered(0, 30), numbered(10, 50), numbered(5, 60), n_jobs=2)


def test_the_agreed_order_follows_neither_file():
    ids = numbered(0, 300)
    first, second = intersect(ids, ids)[0], intersect(ids, ids)[0]
    assert first != second
    assert abs(stats.spearmanr(list(map(int, first)), range(300)).statistic) < 0.3


def test_points_are_fresh_and_shuffled_and_so_are_tags(monkeypatch):
    keys = []
    monkeypatch.setattr(psi, "BlindingKey", lambda: keys.append(k := BlindingKey()) or k)
    ids = numbered(0, 50)
    with recorded_views() as views:
        intersect(ids, ids)
    own, theirs, tags = (decode(c.data, psi.BlindedIds, psi.Tags) for c in views["guest"][:3])
    in_file_order = {key.blind(ids) for key in keys}
    assert len(in_file_order) == 2
    for sent in (own.points, theirs.points):
        assert sent not in in_file_order
        assert sorted(cut(sent, 32)) in [sorted(cut(points, 32)) for points in in_file_order]
    assert tags.tags not in {key.tag(theirs.points) for key in keys}


def test_a_host_can_refuse_before_the_guest_learns_a_match():
    def approve(count):
        raise Error(f"only {count}")

    with recorded_views() as views, pytest.raises(Error, match="only 5"):
        intersect(numbered(0, 10), numbered(5, 20), approve_matches=approve)
    sent = [crossing.data for crossing in views["host0"] if not crossing.received]
    assert [type(decode(data, psi.BlindedIds, psi.Matches)) for data in sent] == [psi.BlindedIds]


@pytest.mark.parametrize("change", [np.flip, np.zeros_like, lambda positions: positions + 50])
def test_a_selection_that_does_not_match_is_refused(monkeypatch, change):
    original = psi.Selection

    def send(self, message, send=psi.Channel.send):
        if isinstance(message, original):
            points = change(np.frombuffer(message.points, "<u4")).tobytes()
            message = original(points, message.digest)
        send(self, message)

    monkeypatch.setattr(psi.Channel, "send", send)
    with pytest.raises(ProtocolError):
        intersect(numbered(0, 10), numbered(0, 10))


@pytest.mark.parametrize(
    ("kind", "field", "complaint"),
    [
        (psi.BlindedIds, "points", "wrong number of points"),
        (psi.Tags, "tags", "wrong number of tags"),
        (psi.Matches, "tags", "do not pair up"),
    ],
)
def test_a_message_that_is_cut_short_is_refused(monkeypatch, kind, field, complaint):
    changing(monkeypatch, kind, field, lambda data: data[:-4])
    with pytest.raises(ProtocolError, match=complaint):
        intersect(numbered(0, 3), numbered(0, 3))


@given(
    st.lists(st.integers(0, 6) | st.just(2**32 - 1), max_size=4),
    st.just(b"") | st.binary(max_size=3),
    st.integers(0, 7),
)
def test_positions_are_read_only_if_whole_distinct_and_in_range(positions, tail, size):
    data = struct.pack(f"<{len(positions)}I", *positions) + tail
    if not tail and len(set(positions) & set(range(size))) == len(positions):
        assert psi.read_positions(data, size).tolist() == positions
    else:
        with pytest.raises(ProtocolError):
            psi.read_positions(data, size)


def test_each_host_gets_the_route_for_its_size_and_progress_only_grows():
    fractions, enough = [], intersection.KKRT_FROM - 100
    with recorded_views() as views:
        lists = numbered(0, 100), numbered(50, 50 + enough), numbered(0, 70)
        assert_plain_intersection(*lists, tick=fractions.append)
    assert "ot/switches/1" in tags_of(views["host0"], received=False)
    assert "psi/blinded/1" in tags_of(views["host1"], received=False)
    assert fractions == sorted(fractions)
    assert fractions[0] > 0
    assert fractions[-1] == 1


@pytest.mark.usefixtures("by_kkrt")
class TestKkrt:
    @settings(max_examples=5)
    @given(id_lists, id_lists, id_lists)
    def test_it_equals_the_plain_intersection(self, common, guest, host):
        assert_plain_intersection(sorted({*common, *guest}), sorted({*common, *host})[::-1])

    @settings(max_examples=3)
    @given(st.lists(st.sets(st.integers(0, 12)), min_size=3, max_size=3))
    def test_several_hosts_find_what_all_share(self, sets):
        assert_plain_intersection(*([b"%d" % n for n in numbers] for numbers in sets))

    @pytest.mark.parametrize("sizes", [(300, 3), (3, 40), (0, 4), (4, 0), (8, 9), (40, 100, 9)])
    def test_unequal_sizes_and_chunk_boundaries(self, monkeypatch, sizes):
        monkeypatch.setattr(oprf, "CHUNK", 8)  # 300 ids are then more messages than a link holds.
        monkeypatch.setattr(iknp, "BATCH", 64)
        assert_plain_intersection(*(numbered(0, size) for size in sizes))

    @pytest.mark.parametrize("hosts", [1, 2])
    def test_a_host_can_refuse_before_the_guest_learns_a_match(self, hosts):
        def approve(count):
            raise Error(f"only {count}")

        with recorded_views() as views, pytest.raises(Error, match="only 5"):
            intersect(numbered(0, 10), *[numbered(5, 20)] * hosts, approve_matches=approve)
        expected = {"ot/pairs/1", "ot/words/1", *["ot/switches/1"] * (hosts > 1)}
        assert set(tags_of(views["host0"], received=False)) == expected

    def test_the_sizes_of_messages_show_only_the_numbers_of_ids(self):
        def sizes(guest, host):
            with recorded_views() as views:
                intersect(guest, host)
            return [len(crossing.data) for crossing in views["guest"]]

        long = [bytes(100) + id for id in numbered(0, 50)]
        assert sizes(numbered(0, 30), numbered(20, 50)) == sizes(long[20:], long[:30])

    def test_a_repeated_id_counts_once(self):
        counts = []
        intersect([b"1"] * 5 + [b"2"], numbered(0, 4), approve_matches=counts.append)
        assert counts == [2]

    @pytest.mark.parametrize("hosts", [1, 2])
    def test_empty_bins_do_not_count_as_matches(self, monkeypatch, hosts):
        def blank_at_the_guest(key, size, ids, hash_ids=cuckoo.hash_ids):
            prints, bins = hash_ids(key, size, ids)
            return prints * (b"0" not in ids), bins

        monkeypatch.setattr(cuckoo, "hash_ids", blank_at_the_guest)
        counts = []
        intersect(numbered(0, 30), *[numbered(30, 40)] * hosts, approve_matches=counts.append)
        assert counts == [0] * hosts

    def test_a_guest_whose_secret_is_zero_still_matches_only_shared_ids(self, monkeypatch):
        monkeypatch.setattr(matching, "secret_bits", lambda count: np.zeros(count, bool))
        counts = []
        intersect(numbered(0, 30), numbered(25, 40), approve_matches=counts.append)
        assert counts == [5]

    @pytest.mark.parametrize(
        ("kind", "field", "change", "complaint"),
        [
            (matching.Selection, "count", lambda count: count + 1, "more shared ids"),
            (matching.Selection, "digest", lambda digest: bytes(32), "does not match"),
            (matching.SharedIds, "tags", lambda tags: tags[12:] + tags[:12], "does not match"),
            (matching.SharedIds, "tags", lambda tags: tags[:12] + tags[:-12], "does not match"),
            (matching.SharedIds, "tags", lambda tags: bytes(12) + tags[12:], "does not match"),
            (matching.Matches, "bits", lambda bits: b"\xff" * len(bits), "more shared ids"),
        ],
    )
    def test_a_wrong_message_is_refused(self, monkeypatch, kind, field, change, complaint):
        changing(monkeypatch, kind, field, change)
        with pytest.raises(ProtocolError, match=complaint):
            intersect(numbered(0, 12), numbered(2, 20))


@pytest.mark.parametrize("demanded", [False, True])
def test_a_host_that_claims_a_false_match_reads_no_id_once_diffie_hellman_is_demanded(
    monkeypatch, demanded
):
    def lying(guest, pairs, *rest, finish=psi.host_finish):
        selected.append(finish(guest, np.array([[0, 0]]), *rest))
        return selected[-1]

    selected, secret = [], [b"417"]
    monkeypatch.setattr(psi, "host_finish", lying)
    with pytest.raises(ProtocolError, match="does not match"):
        run_roles(
            lambda hosts, w: intersection.guest_intersect(
                hosts, [1], secret, w, dh_demanded=[0] * demanded
            ),
            lambda guest, w: intersection.host_intersect(guest, 1, [b"0"], w, dh_demanded=demanded),
        )
    digests = {intersection._order_digest([id], np.arange(1)): id for id in numbered(0, 1000)}
    assert digests.get(selected[0].digest) == (None if demanded else secret[0])


def test_one_of_several_hosts_can_demand_diffie_hellman(monkeypatch):
    def host(ids, demanded):
        return lambda guest, w: [
            ids[row] for row in intersection.host_intersect(guest, 30, ids, w, dh_demanded=demanded)
        ]

    monkeypatch.setattr(intersection, "KKRT_FROM", 0)
    ids = numbered(0, 30)
    rows, first, second = run_roles(
        lambda hosts, w: intersection.guest_intersect(hosts, [40, 20], ids, w, dh_demanded={1}),
        *(host(numbered(10, 50), False), host(numbered(0, 20), True)),
    )
    assert [ids[row] for row in rows] == first == second
    assert sorted(first) == numbered(10, 20)
