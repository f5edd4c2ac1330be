import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.special import expit

from vfl._data.party import MAX_ROWS
from vfl._ml.losses import LOGISTIC, TAYLOR
from vfl._vertical.linear.scales import Scales
from vfl._vertical.mpc.interpolation import Interpolation, coarse_span, telling_span
from vfl._vertical.mpc.sigmoid import MAX_BOUND, SineSeries, coarse_bound
from vfl_crypto import shares


def scores_within(*sizes):
    generator = np.random.default_rng(0)
    return [size * np.r_[1, -1, generator.uniform(-1, 1, 5000)] for size in sizes]


def interpolated(guest, host, error):
    """Every pair of scores, with the host's side built from what it is sent."""
    theirs = coarse_span(host)
    span = telling_span(coarse_span(guest), theirs)
    ours = Interpolation.within(error, span, theirs)
    weights = Interpolation(span, theirs, ours.terms).host_factors(host)
    assert np.abs(weights).max() < 2
    return ours.guest_factors(guest) @ weights.T, ours.terms


@settings(max_examples=30)
@given(st.lists(st.integers(0, 11), min_size=4, max_size=4), st.sampled_from([5e-5, 1e-3, 0.03]))
@example([18, 18, 6, 6], 5e-5)
@example([6, 6, 18, 18], 5e-5)
@example([13, 13, 13, 13], 5e-5)
def test_interpolation_is_the_sigmoid(halves, error):
    a, b, c, d = 0.999 * 2 ** (np.array(halves) / 2)
    guest, host = np.linspace(-a, b, 700), np.linspace(-c, d, 700)
    found, _ = interpolated(guest, host, error)
    assert np.abs(found - expit(guest[:, None] + host)).max() < error


@pytest.mark.parametrize(("a", "b", "c", "d"), [(16, 1, 11.3, 5.6), (8, 8, 8, 8), (1, 1, 1, 1)])
def test_interpolation_is_as_short_as_the_kernels_svd(a, b, c, d):
    guest, host = np.linspace(-a, b, 150), np.linspace(-c, d, 150)
    kernel, (_, terms) = expit(guest[:, None] + host), interpolated(guest, host, 5e-5)
    left, sizes, right = np.linalg.svd(kernel)
    fewer = terms - 2
    assert np.abs(left[:, :fewer] * sizes[:fewer] @ right[:fewer] - kernel).max() > 5e-5


def test_interpolation_covers_any_guest_if_the_host_is_within_the_limit():
    host = -MAX_BOUND, MAX_BOUND
    guest = telling_span((-2 * MAX_BOUND, 2 * MAX_BOUND), host)
    assert Interpolation.covers(guest, host)
    assert not Interpolation.covers(guest, (-2 * MAX_BOUND, 1))


@pytest.mark.parametrize("sizes", [(0, 0, 0), (16, 8, 4), (2, 500, 4), (90, 90, 90)])
def test_the_sine_series_is_the_sigmoid_on_shares(sizes):
    scores = scores_within(*sizes)
    series = SineSeries(SineSeries.bound_for(list(map(coarse_bound, scores))))
    mask = shares.uniform(len(scores[0]))
    rest = shares.add(*map(series.phases, scores), -mask)
    found = 0.5 + (series.guest_factors(mask) * series.host_factors(rest)).sum(axis=1)
    assert np.abs(found - expit(sum(scores))).max() < 5e-5


def test_the_bound_is_coarse():
    assert {coarse_bound(np.array([score])) for score in (11.4, -13, 16)} == {16}
    assert coarse_span(np.array([-11.4, -0.2])) == (-16, 1)


@pytest.mark.parametrize("rows", [2, 200, 1024, 1025, 24_000, MAX_ROWS])
def test_every_job_size_has_headroom(rows):
    exact, taylor = Scales(rows, 2048, LOGISTIC), Scales(rows, 2048, TAYLOR)
    assert exact.guest_factor.bits + exact.host_factor.bits == exact.residual.bits
    assert exact.feature.bits + exact.residual.bits == exact.gradient.bits
    for sums in (exact.gradient, exact.cross_product, taylor.cross_product):
        assert rows < sums.limit < shares.MODULUS / 2 / 2**sums.bits
