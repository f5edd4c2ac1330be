import numpy as np
import pytest
from scipy.special import expit

from vfl._party import MAX_ROWS
from vfl._vertical.scales import Scales
from vfl._vertical.sigmoid import Interpolation, SineSeries, agreed_bound, coarse_bound
from vfl_crypto import shares


def scores_within(*sizes):
    generator = np.random.default_rng(0)
    return [size * np.r_[1, -1, generator.uniform(-1, 1, 5000)] for size in sizes]


@pytest.mark.parametrize("sizes", [(0, 0), (2, 4), (16, 10), (500, 8), (8, 500), (90, 90)])
def test_interpolation_is_the_sigmoid(sizes):
    guest, host = scores_within(*sizes)
    expansion = Interpolation(agreed_bound(coarse_bound(guest), [coarse_bound(host)]))
    found = 0.5 + (expansion.guest_factors(guest) * expansion.host_factors(host)).sum(axis=1)
    assert np.abs(found - expit(guest + host)).max() < 5e-5
    assert expansion.terms < 2.2 * (1.5 * min(sizes) + 13) + 4


@pytest.mark.parametrize("sizes", [(0, 0, 0), (16, 8, 4), (2, 500, 4), (90, 90, 90)])
def test_the_sine_series_is_the_sigmoid_on_shares(sizes):
    scores = scores_within(*sizes)
    guest, *hosts = map(coarse_bound, scores)
    series = SineSeries(agreed_bound(guest, hosts))
    mask = shares.uniform(len(scores[0]))
    rest = shares.add(*map(series.phases, scores), -mask)
    found = 0.5 + (series.guest_factors(mask) * series.host_factors(rest)).sum(axis=1)
    assert np.abs(found - expit(sum(scores))).max() < 5e-5


def test_the_bound_is_coarse():
    assert {coarse_bound(np.array([score])) for score in (11.4, -13, 16)} == {16}


@pytest.mark.parametrize("rows", [2, 200, 1024, 1025, 24_000, MAX_ROWS])
def test_every_job_size_has_headroom(rows):
    exact, taylor = Scales(rows, 2048, "logistic"), Scales(rows, 2048, "taylor")
    assert exact.guest_factor.bits + exact.host_factor.bits == exact.residual.bits
    assert exact.feature.bits + exact.residual.bits == exact.gradient.bits
    for sums in (exact.gradient, exact.cross_product, taylor.cross_product):
        assert rows < sums.limit < shares.MODULUS / 2 / 2**sums.bits
