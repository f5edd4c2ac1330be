"""Arithmetic on shares and padded sums, against Python's integers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from tests.support import run_roles
from vfl_crypto import padded_sums, row_products, shares
from vfl_crypto.arithmetic import TRUNCATABLE, Arithmetic
from vfl_crypto.errors import EncodingError
from vfl_crypto.shares import MODULUS
from vfl_crypto.workers import Workers

residues = st.integers(0, MODULUS - 1) | st.sampled_from([MODULUS - 1, MODULUS // 2, 1 << 30])


@given(st.lists(st.tuples(residues, residues), min_size=1))
def test_products_modulo_the_prime(pairs):
    found = shares.multiply(*np.array(pairs, np.int64).T)
    assert found.tolist() == [a * b % MODULUS for a, b in pairs]


def test_products_norms_and_truncation_are_right_at_the_edges_of_their_range():
    generator = np.random.default_rng(0)
    values = generator.integers(1 - TRUNCATABLE, TRUNCATABLE, (3000, 2))
    values[:300] = np.tile([[1 - TRUNCATABLE, TRUNCATABLE - 1], [0, -1], [1, 2]], (100, 1))
    first = shares.uniform(*values.shape)
    middle = MODULUS // 2 - TRUNCATABLE
    first[:15] = np.repeat([0, MODULUS - 1, middle, middle + 1, MODULUS - TRUNCATABLE], 3)[:, None]

    def compute(arithmetic, own):
        product = arithmetic.multiply(own[:, :1], own)
        return product, arithmetic.squared_norms(own), arithmetic.truncate(own, 17)

    halves = run_roles(
        lambda hosts, w: compute(Arithmetic(row_products.KeyHolder(hosts[0], w)), first),
        lambda guest, w: compute(
            Arithmetic(row_products.Multiplier(guest, w)), shares.add(values, -first)
        ),
    )
    product, norms, truncated = map(shares.add, *halves)
    exact = values.astype(object)
    assert (product == exact[:, :1] * exact % MODULUS).all()
    assert (norms == (exact * exact).sum(axis=1) % MODULUS).all()
    assert np.abs(shares.signed(truncated) - values / 2**17).max() < 2


def test_padded_sums_open_the_product_and_use_each_pad_once():
    generator, workers = np.random.default_rng(0), Workers()
    dense = generator.integers(-999, 999, (5, 90)) * (generator.random((5, 90)) < 0.3)
    dense[0], dense[1], dense[2] = 0, -np.abs(dense[1]), dense[2] != 0
    weights, limit = sparse.csr_array(dense), int(np.abs(dense).sum(axis=1).max())
    layout = padded_sums.Layout(2048, [slice(0, 40), slice(40, 90)], limit)
    holder = padded_sums.Holder(layout, [5], workers)
    owner = padded_sums.Owner(layout, weights, holder.offer, workers)
    for _ in range(2):
        holder.decrypt(0, owner.sum_pads(holder.draw_pads()))
    count = len(holder.pads)
    vectors, pads = shares.uniform(90, count), holder.pads.take(count)
    padded = shares.weighted_sums(weights, shares.add(vectors, -pads))
    found = shares.add(padded, holder.shares[0].take(count), owner.shares.take(count))
    assert (found == dense.astype(object) @ vectors.astype(object) % MODULUS).all()
    assert (len(holder.pads), len(np.unique(pads))) == (0, pads.size)
    with pytest.raises(EncodingError, match="could overflow"):
        padded_sums.Owner(layout, 2 * weights, holder.offer, workers)


def test_the_holder_of_pads_decrypts_only_fresh_wide_masks():
    """An empty sum is the worst case: without a mask it is 0, and without randomness it is 1."""
    workers, layout = Workers(), padded_sums.Layout(2048, [slice(0, 3)], 1 << 20)
    holder = padded_sums.Holder(layout, [4], workers)
    owner = padded_sums.Owner(layout, sparse.csr_array((4, 3), dtype=int), holder.offer, workers)
    key = holder._key
    results = key.public.ciphertexts_from_bytes(owner.sum_pads(holder.draw_pads()).ciphertexts, 4)
    assert len({result % key.public.n for result in results} - {1}) == 4
    slots = [slot for result in results for slot in layout.packing.unpack(key.decrypt(result))]
    assert len(set(slots)) == len(slots)
    assert max(slots) > (1 << 20) * MODULUS * 2**40
