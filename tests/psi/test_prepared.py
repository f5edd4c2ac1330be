import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import run_roles
from vfl_crypto.blinding import BlindingKey
from vfl_crypto.channel import Channel
from vfl_crypto.errors import ProtocolError, SharedError
from vfl_psi import diffie_hellman as psi
from vfl_psi import intersection, prepared
from vfl_psi.prepared import MemoryStore

IDS = [b"%d" % number for number in range(40)]


class Host:
    """A host's ids, and both parties' halves of its preparation."""

    def __init__(self, ids, *, is_prepared=True):
        self.ids, self.counts = ids, []
        self.own, self.guests = MemoryStore(), MemoryStore() if is_prepared else None

    def approve(self, count):
        self.counts.append(count)

    def role(self, size):
        store = self.guests and self.own
        return lambda guest, workers: intersection.host_intersect(
            guest, size, self.ids, workers, self.approve, store=store
        )


def shared(ids, *hosts):
    """The ids that the parties agree on, after checking that all have them in one order."""
    sizes, stores = [len(host.ids) for host in hosts], [host.guests for host in hosts]
    rows, *theirs = run_roles(
        lambda channels, workers: intersection.guest_intersect(
            channels, sizes, ids, workers, stores=stores
        ),
        *(host.role(len(ids)) for host in hosts),
    )
    found = [ids[row] for row in rows]
    for host, own in zip(hosts, theirs, strict=True):
        assert [host.ids[row] for row in own] == found
    return sorted(found)


some_ids = st.lists(st.sampled_from(IDS[:12]), unique=True)


@settings(max_examples=15)
@given(st.lists(st.tuples(some_ids, st.booleans()), min_size=1, max_size=3), some_ids, some_ids)
def test_each_job_finds_the_plain_intersection_with_any_mix_of_hosts(tables, first, second):
    hosts = [Host(ids, is_prepared=is_prepared) for ids, is_prepared in tables]
    for ids in (first, second):
        assert shared(ids, *hosts) == sorted(set(ids).intersection(*(h.ids for h in hosts)))
        assert [host.counts[-1] for host in hosts] == [len({*ids} & {*h.ids}) for h in hosts]


def test_lists_of_several_chunks_and_a_host_that_takes_kkrt(monkeypatch):
    for module in (psi, prepared):
        monkeypatch.setattr(module, "CHUNK", 7)
    large = Host([b"%d" % n for n in range(5, 5 + intersection.KKRT_FROM)], is_prepared=False)
    assert shared(IDS[:30], Host(IDS[2:25]), large) == sorted(IDS[5:25])


def test_a_later_job_multiplies_only_the_guests_ids(monkeypatch):
    host, multiplied, multiply = Host(IDS), [], BlindingKey.multiply
    shared([], host)
    monkeypatch.setattr(
        BlindingKey,
        "multiply",
        lambda key, points: multiplied.extend(done := multiply(key, points)) or done,
    )
    assert shared([IDS[3], b"absent", IDS[9]], host) == [IDS[3], IDS[9]]
    assert len(multiplied) == 2 * 3


def test_tags_that_end_in_zero_bytes_keep_their_places(monkeypatch):
    """numpy drops such bytes when it hands out one string."""
    tag = BlindingKey.tag

    def ending_in_zeros(key, points):
        tags = np.frombuffer(tag(key, points), np.uint8).reshape(-1, 12).copy()
        tags[:, 9:] = 0
        return tags.tobytes()

    monkeypatch.setattr(BlindingKey, "tag", ending_in_zeros)
    assert shared(IDS[:30], Host(IDS[20:])) == sorted(IDS[20:30])


def test_a_host_that_lost_its_half_gets_a_new_key_from_the_guest():
    host = Host(IDS)
    shared(IDS[:2], host)
    before, host.own = host.guests.half, MemoryStore()
    assert shared(IDS[:2], host) == IDS[:2]
    assert host.guests.half.key != before.key
    assert host.guests.half.name == host.own.half.name != before.name


def test_a_refusal_comes_before_the_guest_hears_of_any_match(monkeypatch):
    def refuse(count):
        raise SharedError(f"only {count}")

    host, sent, send = Host(IDS), [], Channel.send
    host.approve = refuse
    monkeypatch.setattr(Channel, "send", lambda to, m: sent.append(type(m)) or send(to, m))
    with pytest.raises(SharedError, match="only 3"):
        shared(IDS[:3], host)
    assert psi.BlindedIds in sent
    assert psi.Matches not in sent


def test_a_repeated_id_counts_as_one_match():
    host = Host(IDS)
    assert shared([IDS[0]] * 5, host) == [IDS[0]]
    assert host.counts == [1]


def test_halves_that_do_not_fit_the_table_give_an_error_and_no_wrong_row():
    host = Host(IDS)
    shared([], host)
    host.ids = IDS[::-1]
    with pytest.raises(ProtocolError, match="does not match"):
        shared(IDS[:5], host)
    host.guests = MemoryStore()
    with pytest.raises(ProtocolError, match="a prepared table that the guest does not have"):
        shared(IDS[:5], host)


@pytest.mark.parametrize(
    ("kind", "change", "fault"),
    [
        (psi.Tags, lambda m: psi.Tags(m.tags[12:] + m.tags[:12]), "not sorted"),
        (psi.Tags, lambda m: psi.Tags(m.tags[12:]), "number of tags"),
        (psi.BlindedIds, lambda m: psi.BlindedIds(m.points[32:]), "number of points"),
        (psi.Matches, lambda m: psi.Matches(m.points, m.tags[4:]), "pair up"),
        (psi.Matches, lambda m: psi.Matches(m.points[:4], b"\xff" * 4), "out of range"),
    ],
)
def test_a_faulty_message_is_refused(monkeypatch, kind, change, fault):
    send = Channel.send
    monkeypatch.setattr(
        Channel, "send", lambda to, m: send(to, change(m) if type(m) is kind else m)
    )
    with pytest.raises(ProtocolError, match=fault):
        shared(IDS[:5], Host(IDS))
