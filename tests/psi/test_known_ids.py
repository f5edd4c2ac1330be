"""Naming ids that are known to be shared."""

import pytest

from tests.support import run_roles
from vfl_crypto.channel import Channel, pack_bits
from vfl_crypto.errors import ProtocolError
from vfl_psi import known_ids
from vfl_psi.known_ids import guest_match_known, host_match_known

IDS = [b"%d" % number for number in range(50)]


def recall(named, *tables, counts=None):
    def host(ids):
        count = (counts if counts is not None else []).append
        return lambda guest, _: host_match_known(guest, len(named), ids, count, lambda rows: None)

    return run_roles(lambda hosts, _: guest_match_known(hosts, named), *map(host, tables))


@pytest.mark.parametrize("size", [0, 1, 8, 9, 40])
def test_all_parties_get_the_ids_that_all_hold_in_one_order(size, monkeypatch):
    monkeypatch.setattr(known_ids, "_CHUNK", 8)
    tables = IDS[:size], IDS[::-1], IDS[3:]
    first, *others = (
        [ids[r] for r in rows] for ids, rows in zip(tables, recall(*tables), strict=True)
    )
    assert others == [first, first]
    assert sorted(first) == sorted(IDS[3:size])
    assert size < 40 or first != IDS[3:size]


def test_a_repeated_id_counts_once():
    counts = []
    recall([IDS[0]] * 30, IDS, counts=counts)
    assert counts == [1]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (known_ids.TagKey(bytes(32)), "invalid X25519 key"),
        (known_ids.NamedIds(b"short"), "wrong number of tags"),
        (known_ids.Held(pack_bits([True, True])), "does not match"),
    ],
)
def test_a_wrong_message_is_refused(wrong, message, monkeypatch):
    def send(self, given, send=Channel.send):
        send(self, wrong if type(given) is type(wrong) else given)

    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(ProtocolError, match=message):
        recall(IDS[:2], IDS[1:])
