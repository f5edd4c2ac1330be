import gmpy2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tests.support import run_roles
from vfl_crypto import randomness, shares
from vfl_crypto.errors import EncodingError, ProtocolError
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import MODULUS

SCALE = FixedPoint(bits=20, limit=1000)


def test_the_modulus_is_a_60_bit_prime():
    assert gmpy2.is_prime(MODULUS)
    assert MODULUS.bit_length() == 60


@given(st.floats(-1000, 1000))
def test_a_shared_value_comes_back(value):
    mask = shares.uniform(1)
    assert SCALE.decode(shares.add(SCALE.encode([value]), -mask), mask) == pytest.approx(
        [value], abs=2**-21
    )


@pytest.mark.parametrize("value", [np.int64(0), np.float32(1.5), True, np.uint8(200), -3])
def test_any_real_scalar_is_converted(value):
    assert SCALE.encode(value) == float(value) * 2**20


@pytest.mark.parametrize(
    ("value", "cause"),
    [(np.nan, "NaN"), (-np.inf, "Infinity"), (1001, "limit"), ("1", "real"), (1j, "real")],
)
def test_anything_else_is_refused_by_name(value, cause):
    with pytest.raises(EncodingError, match=cause):
        SCALE.encode([value])


def test_a_scale_without_headroom_cannot_be_made():
    FixedPoint(bits=40, limit=2**18)
    with pytest.raises(EncodingError, match="wrap"):
        FixedPoint(bits=40, limit=2**19)


def test_a_sum_near_the_modulus_is_never_decoded():
    with pytest.raises(EncodingError, match="wrapped"):
        SCALE.decode(np.array([MODULUS // 2]), np.array([5]))


def test_column_products_equal_big_integer_arithmetic():
    columns = np.random.default_rng(0).integers(-(2**28), 2**28, (500, 3))
    share = shares.uniform(500)
    expected = (share.astype(object) @ columns.astype(object)) % MODULUS
    assert shares.weighted_sums(columns.T, share).tolist() == expected.tolist()
    with pytest.raises(EncodingError):
        shares.weighted_sums(columns.T << 10, share)


def test_uniform_shares_fill_the_modulus():
    drawn = shares.uniform(20_000, source=randomness.key_stream(b"fixed", b"test"))
    assert stats.kstest(drawn / MODULUS, "uniform").pvalue > 0.01
    assert stats.chisquare(np.bincount(drawn % 16)).pvalue > 0.01


def test_draws_beyond_the_modulus_are_rejected_and_not_reduced():
    draws = iter([b"\xff" * 8, (5 << 4).to_bytes(8, "little")])
    assert shares.uniform(1, source=lambda size: next(draws)).tolist() == [5]


def test_a_key_stream_depends_on_its_purpose_and_never_repeats():
    first, same, other = (randomness.key_stream(b"k", purpose) for purpose in (b"a", b"a", b"b"))
    start = first(32)
    assert start == same(32)
    assert len({start, first(32), other(32)}) == 3


def test_rotations_are_orthogonal_and_have_no_favoured_sign():
    rotations = np.array([randomness.rotation(3) for _ in range(400)])
    np.testing.assert_allclose(rotations[0] @ rotations[0].T, np.eye(3), atol=1e-12)
    assert np.abs(rotations.mean(axis=0)).max() < 0.2


def test_secret_randomness_ignores_numpy_seeds():
    orders = []
    for _ in range(2):
        np.random.seed(0)
        orders.append(randomness.permutation(50).tolist())
    assert orders[0] != orders[1]
    assert sorted(orders[0]) == list(range(50))


@pytest.mark.parametrize("values", [[-1], [MODULUS], [1, 2]])
def test_received_shares_are_checked(values):
    with pytest.raises(ProtocolError):
        shares.from_bytes(shares.to_bytes(np.array(values)), 1)


class Column(shares.Share, tag="test/column/1"):
    pass


def test_a_matrix_of_shares_crosses_a_column_at_a_time():
    matrix = shares.uniform(4, 3)

    def receive(hosts, workers):
        return shares.receive_columns(hosts[0], Column, 4, 2), hosts[0].receive(Column)

    (first, last), _ = run_roles(receive, lambda peer, _: shares.send_columns(peer, Column, matrix))
    assert first.tolist() == matrix[:, :2].tolist()
    assert last.share == b"".join(value.to_bytes(8, "little") for value in matrix[:, 2].tolist())
    assert repr(last) == "<test/column/1>"
