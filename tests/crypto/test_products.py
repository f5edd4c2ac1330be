import math

import numpy as np
import pytest
from tenseal import sealapi as seal

from tests.support import run_roles
from vfl_crypto import bfv, column_products, row_products, shares
from vfl_crypto.column_products import Layout
from vfl_crypto.errors import EncodingError, Error, ProtocolError
from vfl_crypto.shares import MODULUS
from vfl_crypto.workers import Workers


def row_product_shares(left, right, n_jobs=1):
    return run_roles(
        lambda hosts, w: row_products.KeyHolder(hosts[0], w).share(left.__getitem__, *left.shape),
        lambda guest, w: row_products.Multiplier(guest, w).share(right.__getitem__, *right.shape),
        n_jobs=n_jobs,
    )


@pytest.mark.parametrize(
    ("rows", "terms", "n_jobs"), [(1, 1, 1), (300, 60, 1), (4096, 9, 1), (22000, 3, 2)]
)
def test_row_products_equal_plain_arithmetic(monkeypatch, rows, terms, n_jobs):
    monkeypatch.setattr(row_products, "_CIPHERTEXTS_PER_TILE", 2)  # So 9 terms take two tiles.
    left, right = shares.uniform(rows, terms), shares.signed(shares.uniform(rows, terms))
    expected = (left.astype(object) * right.astype(object)).sum(axis=1) % MODULUS
    assert shares.add(*row_product_shares(left, right, n_jobs)).tolist() == expected.tolist()


def test_an_all_zero_multiplier_still_gives_masked_shares():
    first, second = row_product_shares(np.ones((50, 2), int), np.zeros((50, 2), int))
    assert not shares.add(first, second).any()
    assert len(set(first)) == 50


def test_the_noise_margin_covers_the_largest_job_and_is_enforced(monkeypatch):
    products_in_16_million_rows = 2**24 // bfv.SLOTS * 30 * 90  # 30 terms in each of 90 passes.
    bfv.ProductBudget().spend(products_in_16_million_rows)
    monkeypatch.setattr(bfv, "privacy_margin_bits", lambda products: 41.9)
    with pytest.raises(Error, match="keep private"):
        row_product_shares(np.ones((5, 1), int), np.ones((5, 1), int))


def test_real_noise_is_within_the_bound_that_the_margin_assumes(monkeypatch):
    key = bfv.SecretKey()
    top = bfv._context().first_context_data()
    monkeypatch.setattr(bfv, "_reply_level", top.parms_id)
    ciphertexts = key.encrypt(shares.uniform(4, bfv.SLOTS))
    reply, _ = bfv.multiply_and_mask(key.public_key(), ciphertexts, shares.uniform(4, bfv.SLOTS))
    decryptor = seal.Decryptor(bfv._context(), bfv._derive(key.seed))
    budget = decryptor.invariant_noise_budget(bfv._load_ciphertext(reply, top.parms_id()))
    noise_bits = top.total_coeff_modulus_bit_count() - 60 - budget
    measured_margin = sum(bfv._DROPPED_PRIME_BITS) - noise_bits - math.log2(2 * bfv.SLOTS)
    assert bfv.privacy_margin_bits(4) < measured_margin < bfv.privacy_margin_bits(4) + 12


def test_a_reply_has_the_same_noise_whatever_the_multiplier():
    key = bfv.SecretKey()
    decryptor = seal.Decryptor(bfv._context(), bfv._derive(key.seed))
    ciphertexts = key.encrypt(shares.uniform(1, bfv.SLOTS))
    budgets = []
    for multiplier in (np.ones((1, bfv.SLOTS), int), shares.uniform(1, bfv.SLOTS)):
        reply, _ = bfv.multiply_and_mask(key.public_key(), ciphertexts, multiplier)
        budgets.append(
            decryptor.invariant_noise_budget(bfv._load_ciphertext(reply, bfv._reply_level()))
        )
    assert abs(budgets[0] - budgets[1]) <= 1


def test_bfv_keys_and_ciphertexts_are_fresh():
    key, other = bfv.SecretKey(), bfv.SecretKey()
    zeros = np.zeros((2, bfv.SLOTS), int)
    ciphertexts = key.encrypt(zeros) + key.encrypt(zeros)
    assert len(set(ciphertexts)) == 4
    reply, mask = bfv.multiply_and_mask(key.public_key(), ciphertexts[:2], zeros)
    assert (key.decrypt(reply) == mask).all()
    # Under another key it is all noise, and a refusal would tell its sender so.
    assert (other.decrypt(reply) != mask).mean() > 0.99
    with pytest.raises(ProtocolError, match="wrong form"):
        key.decrypt(ciphertexts[0])


@pytest.mark.parametrize(
    ("rows", "columns", "folds", "strips"), [(1, 1, 1, 1), (30, 40, 1, 3), (99, 3, 2, 1)]
)
def test_column_products_equal_plain_arithmetic(monkeypatch, rows, columns, folds, strips):
    # Few rows then make several folds, products, messages and tasks.
    monkeypatch.setattr(column_products, "_FEWEST_FOLDED_ROWS", 40)
    monkeypatch.setattr(column_products, "_ROWS_PER_PRODUCT", 20)
    monkeypatch.setattr(column_products, "_ROWS_PER_MESSAGE", 8)
    monkeypatch.setattr(column_products, "_TERMS_PER_TASK", 2500)
    owned = np.random.default_rng(0).integers(-2048, 2048, (rows, columns))
    multipliers = shares.signed(shares.uniform(rows, 3))
    layout = Layout(2048, rows, columns, 2048, MODULUS)
    assert (layout.folds, layout.strips) == (folds, strips)

    def owner(hosts, workers):
        own, messages = layout.encrypt(owned, workers)
        hosts[0].send_all(messages)
        return own.share(layout.receive_products(hosts[0], 3), 3, workers)

    def multiplier(guest, workers):
        theirs = layout.multiplier(layout.receive_columns(guest), workers)
        masked, share = theirs.multiply(multipliers, workers)
        guest.send_all(masked)
        return share

    expected = (multipliers.T.astype(object) @ owned.astype(object)) % MODULUS
    assert shares.add(*run_roles(owner, multiplier)).tolist() == expected.tolist()


def test_a_product_is_rerandomised():
    layout, workers = Layout(2048, 4, 1, 10, 10), Workers()
    own, messages = layout.encrypt(np.ones((4, 1), int), workers)
    theirs = column_products.Multiplier(layout, messages, workers)
    public = own._key.public
    results = [theirs.multiply(np.ones((4, 1), int), workers)[0][0].ciphertexts for _ in range(2)]
    # Modulo n, a ciphertext is its randomness alone.
    assert len({public.ciphertexts_from_bytes(data, 1)[0] % public.n for data in results}) == 2


def test_columns_beyond_their_agreed_size_are_refused():
    with pytest.raises(EncodingError, match="overflow"):
        Layout(2048, 4, 1, 10, 10).encrypt(np.full((4, 1), 11), Workers())


def test_bfv_parameters_below_128_bit_security_are_refused(monkeypatch):
    monkeypatch.setattr(bfv, "_DROPPED_PRIME_BITS", [60] * 6)
    with pytest.raises(RuntimeError, match="SEAL refused"):
        bfv._checked_context(bfv._parameters(), all_levels=False)
