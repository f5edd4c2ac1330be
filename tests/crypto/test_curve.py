"""Hashing and X25519 against the RFCs' vectors, and against plain affine arithmetic."""

import hashlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import outside_data
from vfl_crypto.blinding import DOMAIN, BlindingKey, cut
from vfl_crypto.errors import ProtocolError
from vfl_crypto.hash_to_curve import expand_message_xmd, hash_to_curve, is_on_curve

P, A = 2**255 - 19, 486662


def square_root(x):
    guess = pow(x, (P + 3) // 8, P)
    return next((r for r in (guess, guess * pow(2, (P - 1) // 4, P) % P) if r * r % P == x), None)


def v_at(u):
    return square_root((u**3 + A * u * u + u) % P)


def add(first, second):
    if first is None:
        return second
    (u1, v1), (u2, v2) = first, second
    if first == second:
        slope = (3 * u1 * u1 + 2 * A * u1 + 1) * pow(2 * v1, -1, P)
    else:
        slope = (v2 - v1) * pow(u2 - u1, -1, P)
    u = (slope * slope - A - u1 - u2) % P
    return u, (slope * (u1 - u) - v1) % P


def multiply(scalar, point):
    total = None
    for bit in bin(scalar)[2:]:
        total = add(total, total)
        total = add(total, point) if bit == "1" else total
    return total


def plain_hash(message, domain):
    def sha(data):
        return hashlib.sha512(data + domain + bytes([len(domain)])).digest()

    b0 = sha(bytes(128) + message + b"\x00\x60\x00")
    b1 = sha(b0 + b"\x01")
    uniform = b1 + sha(bytes(x ^ y for x, y in zip(b0, b1, strict=True)) + b"\x02")
    points = []
    for chunk in (uniform[:48], uniform[48:96]):
        u = -A * pow(1 + 2 * int.from_bytes(chunk) ** 2, -1, P) % P
        u, odd = (u, 1) if v_at(u) is not None else ((-u - A) % P, 0)
        points.append((u, v_at(u) if v_at(u) % 2 == odd else P - v_at(u)))
    return multiply(8, add(*points))


def vectors(name):
    return json.loads(outside_data(f"vectors/{name}.json").read_text())


@settings(max_examples=12)
@given(st.binary(max_size=200), st.binary(min_size=32, max_size=32))
def test_blinding_equals_the_plain_implementation(message, scalar):
    point = plain_hash(message, DOMAIN)
    assert hash_to_curve(message, DOMAIN) == point[0].to_bytes(32, "little")
    clamped = int.from_bytes(scalar, "little") & (2**254 - 8) | 2**254
    expected = multiply(clamped, point)[0].to_bytes(32, "little")
    assert BlindingKey(scalar).blind([message]) == expected


def test_hashing_passes_rfc_9380_vectors():
    suite = vectors("curve25519_XMD-SHA-512_ELL2_RO_")
    assert len(suite["vectors"]) == 5
    for case in suite["vectors"]:
        point = hash_to_curve(case["msg"].encode(), suite["dst"].encode())
        assert int.from_bytes(point, "little") == int(case["P"]["x"], 16)


def test_expansion_passes_rfc_9380_vectors():
    suite = vectors("expand_message_xmd_SHA512_38")
    assert len(suite["tests"]) == 10
    for case in suite["tests"]:
        length = int(case["len_in_bytes"], 16)
        output = expand_message_xmd(case["msg"].encode(), suite["DST"].encode(), length)
        assert output.hex() == case["uniform_bytes"]


def test_x25519_passes_rfc_7748_vectors():
    suite = vectors("x25519")
    for case in suite["scalar_mult"]:
        [output] = BlindingKey(bytes.fromhex(case["scalar"])).multiply([bytes.fromhex(case["u"])])
        assert output.hex() == case["output"]
    scalar = point = bytes.fromhex(suite["iterated"]["start"])
    for _ in range(1000):
        scalar, point = BlindingKey(scalar).multiply([point])[0], scalar
    assert scalar.hex() == suite["iterated"]["1000"]


ORDER_EIGHT = 325606250916557431795983626356110631294008115727848805560023387167927233504
ON_THE_TWIST = 2


@pytest.mark.parametrize("u", [0, 1, P - 1, P, P + 9, ORDER_EIGHT, ON_THE_TWIST])
def test_low_order_and_foreign_points_are_refused(u):
    with pytest.raises(ProtocolError):
        BlindingKey().tag(u.to_bytes(32, "little"))


scalars = st.binary(min_size=32, max_size=32)


@settings(max_examples=25)
@given(st.lists(st.binary(max_size=20), unique=True, max_size=3), scalars, scalars)
def test_two_blindings_commute_and_keep_ids_apart(ids, first, second):
    ours, theirs = BlindingKey(first), BlindingKey(second)
    tags = ours.tag(theirs.blind(ids))
    assert tags == theirs.tag(ours.blind(ids))
    assert len(set(cut(tags, 12))) == len(ids)


@given(scalars.map(lambda data: data[:31] + bytes([data[31] % 128])) | st.binary(min_size=1))
def test_any_bytes_are_tagged_only_if_they_are_points_of_the_curve(data):
    us = [int.from_bytes(point, "little") for point in cut(data, 32)]
    on_curve = [u < P and bool(v_at(u)) for u in us]
    assert list(map(is_on_curve, cut(data, 32))) == on_curve
    if len(data) % 32 == 0 and all(on_curve) and not {1, ORDER_EIGHT} & set(us):
        assert len(BlindingKey().tag(data)) == 12 * len(us)
    else:
        with pytest.raises(ProtocolError):
            BlindingKey().tag(data)
