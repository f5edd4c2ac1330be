"""Comparison and correlated OT against Python's integers, on the shares that are hardest."""

import itertools

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.crypto.test_ot import aes, xor
from tests.support import run_roles
from vfl_crypto import comparison, point_functions, shares
from vfl_crypto.channel import Channel
from vfl_crypto.comparison import LARGEST
from vfl_crypto.errors import ProtocolError
from vfl_crypto.ot import correlated, iknp
from vfl_crypto.ot.correlated import Transfers
from vfl_crypto.shares import MODULUS

HALF = MODULUS // 2
EDGE_SHARES = [0, 1, MODULUS - 1, HALF, HALF + 1, LARGEST, HALF - LARGEST, MODULUS - LARGEST]


def both(program, first, second):
    return run_roles(
        lambda hosts, _: program(Transfers(*hosts, is_first=True), first),
        lambda guest, _: program(Transfers(guest, is_first=False), second),
    )


def split(values, others=()):
    """Each value once for each edge that either party's share can lie on."""
    pairs = [
        pair
        for value, share in itertools.product(values, [*EDGE_SHARES, *others])
        for pair in itertools.permutations([share, (value - share) % MODULUS])
    ]
    first, second = np.array(pairs).T
    return shares.signed(shares.add(first, second)).tolist(), first, second


def test_carries_of_every_length_from_every_place():
    generator, lengths = np.random.default_rng(0), range(1, 61)
    first = generator.integers(0, 2**64, 4 * 64, np.uint64)
    # A complement passes a carry all the way, and one changed bit decides where it starts.
    second = ~first ^ (np.uint64(1) << np.arange(len(first), dtype=np.uint64) % 64)
    first, second = np.append(first, first[:2]), np.append(second, [~first[0], first[1]])
    found = both(lambda ot, own: [comparison.carries(ot, own, n) for n in lengths], first, second)
    pairs = list(zip(first.tolist(), second.tolist(), strict=True))
    expected = [[a % 2**n + b % 2**n >= 2**n for a, b in pairs] for n in lengths]
    assert np.bitwise_xor(*found).tolist() == expected


@settings(max_examples=8)
@given(st.data())
def test_signs_and_rounding_are_exact_however_a_value_is_split(data):
    bound = data.draw(st.integers(1, LARGEST) | st.sampled_from([2**18 - 1, 2**18]))
    check_signs_and_rounding(
        bound,
        data.draw(st.lists(st.integers(-bound, bound), max_size=5)),
        data.draw(st.lists(st.integers(0, bound.bit_length()), min_size=1, max_size=3)),
        data.draw(st.lists(st.integers(0, MODULUS - 1), max_size=3)),
    )


def test_signs_and_rounding_of_the_largest_values():
    check_signs_and_rounding(LARGEST, [], [0, 1, 2, 3, 4, 5, 30, 57, 58, 59, 60, 90], [])


def check_signs_and_rounding(bound, drawn, dropped, other_shares):
    ties = [
        sign * (1 << bits) // 2 + step for bits in dropped for sign in (1, -1) for step in (-1, 0)
    ]
    wanted = [value for value in [0, 1, -1, bound, -bound, *ties, *drawn] if abs(value) <= bound]
    values, *own = split(wanted, other_shares)

    def program(ot, share):
        signs = comparison.from_bits(ot, comparison.non_negative(ot, share, bound))
        return np.array([signs, *(comparison.rounded(ot, share, bits) for bits in dropped)])

    signs, *rounded = shares.signed(shares.add(*both(program, *own))).tolist()
    assert signs == [value >= 0 for value in values]
    assert rounded == [[(2 * v + 2**bits) // 2 ** (bits + 1) for v in values] for bits in dropped]


def test_a_bit_is_read_from_all_splits_but_one():
    values, first, second = split([0, 1])
    wrong = comparison.to_bits(first) ^ comparison.to_bits(second) != values
    assert set(zip(first[wrong], second[wrong], strict=True)) == {(HALF + 1, HALF + 1)}


def test_an_index_finds_its_entry_however_it_is_split():
    values, *own = split(range(13))
    table = np.arange(26).reshape(13, 2) * [HALF // 24, -1]
    found = both(lambda ot, share: point_functions.lookup(ot, share, table), *own)
    assert (shares.signed(shares.add(*found)) == table[values]).all()


def test_an_index_is_counted_in_its_cell_however_it_and_its_weights_are_split():
    values, *own = split(range(13))
    groups = np.arange(len(values)) % 2

    def program(ot, share):
        return point_functions.histogram(ot, share, 13, np.outer(share, [1, -1, 3]), groups)

    expected = np.zeros((2, 3, 13), int)
    np.add.at(expected, (groups, slice(None), values), np.outer(values, [1, -1, 3]))
    assert (shares.signed(shares.add(*both(program, *own))) == expected).all()


def test_the_hash_is_the_papers():
    key, block = bytes(range(16)), bytes(range(100, 116))
    mixed = xor(block[:8], block[8:]) + block[:8]
    hashed = correlated.Hash(key)(np.frombuffer(block, "<u8"))
    assert hashed.tobytes() == xor(aes(key, mixed), mixed)


def test_a_pad_modulo_the_prime_takes_all_128_bits():
    pairs = [[2**64 - 1, 2**64 - 1], [1, 0], [0, MODULUS], [2**63 + 5, 7]]
    found = correlated.FIELD.uniform(np.array(pairs, np.uint64))[:, 0].tolist()
    assert found == [(high * 2**64 + low) % MODULUS for high, low in pairs]


@pytest.mark.parametrize("kind", [iknp.Choices, correlated.MaskedValues, correlated.Corrections])
@pytest.mark.parametrize("receiver", ["guest", "host0"])
@pytest.mark.parametrize("change", [lambda data: data[:-8], lambda data: data + bytes(16)])
def test_a_message_of_the_wrong_length_is_refused(monkeypatch, kind, receiver, change):
    def send(self, message, send=Channel.send):
        if isinstance(message, kind) and self.peer == receiver:
            message = kind(change(*msgspec.structs.astuple(message)))
        send(self, message)

    def program(ot, share):
        return point_functions.lookup(ot, comparison.clipped(ot, share, 0, 1, 2), share[:, None])

    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(ProtocolError, match="wrong size"):
        both(program, *np.zeros((2, 2), int))
