"""The parts of the KKRT intersection, each against a plain reference."""

import hashlib
import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import gammaln, logsumexp

from tests.support import run_roles
from vfl._data.party import MAX_ROWS
from vfl._vertical.job.handshake import MAX_HOSTS
from vfl_crypto.errors import Error
from vfl_crypto.ot import iknp
from vfl_crypto.workers import no_tick
from vfl_psi.kkrt import cuckoo, matching, oprf, shuffle


def made_bytes(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def switched_in_the_clear(order):
    layers = shuffle._settings(np.array(order))
    values = np.arange(1, len(order) + 1, dtype=np.uint64)[:, None].repeat(2, axis=1)
    result = shuffle._through_network(values, lambda xors: xors * next(layers)[:, None])
    assert next(layers, None) is None
    return (result[:, 1] - 1).tolist()


def test_the_network_gives_every_order_of_up_to_four():
    for size in range(1, 5):
        for order in itertools.permutations(range(size)):
            assert switched_in_the_clear(order) == list(order)


@settings(max_examples=20)
@given(st.integers(1, 300).flatmap(lambda size: st.permutations(range(size))))
def test_the_network_gives_any_order(order):
    assert switched_in_the_clear(order) == order


def test_shuffled_shares_add_up_and_neither_shows_a_value(monkeypatch):
    monkeypatch.setattr(iknp, "BATCH", 16)
    values, order = made_bytes(77, 16).view("<u8"), np.random.default_rng(0).permutation(77)
    guest, host = run_roles(
        lambda hosts, _: shuffle.guest_shuffle(*hosts, iknp.Receiver(*hosts), order, no_tick),
        lambda guest, _: shuffle.host_shuffle(guest, iknp.Sender(guest), values),
    )
    assert (guest ^ host == values[order]).all()
    assert not np.isin([guest, host], values).any()


def test_wrong_switches_bring_out_no_value_that_the_guest_knows(monkeypatch):
    def at_random(order, settings=shuffle._settings):
        return (made_bytes(len(layer), seed=at) < 128 for at, layer in enumerate(settings(order)))

    monkeypatch.setattr(shuffle, "_settings", at_random)
    values, order = made_bytes(33, 16).view("<u8"), np.arange(33)
    guest, host = run_roles(
        lambda hosts, _: shuffle.guest_shuffle(*hosts, iknp.Receiver(*hosts), order, no_tick),
        lambda guest, _: shuffle.host_shuffle(guest, iknp.Sender(guest), values),
    )
    spare = (guest ^ host)[~np.isin(guest ^ host, values)]
    assert len(np.unique(spare)) == len(spare) > 2


def test_a_tag_is_a_hash_of_the_position_the_input_and_the_whole_row():
    rows, inputs, positions = made_bytes(3, 60), made_bytes(3, 16, seed=1), [0, 7, 2**24 + 5]
    texts = [
        at.to_bytes(4, "little") + bytes(value) + bytes(row)
        for at, value, row in zip(positions, inputs, rows, strict=True)
    ]
    expected = b"".join(hashlib.blake2b(text).digest()[:12] for text in texts)
    assert oprf.hash_rows(rows, np.array(positions), inputs.view("<u8")).tobytes() == expected


def test_code_words_of_neighbouring_inputs_are_as_far_apart_as_random_ones():
    inputs = np.column_stack([np.zeros(2001), np.arange(2001)]).astype("<u8")
    words = oprf.code_words(b"key", inputs)
    distances = np.unpackbits(words[1:] ^ words[0], axis=1).sum(axis=1)
    assert distances.mean() == pytest.approx(oprf.CODE_BITS / 2, rel=0.01)
    # Blocks that repeated each other would spread the distances more widely.
    assert distances.var() == pytest.approx(oprf.CODE_BITS / 4, rel=0.15)


def test_an_id_gets_every_ordered_triple_of_different_bins_equally_often():
    fingerprints, bins = cuckoo.hash_ids(b"key", 5, [b"%d" % number for number in range(6000)])
    triples, counts = np.unique(bins, axis=0, return_counts=True)
    assert list(map(tuple, triples)) == list(itertools.permutations(range(5), 3))
    assert stats.chisquare(counts).pvalue > 0.01
    assert fingerprints[7].tobytes() == hashlib.blake2b(b"key7").digest()[:16]


@given(st.lists(st.permutations(range(6)).map(lambda bins: bins[:3]), max_size=7))
def test_ids_are_placed_whenever_a_search_can_place_them(choices):
    bins = np.array(choices, np.int32).reshape(-1, 3)
    if any(len(set(chosen)) == len(bins) for chosen in itertools.product(*choices)):
        assert tuple(homes := cuckoo.place(bins, 6)) in itertools.product(*choices)
        assert len(set(homes)) == len(bins)
    else:
        with pytest.raises(Error, match="did not fit"):
            cuckoo.place(bins, 6)


def test_four_ids_do_not_fit_three_bins():
    with pytest.raises(Error, match="did not fit"):
        cuckoo.place(np.array([[0, 1, 2]] * 4, np.int32), 6)


def misfit_bits(ids, size):
    """log2 of the bound that docs/security/protocols/alignment.md derives."""

    def choose(total, taken):
        return gammaln(total + 1) - gammaln(taken + 1) - gammaln(total - taken + 1)

    s, z = np.arange(4.0, ids + 1), 2.149
    inside = s * np.log((s - 1) * (s - 2) * (s - 3))
    twice = gammaln(3 * s + 1) + (s - 1) * math.log(math.exp(z) - 1 - z) - 3 * s * math.log(z)
    ways = choose(ids, s) + choose(size, s - 1) + np.minimum(inside, twice)
    return logsumexp(ways - s * math.log(size * (size - 1) * (size - 2))) / math.log(2)


def test_the_bound_on_misfits_is_just_above_a_count_of_every_case():
    triples = [sum(1 << at for at in bins) for bins in itertools.combinations(range(6), 3)]
    tables = np.array(np.meshgrid(*[np.array(triples, np.uint8)] * 5)).reshape(5, -1)
    bins_in, misfit = np.array([bins.bit_count() for bins in range(64)], np.uint8), False
    for some in [*itertools.combinations(tables, 4), tables]:
        misfit |= bins_in[np.bitwise_or.reduce(some)] < len(some)
    assert misfit.mean() < 2 ** misfit_bits(5, 6) < 1.5 * misfit.mean()


@pytest.mark.parametrize(
    "sizes",
    [
        [*range(4, 600), *np.geomspace(600, 200_000, 15, dtype=int).tolist()],
        pytest.param([1 << 20, 1 << 22, MAX_ROWS], marks=pytest.mark.full_size),
    ],
)
def test_a_whole_job_fails_with_probability_below_2_to_the_minus_40(sizes):
    misfit = max(misfit_bits(ids, cuckoo.table_size(ids)) for ids in sizes)
    assert misfit < -46.9
    tags, names = 3 * MAX_ROWS * cuckoo.table_size(MAX_ROWS), MAX_ROWS**2
    false_match = (tags + names) / 2 ** (8 * oprf.TAG.itemsize)
    near_words = 3 * MAX_ROWS * stats.binom.cdf(127, oprf.CODE_BITS, 0.5)
    same_print = math.comb(2 * MAX_ROWS, 2) / 2**128
    assert MAX_HOSTS * (2**misfit + false_match + near_words + same_print) < 2**-41


few_tags = st.tuples(st.sampled_from([0, 1, 2**64 - 1]), st.integers(0, 3))


@given(st.lists(few_tags, unique=True), st.lists(few_tags))
def test_tags_are_found_also_when_their_first_64_bits_agree(own, asked):
    found = matching._Lookup(np.array(own, oprf.TAG)).find(np.array(asked, oprf.TAG))
    assert found.tolist() == [own.index(tag) if tag in own else -1 for tag in asked]
