"""The noise cannot be seeded, so each statistical check fails by chance once in a million runs."""

import math
from fractions import Fraction

import numpy as np
import opendp.prelude as opendp
import pytest
from scipy import stats

from vfl_crypto import discrete_gaussian

CHANCE = 1e-6


def fit_to_the_exact_distribution(samples, variance):
    reach = math.ceil(3.5 * math.sqrt(variance))
    support = np.arange(-40 * reach, 40 * reach + 1)
    chances = np.bincount(
        support.clip(-reach, reach) + reach, np.exp(-(support**2) / (2 * variance))
    )
    counts = np.bincount(samples.clip(-reach, reach) + reach, minlength=len(chances))
    return stats.chisquare(counts, chances / chances.sum() * len(samples)).pvalue


@pytest.mark.parametrize("variance", [0.3, 1, 3.9, 250])
def test_samples_have_the_exact_distribution_and_not_a_rounded_normal_ones(variance):
    samples = discrete_gaussian.sample(500_000, variance)
    assert samples.dtype == np.int64
    assert fit_to_the_exact_distribution(samples, variance) > CHANCE
    assert fit_to_the_exact_distribution(samples, 1.03 * variance) < CHANCE


@pytest.mark.parametrize("scale", [1.5, 3e7])
def test_samples_are_like_opendps(scale):
    opendp.enable_features("contrib")
    space = opendp.vector_domain(opendp.atom_domain(T="i64")), opendp.l2_distance(T="i64")
    theirs = opendp.m.make_gaussian(*space, scale)([0] * 20_000)
    ours = discrete_gaussian.sample(200_000, scale**2)
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue > CHANCE
    assert stats.ks_2samp(ours * 1.2, theirs, method="asymp").pvalue < CHANCE


def test_the_lowest_bits_of_wide_noise_are_uniform():
    samples = discrete_gaussian.sample(200_000, 2.0**95)
    assert stats.chisquare(np.bincount(samples % 256)).pvalue > CHANCE
    assert samples.var() == pytest.approx(2.0**95, rel=0.02)


def test_the_exact_comparison_gives_the_same_distribution(monkeypatch):
    monkeypatch.setattr(discrete_gaussian, "_TIE", 2.0)
    assert fit_to_the_exact_distribution(discrete_gaussian.sample(5000, 2), 2) > CHANCE
    # With one bit drawn, a true tie is settled by further bits in the right proportion.
    below = sum(discrete_gaussian._is_below(0, 1, Fraction(1), Fraction(-1)) for _ in range(4000))
    assert stats.binomtest(below, 4000, 2 / math.e).pvalue > CHANCE


@pytest.mark.parametrize("variance", [0, -1, 2.0**-11, 2.0**97, math.nan])
def test_a_variance_out_of_range_is_refused(variance):
    with pytest.raises(ValueError, match="out of range"):
        discrete_gaussian.sample(1, variance)
