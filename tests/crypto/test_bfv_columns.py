import errno
import tempfile

import numpy as np
import pytest
from scipy import sparse

from tests.support import run_roles
from vfl_crypto import bfv_columns, bfv_pads, shares, spool
from vfl_crypto.errors import Error
from vfl_crypto.padded_sums import Places
from vfl_crypto.shares import MODULUS
from vfl_crypto.spool import Spool
from vfl_crypto.workers import Workers


@pytest.mark.parametrize(
    ("rows", "columns", "usual", "lanes", "tiles"),
    [(1, 1, 1, 16384, 1), (50, 1000, 1, 1, 4), (900, 20, 7, 3, 4)],
)
def test_bfv_products_equal_plain_arithmetic(monkeypatch, rows, columns, usual, lanes, tiles):
    # Few rows then make several replies and tasks.
    monkeypatch.setattr(bfv_columns, "_CIPHERTEXTS_PER_REPLY", 2)
    monkeypatch.setattr(bfv_columns, "_PRODUCTS_PER_TASK", 4)
    owned, multipliers = shares.uniform(rows, columns), shares.signed(shares.uniform(rows, 4))
    layout = bfv_columns.Layout(rows, columns, usual)
    assert (layout.lanes, layout.tiles) == (lanes, tiles)

    def owner(hosts, workers):
        own, messages = layout.encrypt(owned, workers)
        hosts[0].send_all(messages)
        return own.share(layout.receive_products(hosts[0], 4), 4, workers)

    def multiplier(guest, workers):
        theirs = layout.multiplier(layout.receive_columns(guest), workers)
        masked, share = theirs.multiply(multipliers, workers)
        guest.send_all(masked)
        return share

    expected = (multipliers.T.astype(object) @ owned.astype(object)) % MODULUS
    assert shares.add(*run_roles(owner, multiplier)).tolist() == expected.tolist()


def test_every_layout_of_a_job_spends_one_budget(monkeypatch):
    monkeypatch.setattr("vfl_crypto.bfv.privacy_margin_bits", lambda products: 45 - products)
    workers, ones = Workers(), np.ones((3, 1), int)
    first = bfv_columns.Layout(3, 1, 1)
    _, messages = first.encrypt(ones, workers)
    first.multiplier(messages, workers).multiply(ones, workers)
    second = bfv_columns.Layout(3, 1, 1, first.budget)
    with pytest.raises(Error, match="keep private"):
        second.multiplier(messages, workers).multiply(ones, workers)


def test_bfv_pads_give_shares_of_sums_within_and_across_batches():
    weights = np.random.default_rng(0).integers(-1000, 1000, (3, 30))
    weights[0, 12:] = weights[1, :12] = 0
    places = Places(3, [np.array([[0, 2], [1, 2]]), np.array([[0], [1]])])
    layout = bfv_pads.Layout([slice(0, 12), slice(12, 30)], 8, [1, 4], usual_sums=[2, 1])

    def holder(hosts, workers):
        own = layout.holder([places], workers)
        hosts[0].send_all([own.offer, *own.draw_pads()])
        own.decrypt(0, layout.receive_sums(hosts[0], places))
        return own.pads.take(20), own.shares[0].take(20)

    def owner(guest, workers):
        own = layout.owner(sparse.csr_array(weights), places, layout.receive_key(guest), workers)
        guest.send_all(own.sum_pads(layout.receive_pads(guest)))
        return own.shares.take(20)

    (pads, first), second = run_roles(holder, owner)
    assert len(np.unique(pads)) == 30 * 20
    expected = weights.astype(object) @ pads % MODULUS
    expected[2, np.arange(20) % 5 > 0] = 0  # That sum needs the first kind alone.
    assert shares.add(first, second).tolist() == expected.tolist()


def test_a_spool_moves_to_a_nameless_file_and_can_be_read_in_any_order(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "_BYTES_IN_MEMORY", 10)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = Spool(bytes, [b"a" * 8, b""])
    assert kept[0] == b"a" * 8
    kept.append(b"c" * 20)
    assert list(kept) == list(kept) == [b"a" * 8, b"", b"c" * 20]
    assert kept._file._rolled
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile.SpooledTemporaryFile, "write", full)
    with pytest.raises(Error, match=r"No space left.*TMPDIR"):
        Spool(bytes, [b"a"])
