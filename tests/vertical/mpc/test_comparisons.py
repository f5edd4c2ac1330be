"""A `Group`'s operations by oblivious transfer, against plain integers."""

import numpy as np
import pytest

from tests.vertical.mpc.test_group import Opened, run, with_each_number_of_hosts
from vfl._vertical.mpc.group import Shared
from vfl_crypto import comparison, point_functions, shares
from vfl_crypto.errors import EncodingError
from vfl_crypto.fixed_point import FixedPoint


def computed(program, *arrays, hosts=1):
    """Split each array of integers among all parties, and open each result of the program."""
    generator = np.random.default_rng(hosts)
    parts = [
        [generator.integers(shares.MODULUS, size=np.shape(a)) for a in arrays] for _ in range(hosts)
    ]
    rest = [
        shares.add(np.asarray(a, np.int64), *(-p[at] for p in parts)) for at, a in enumerate(arrays)
    ]

    def play(group, own):
        results = program(group, *(group.sum_encoded(array, 0) for array in own))
        flat = [group.reveal_encoded(result.reshape(-1), Opened) for result in results]
        return [
            (shares.signed(f).reshape(r.share.shape), r.bits)
            for f, r in zip(flat, results, strict=True)
        ]

    found, *at_hosts = run(play, [rest, *parts])
    for other in at_hosts:
        assert [(v.shape, bits) for v, bits in other] == [(v.shape, bits) for v, bits in found]
    return found


def places(value, bits):
    return Shared(value.share, bits)


@with_each_number_of_hosts
def test_signs_rounding_and_clipping(hosts):
    edges = [0, 1, -1, 8, -8, 7, -9, 24, 512, -512, 513, -513, 767, 768, 769, 4096, -4096]
    values = np.append(edges, np.random.default_rng(0).integers(-4096, 4097, 43)).reshape(20, 3)

    def program(group, whole):
        value = places(whole, 8)
        return (
            group.non_negative(value, 16),
            group.clipped(value, -2, 3, 16),
            *(group.rounded(value, bits, 16) for bits in (4, 0, -2, 8, 11, -70)),
        )

    expected = [
        (values >= 0, 0),
        (values.clip(-512, 768), 8),
        *(((values + 8) // 16, 4), ((values + 128) // 256, 0), ((values + 512) // 1024, -2)),
        *((values, 8), (8 * values, 11), (0 * values, -70)),
    ]
    np.testing.assert_equal(computed(program, values, hosts=hosts), expected)


@with_each_number_of_hosts
def test_selection_broadcasts(hosts):
    generator = np.random.default_rng(1)
    bits, values = generator.integers(0, 2, (9, 5)), generator.integers(-(2**58), 2**58, (9, 5))

    def program(group, bit, value):
        own = group.from_guest(bits, FixedPoint(0, 1))
        pairs = (
            (bit, value),
            (bit[:, :1], value),
            (bit[0], value),
            (bit, value[:, :1]),
            (own, value),
        )
        return [group.select(b, places(v, 3)) for b, v in pairs]

    expected = (
        bits * values,
        bits[:, :1] * values,
        bits[0] * values,
        bits * values[:, :1],
        bits * values,
    )
    np.testing.assert_equal(
        computed(program, bits, values, hosts=hosts), [(e, 3) for e in expected]
    )


@pytest.mark.parametrize(("cells", "hosts"), [(1, 1), (2, 1), (100, 3), (256, 2), (4096, 1)])
def test_lookups_and_histograms(cells, hosts):
    generator = np.random.default_rng(cells)
    index = np.append([0, cells - 1], generator.integers(0, cells, 38))
    table, groups = generator.integers(-(2**50), 2**50, (cells, 3)), generator.choice([0, 1, 3], 40)
    weights = generator.integers(-(2**30), 2**30, (40, 3))

    def program(group, at, shared):
        own = weights[:, :2] * group.is_guest
        return (
            group.lookup(at, table / 4, FixedPoint(2, 2**48)),
            group.lookup(at.reshape(8, 5), table[:, 0], FixedPoint(0, 2**50)),
            group.histogram(at, cells, places(shared, 5), groups),
            group.histogram(at, cells, own),
        )

    sums = np.zeros((4, 3, cells), int)
    np.add.at(sums, (groups, slice(None), index), weights)
    expected = [
        *((table[index], 2), (table[index, 0].reshape(8, 5), 0)),
        *((sums, 5), (sums.sum(axis=0, keepdims=True)[:, :2], 0)),
    ]
    np.testing.assert_equal(computed(program, index, weights, hosts=hosts), expected)


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_any_number_of_rows_in_blocks(rows, monkeypatch):
    monkeypatch.setattr(comparison, "BLOCK", 12)
    monkeypatch.setattr(point_functions, "LEAVES", 40)
    values, groups = np.random.default_rng(2).integers(-99, 99, rows), np.arange(rows) % 3

    def program(group, value):
        index = group.clipped(places(group.rounded(value, -3, 99), 0), 0, 7, 13)
        kept = group.select(group.non_negative(value, 99), value)
        return (
            group.histogram(index, 8, kept.reshape(rows, 1), groups),
            group.lookup(index, np.arange(8) ** 2, FixedPoint(0, 49)),
        )

    index, sums = ((values + 4) // 8).clip(0, 7), np.zeros((max(1, min(rows, 3)), 1, 8), int)
    np.add.at(sums, (groups, 0, index), values.clip(0))
    np.testing.assert_equal(computed(program, values), [(sums, 0), (index**2, 0)])


@pytest.mark.parametrize(
    ("operation", "complaint"),
    [
        (lambda group, value: group.non_negative(value, 2.0**58), "too long to compare"),
        (lambda group, value: group.rounded(value, 40, 2.0**18), "too long to compare"),
        (lambda group, value: group.clipped(value, 0, 2.0**58, 1), "too long to compare"),
        (lambda group, value: group.select(places(value, 1), value), "must be a whole number"),
        (lambda group, value: group.histogram(places(value, 1), 2, [[1]]), "must be a whole"),
    ],
)
def test_what_would_give_a_wrong_result_is_refused(operation, complaint):
    with pytest.raises(EncodingError, match=complaint):
        computed(operation, [0])
