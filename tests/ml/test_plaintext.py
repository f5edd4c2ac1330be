"""The shared losses, FM and Adam, against scikit-learn and torch's automatic differentiation."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import metrics

from vfl._ml import fm
from vfl._ml.fm import adam
from vfl._ml.losses import LOGISTIC, LOSSES, POISSON, SQUARED, TAYLOR

RANDOM = np.random.default_rng(0)
SCORES, WEIGHTS = RANDOM.normal(size=(40, 3)), RANDOM.uniform(0.5, 2, (40, 3))
TARGETS = RANDOM.integers(0, 2, (40, 3)).astype(float)


def derivative(function, at):
    return (function(at + 1e-5) - function(at - 1e-5)) / 2e-5


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_loss_agrees_with_its_derivatives_and_its_link(loss):
    slopes = derivative(lambda s: loss.value(s, TARGETS, WEIGHTS), SCORES)
    assert_allclose(loss.gradient(SCORES, TARGETS, WEIGHTS), slopes, atol=1e-7)
    curvatures = derivative(lambda s: loss.gradient(s, TARGETS), SCORES)
    assert_allclose(loss.hessian(SCORES), curvatures, atol=1e-7)
    assert loss.hessian(np.zeros(1)) == loss.typical_curvature
    assert loss.quadratic == (np.ptp(loss.hessian(SCORES)) == 0)
    assert_allclose(loss.link(loss.inverse_link(SCORES)), SCORES)
    at_best = loss.gradient(loss.best_intercept(TARGETS, WEIGHTS), TARGETS, WEIGHTS)
    assert_allclose(at_best.sum(axis=0), 0, atol=1e-12)


def test_the_losses_are_scikit_learns():
    s, y = SCORES.ravel(), TARGETS.ravel()
    assert_allclose(LOGISTIC.value(s, y).mean(), metrics.log_loss(y, 1 / (1 + np.exp(-s))))
    assert_allclose(2 * SQUARED.value(s, y).mean(), metrics.mean_squared_error(y, s))
    deviance = 2 * (POISSON.value(s, y + 1) - POISSON.value(np.log(y + 1), y + 1)).mean()
    assert_allclose(deviance, metrics.mean_poisson_deviance(y + 1, np.exp(s)))
    assert_allclose(TAYLOR.gradient(s / 100, y), LOGISTIC.gradient(s / 100, y), atol=1e-6)


def pairwise_scores(x, weights):
    factors = weights[:-1, :, 1:]
    pairs = torch.einsum("iok,jok->oij", factors, factors).triu(1)
    return weights[-1, :, 0] + x @ weights[:-1, :, 0] + torch.einsum("ri,oij,rj->ro", x, pairs, x)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("factors", [0, 2])
def test_the_fm_is_its_sum_over_pairs(form, factors):
    random = np.random.default_rng(1)
    x = random.normal(size=(40, 5)) * (random.random((40, 5)) < 0.7)
    weights = random.normal(size=(6, 3, 1 + factors))
    expected = pairwise_scores(torch.tensor(x), torch.tensor(weights)).numpy()
    jacobian = torch.func.jacrev(pairwise_scores, 1)(torch.tensor(x), torch.tensor(weights)).numpy()

    terms = fm.PartialScore.of(form(x), weights)
    assert_allclose(terms.scores, expected, atol=1e-12)
    gradient = fm.gradient(form(x), weights, terms, SCORES)
    assert_allclose(gradient, np.tensordot(SCORES, jacobian), atol=1e-12)
    norms, exact = fm.squared_gradient_norms(x, weights, terms), (jacobian**2).sum(axis=(2, 3, 4))
    assert_allclose(norms, exact, rtol=1e-6)
    assert (norms >= exact * (1 - 1e-14)).all()  # Clipping for DP rests on this.


def test_adam_takes_torchs_steps():
    theirs = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([theirs], lr=1, betas=(0.9, 0.99))
    ours, mean, mean_square = np.zeros((3, 3))
    for step, gradient in enumerate(SCORES, 1):
        theirs.grad = torch.tensor(gradient)
        optimizer.step()
        direction, mean, mean_square = adam(gradient, mean, mean_square, step, 0.99)
        ours -= direction
    assert_allclose(ours, theirs.detach().numpy())
