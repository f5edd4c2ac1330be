"""The guest's search on hard tables, with plain arithmetic in place of the encrypted pass."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import expit

from tests.support import made_table
from vfl._base.floors import Floors
from vfl._data.labels import Labels
from vfl._data.party import Party
from vfl._ml.outputs import Outputs
from vfl._vertical.job.leverage import principal_axes
from vfl._vertical.linear import acceleration
from vfl._vertical.linear.iterative_training import start_searches
from vfl._vertical.linear.planning import Agreement, Terms
from vfl._vertical.linear.whitening import Block
from vfl._vertical.mpc.interpolation import Interpolation, coarse_span, telling_span

ROWS = 4100


def block_of(values, penalty, *, intercept):
    features = SimpleNamespace(matrix=(values - values.mean(axis=0)) / values.std(axis=0))
    variances, axes = principal_axes(features.matrix)
    return Block(
        features, axes / np.sqrt(variances + 4 * penalty / ROWS), penalty, intercept=intercept
    )


def search(guests, hosts, label, penalty):
    """Return the passes, and the scores at the end."""
    party = Party("bank", made_table(ROWS).assign(y=label), "id", "y")
    outputs = Outputs.of_classes(Labels.read(party))
    own, theirs = (
        block_of(guests, penalty, intercept=True),
        block_of(hosts, penalty, intercept=False),
    )
    terms = Terms("logistic", 2048, penalty, 1, False, 1.0, 200, Floors())
    plan = Agreement(terms, own.features, own.width - 1, [theirs.width])
    matrix = np.hstack([own.matrix, theirs.matrix])
    penalties = block_diag(own.penalty_hessian, theirs.penalty_hessian)
    correlations = (matrix.T @ matrix + 4 * penalties) / ROWS
    start = outputs.null_model().residuals.T @ matrix
    [state] = start_searches(outputs, correlations, start, plan.scales(), lasso=False)
    accelerator = acceleration.Accelerator(plan, own, outputs.weights[:, 0], correlations)
    while not state.is_settled(0 * correlations) and state.passes < 80:
        error, gradient_error = accelerator.sigmoid_error(state, state.decrement)
        ours, others = plan.by_party(weights := state.proposal())
        a, b = own.matrix @ ours, theirs.matrix @ others
        sigmoids = expit(a + b)
        if gradient_error:
            spans = telling_span(coarse_span(a), coarse_span(b)), coarse_span(b)
            short = Interpolation.within(error, *spans)
            sigmoids = (short.guest_factors(a) * short.host_factors(b)).sum(axis=1)
        state.update(matrix.T @ (sigmoids - label) + penalties @ weights, gradient_error)
        accelerator.estimate_hessian(state)
    return state.passes, matrix @ state.proposal()


@pytest.mark.parametrize(
    ("spread", "shift", "penalty", "held_by_both"),
    [(1, -1, 1, 0), (10, 0, 1, 0), (30, 0, 1, 8), (0.5, -4.5, 1000, 0)],
    ids=["usual", "separated", "the same columns", "rare and penalised"],
)
def test_the_accelerations_reach_the_same_optimum_and_never_much_later(
    monkeypatch, spread, shift, penalty, held_by_both
):
    generator = np.random.default_rng(0)
    guests, hosts = generator.normal(size=(2, ROWS, 8))
    hosts[:, :held_by_both] = guests[:, :held_by_both]
    scores = np.hstack([guests, hosts]) @ generator.normal(size=16)
    label = 1 * (generator.random(ROWS) < expit(spread * scores / scores.std() + shift))
    passes, found = search(guests, hosts, label, penalty)
    monkeypatch.setattr(acceleration, "_FEWEST_ROWS", ROWS + 1)
    plain_passes, expected = search(guests, hosts, label, penalty)
    assert passes <= plain_passes + 2 < 80
    assert np.abs(expit(found) - expit(expected)).max() < 1e-3
