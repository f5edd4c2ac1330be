"""Base oblivious transfers (OTs) and their IKNP extension, each against a plain reference."""

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import run_roles
from vfl._session.recording import recorded_views
from vfl_crypto.blinding import cut
from vfl_crypto.channel import Channel, decode
from vfl_crypto.errors import ProtocolError
from vfl_crypto.hash_to_curve import A, P
from vfl_crypto.ot import base, extension, iknp

GROUP_ORDER = 2**252 + 27742317777372353535851937790883648493


def made_bytes(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def aes(key, data, mode=None):
    return Cipher(algorithms.AES(bytes(key)), mode or modes.ECB()).encryptor().update(data)


def xor(one, other):
    return bytes(a ^ b for a, b in zip(one, other, strict=True))


def extension_ends(width, seed=0):
    seeds, choices = made_bytes(2, width, 16, seed=seed), made_bytes(width, seed=seed + 1) < 128
    chosen = seeds[choices * 1, range(width)]
    return extension.ExtensionReceiver(*seeds), extension.ExtensionSender(choices, chosen), seeds


@settings(max_examples=12)
@given(st.sampled_from([32, 128, 480]), st.integers(1, 100))
def test_a_rows_bits_come_from_each_seeds_aes_stream(width, count):
    receiver, _, seeds = extension_ends(width)
    own, _ = receiver.encode(made_bytes(count, width // 8))
    streams = [list(aes(seed, bytes(16), modes.CTR(bytes(16)))) for seed in seeds[0]]
    columns = np.unpackbits(np.array(streams, np.uint8), axis=1, bitorder="little")
    assert (np.unpackbits(own, axis=1, bitorder="little") == columns.T[:count]).all()


@settings(max_examples=8)
@given(st.lists(st.integers(0, 70) | st.just(extension.ROWS_IN_CACHE + 1), max_size=4))
def test_extended_rows_differ_by_the_selected_bits_and_never_recur(counts):
    receiver, sender, _ = extension_ends(128)
    seen = []
    for count in counts:
        words = made_bytes(count, 16)
        own, masked = receiver.encode(words)
        assert (sender.select(masked) ^ own == words & sender.secret).all()
        seen += [*cut(own.tobytes(), 16), *cut((masked ^ words).tobytes(), 16)]
    assert len(set(seen)) == len(seen)


def test_the_receiver_gets_the_pad_that_it_chose_and_all_pads_differ(monkeypatch):
    monkeypatch.setattr(iknp, "BATCH", 64)
    choices = made_bytes(200) < 128
    chosen, (zeros, ones) = run_roles(
        lambda hosts, _: iknp.Receiver(*hosts).choose(choices),
        lambda guest, _: iknp.Sender(guest).offer(len(choices)),
    )
    assert (chosen == np.where(choices[:, None], ones, zeros)).all()
    assert len(np.unique([zeros, ones, zeros ^ ones])) == 3 * zeros.size


def test_the_iknp_hash_is_the_papers_and_takes_the_row_as_its_tweak():
    key, row = bytes(range(16)), made_bytes(1, 16)
    once = aes(key, row.tobytes())
    expected = [xor(aes(key, xor(once, at.to_bytes(16, "little"))), once) for at in range(300)]
    assert iknp._hashed(key, row.repeat(300, axis=0)).tobytes() == b"".join(expected)


def has_prime_order(point):
    """By a Montgomery ladder on plain integers."""
    u, p = int.from_bytes(point, "little"), int(P)
    low, high = (1, 0), (u, 1)
    for bit in map(int, f"{GROUP_ORDER:b}"):
        (x, z), (x2, z2) = (high, low) if bit else (low, high)
        total = (x * x2 - z * z2) ** 2 % p, u * (x * z2 - z * x2) ** 2 % p
        double = (x * x - z * z) ** 2 % p, 4 * x * z * (x * x + int(A) * x * z + z * z) % p
        low, high = (total, double) if bit else (double, total)
    return low[1] == 0


def test_neither_point_of_a_pair_stands_out_by_its_order():
    with recorded_views() as views:
        run_roles(lambda hosts, _: base.send_seeds(*hosts), lambda g, _: base.receive_seeds(g))
    points = cut(decode(views["guest"][0].data, base.PointPairs).points, 32)
    assert all(map(has_prime_order, points[:24]))
    assert not has_prime_order((4).to_bytes(32, "little"))


@pytest.mark.parametrize("kind", [base.PointPairs, base.SenderKey])
@pytest.mark.parametrize(("u", "complaint"), [(1, "low order"), (2, "not on the curve")])
def test_a_bad_point_is_refused(monkeypatch, kind, u, complaint):
    def send(self, message, send=Channel.send):
        if isinstance(message, kind):
            points = getattr(message, *kind.__struct_fields__)
            message = kind(points[:-32] + u.to_bytes(32, "little"))
        send(self, message)

    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(ProtocolError, match=complaint):
        run_roles(lambda hosts, _: base.send_seeds(*hosts), lambda g, _: base.receive_seeds(g))
