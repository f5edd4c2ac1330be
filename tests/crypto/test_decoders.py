"""Whatever bytes arrive, a decoder gives the right value or one of vfl's own errors."""

import contextlib
import math
import struct

import msgspec
import numpy as np
import pytest
import tenseal
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tenseal import sealapi as seal

from vfl_crypto import bfv, shares
from vfl_crypto.channel import decode, unpack_array
from vfl_crypto.errors import Error, ProtocolError
from vfl_crypto.paillier.batches import PaillierKey
from vfl_crypto.paillier.keys import PublicKey
from vfl_crypto.paillier.multiexp import Bases
from vfl_crypto.shares import MODULUS
from vfl_crypto.sums import shamir
from vfl_crypto.sums.rounds import pack_records, unpack_records
from vfl_crypto.sums.schemes import Ckks

tails = st.sampled_from([b"", b"", b"", b"\0", b"\xff" * 3])


def outcome(decoder, *arguments):
    """The value, or None for a refusal. Any other exception fails the test."""
    with contextlib.suppress(ProtocolError):
        return decoder(*arguments)


@st.composite
def damaged(draw, valid):
    """Mostly near the start, where the headers are."""
    at = draw(st.integers(0, min(130, len(valid) - 1)) | st.integers(0, len(valid) - 1))
    flipped = bytes([valid[at] ^ 1 << draw(st.integers(0, 7))])
    other, rest = draw(st.binary(max_size=8)), valid[at + 1 :]
    return valid[:at] + draw(st.sampled_from([flipped + rest, other + rest, other]))


@given(st.data())
def test_a_message_decodes_only_to_what_its_bytes_say(data):
    valid = msgspec.msgpack.encode(PaillierKey(b"0123456789"))
    sent = data.draw(damaged(valid) | st.binary())
    if message := outcome(decode, sent, PaillierKey):
        assert message.modulus == msgspec.msgpack.decode(sent)["modulus"]


@given(st.lists(st.floats(), max_size=4), tails, st.sampled_from([0, 0, 1]))
@example([1.0, math.inf], b"", 0)
@example([math.nan], b"", 0)
def test_an_array_is_read_only_if_finite_and_of_the_agreed_size(values, tail, missing):
    data = struct.pack(f"<{len(values)}d", *values) + tail
    found = outcome(lambda: unpack_array(data, "<f8", len(values) + missing, 1).tolist())
    valid = not tail and not missing and all(map(math.isfinite, values))
    assert found == ([[value] for value in values] if valid else None)


@given(st.lists(st.integers(0, MODULUS - 1) | st.integers(0, 2**64 - 1), max_size=3), tails)
@example([MODULUS - 1, 0], b"")
@example([2**63], b"")
def test_shares_are_read_only_if_below_the_modulus(values, tail):
    data = struct.pack(f"<{len(values)}Q", *values) + tail
    found = outcome(lambda: shares.from_bytes(data, len(values)).tolist())
    assert found == (values if not tail and max(values, default=0) < MODULUS else None)


@given(st.lists(st.sampled_from([0, 1, 2, 256, 1023]), max_size=5), st.integers(0, 3), st.data())
def test_records_are_read_only_if_whole_and_from_distinct_allowed_clients(clients, width, data):
    records = [(c, data.draw(st.binary(min_size=width, max_size=width))) for c in clients]
    tail, allowed = data.draw(st.sampled_from([b"", b"", b"\0"])), {0, 1, 256, 1023}
    sent = b"".join(struct.pack(">H", client) + record for client, record in records) + tail
    valid = not tail and len(allowed.intersection(clients)) == len(clients)
    assert outcome(unpack_records, sent, width, allowed) == (dict(records) if valid else None)
    if valid:
        assert unpack_records(pack_records(dict(records)), width, allowed) == dict(records)


@given(st.integers(0, 2**264 - 1), st.integers(0, 2**264 - 1))
@example(2**255, 0)
@example(2**255, 1)
def test_any_two_shamir_shares_give_their_lines_secret_if_it_fits(first, second):
    secret = (2 * first - second) % shamir.PRIME
    found = outcome(shamir.combine, {0: first.to_bytes(33), 1: second.to_bytes(33)}, 2)
    assert found == (secret.to_bytes(32) if secret < 2**256 else None)


@given(st.data())
def test_a_paillier_key_is_read_only_if_of_a_listed_size_with_no_small_factor(key, data):
    valid = key.public.to_bytes()
    sent = data.draw(st.just(valid) | damaged(valid) | st.binary(min_size=512, max_size=513))
    n = int.from_bytes(sent)
    if n.bit_length() in range(2048, 4097, 256) and all(n % d for d in range(2, 10_000)):
        assert PublicKey.from_bytes(sent).n == n
    else:
        with pytest.raises(Error, match=r"bits is refused|small factor"):
            PublicKey.from_bytes(sent)


@given(st.data(), tails)
def test_paillier_ciphertexts_are_read_only_in_range_and_become_bases_only_if_units(
    key, data, tail
):
    public, n = key.public, key.p * key.q
    edges = st.sampled_from([0, 1, key.p, 3 * key.q, n, n * n - 1, n * n, 2**4096 - 1])
    values = data.draw(st.lists(edges | st.integers(1, n * n), min_size=1, max_size=3))
    sent, count = b"".join(value.to_bytes(512, "little") for value in values) + tail, len(values)
    in_range = not tail and all(0 < value < n * n for value in values)
    assert outcome(public.ciphertexts_from_bytes, sent, count) == (values if in_range else None)
    found = outcome(
        lambda: Bases.from_ciphertexts(public, sent, count).dot(np.eye(count, dtype=int))
    )
    assert found == (values if in_range and math.gcd(math.prod(values), n) == 1 else None)


ONES = np.ones((1, bfv.SLOTS), int)


@pytest.fixture(scope="module")
def bfv_objects():
    key = bfv.SecretKey()
    public, [factors] = key.public_key(), key.encrypt(ONES)
    return key, public, factors, bfv.multiply_and_mask(public, [factors], ONES)[0]


@settings(max_examples=25)
@given(st.integers(0, 300), st.binary(max_size=40))
def test_a_bfv_object_that_is_cut_short_is_refused(bfv_objects, keep, tail):
    key, public, factors, reply = bfv_objects
    assert outcome(key.decrypt, reply[:keep] + tail) is None
    assert outcome(bfv.multiply_and_mask, public[:keep] + tail, [factors], ONES) is None


@settings(max_examples=25)
@given(st.data())
def test_a_damaged_bfv_reply_is_refused_or_decrypts_to_shares(bfv_objects, data):
    key, *_, reply = bfv_objects
    slots = outcome(key.decrypt, data.draw(damaged(reply)))
    assert slots is None or (len(slots) == bfv.SLOTS and 0 <= slots.min() <= slots.max() < MODULUS)


@settings(max_examples=10)
@given(st.data())
def test_damaged_bfv_keys_and_factors_are_refused_or_give_a_reply(bfv_objects, data):
    _, public, factors, _ = bfv_objects
    for key, term in [(data.draw(damaged(public)), factors), (public, data.draw(damaged(factors)))]:
        if result := outcome(bfv.multiply_and_mask, key, [term], ONES):
            bfv._load_ciphertext(result[0], bfv._reply_level())


@pytest.mark.parametrize("change", ["transform_to_ntt", "square"])
def test_a_sound_bfv_reply_of_another_form_is_refused(bfv_objects, change):
    key, *_, reply = bfv_objects
    ciphertext = bfv._load(seal.Ciphertext(), reply)
    getattr(seal.Evaluator(bfv._context()), f"{change}_inplace")(ciphertext)
    with pytest.raises(ProtocolError, match="wrong form"):
        key.decrypt(bfv._save(ciphertext))


def test_an_oversized_bfv_object_is_refused_before_it_is_parsed(bfv_objects):
    key, *_, reply = bfv_objects
    with pytest.raises(ProtocolError, match="oversized"):
        key.decrypt(reply + bytes(2_000_000))


VALUES = np.array([5, -7, 2**40])


@pytest.fixture(scope="module")
def ckks():
    holder = Ckks(None)
    return holder, holder.encrypt(VALUES)


def ckks_sum(holder, *pieces):
    total, *others = (holder.load(piece, 3) for piece in pieces)
    for other in others:
        total = holder.add(total, other)
    return holder.decrypt(total, 3).tolist()


def test_one_changed_bit_in_a_ckks_header_is_refused_or_harmless(ckks):
    holder, valid = ckks
    for at in range(100):
        for bit in (1, 8):
            sent = valid[:at] + bytes([valid[at] ^ bit]) + valid[at + 1 :]
            assert outcome(ckks_sum, holder, sent) in (None, VALUES.tolist())


@given(st.data())
def test_a_damaged_ckks_vector_is_refused_or_harmless(ckks, data):
    holder, valid = ckks
    sent = data.draw(damaged(valid))
    assert outcome(ckks_sum, holder, valid, sent) in (None, (2 * VALUES).tolist())


@settings(max_examples=20)
@given(st.data())
def test_a_damaged_ckks_key_is_refused_or_encrypts(ckks, data):
    if scheme := outcome(Ckks, data.draw(damaged(ckks[0].public_key()))):
        assert scheme.load(scheme.encrypt(VALUES), 3).size() == 6


def test_ckks_vectors_that_cancel_each_others_randomness_are_refused(ckks):
    holder, valid = ckks
    with pytest.raises(ProtocolError):
        ckks_sum(holder, valid, holder.save(-holder.load(valid, 3)))


def test_a_ckks_vector_that_lists_more_parts_than_it_has_is_refused(ckks):
    holder, valid = ckks
    assert valid[:3] == b"\n\x01\x06"  # One part, of six values.
    with pytest.raises(ProtocolError):
        ckks_sum(holder, b"\n\x02\x03\x03" + valid[3:])


@pytest.mark.parametrize(
    ("values", "scale", "complaint"),
    [
        ([1.0] * 4, 2**30, "wrong form"),
        ([1.0] * 6, 2**29, "wrong form"),
        ([0.5] * 6, 2**30, "whole numbers"),
        ([2.0**42] * 6, 2**30, "whole numbers"),
    ],
)
def test_a_sound_ckks_vector_that_no_clients_could_have_made_is_refused(
    ckks, values, scale, complaint
):
    sent = tenseal.ckks_vector(ckks[0]._context, values, scale).serialize()
    with pytest.raises(ProtocolError, match=complaint):
        ckks_sum(ckks[0], sent)


@pytest.mark.parametrize(
    ("primes", "kind", "with_key"),
    [
        ([40, 28], "ASYMMETRIC", True),
        ([40, 40, 28], "ASYMMETRIC", False),
        ([40, 40, 28], "SYMMETRIC", True),
    ],
)
def test_a_ckks_context_of_other_primes_or_with_no_public_key_is_refused(primes, kind, with_key):
    kind = tenseal.ENCRYPTION_TYPE[kind]
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 4096, -1, primes, kind, n_threads=1)
    with pytest.raises(ProtocolError):
        Ckks(context.serialize(with_key, save_galois_keys=False, save_relin_keys=False))
