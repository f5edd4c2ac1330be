"""L1 and elastic-net fits, against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.preprocessing import scale

import vfl
from tests.support import fit, in_one_process, made_table, parties_of
from vfl._audit.watching import watching
from vfl._base.floors import Floors
from vfl._vertical.linear import proximal_rounds
from vfl._vertical.linear.lasso import OwnPenalty, solve_lasso

FEATURES = ["g0", "g1", "g2", "h0", "h1", "h2", "k0", "k1"]


def with_noise_columns():
    table = made_table()
    table[["g2", "h2"]] = np.random.default_rng(1).normal(size=(len(table), 2))
    return table


def regression_table():
    table = with_noise_columns()
    noise = np.random.default_rng(2).normal(size=len(table))
    return table.assign(y=50 + 9 * (table.g0 - table.h0 + 0.5 * table.k1 + noise))


def assert_same_weights(model, table, expected, tolerance):
    standardised = model.coef_.droplevel("party")[FEATURES] * table[FEATURES].std(ddof=0)
    assert 0 < np.count_nonzero(expected) < len(FEATURES)
    assert (standardised != 0).tolist() == (expected != 0).tolist()
    np.testing.assert_allclose(standardised, expected, atol=tolerance)


def lasso(table, hosts=1, **settings):
    settings = {"alpha": 1.0, "l1_ratio": 1.0, **settings}
    return in_one_process(vfl.HeteroLinearRegression, parties_of(table, hosts), **settings)


@given(st.integers(0, 1000), st.floats(1e-3, 30))
def test_the_local_solver_meets_the_conditions_of_a_minimum(seed, strength):
    generator = np.random.default_rng(seed)
    design, target = generator.normal(size=(6, 9)), 5 * generator.normal(size=6)
    design[:, 8] = design[:, 0]
    weights = solve_lasso(design, target, strength)
    subgradient = (target - design @ weights) @ design / strength
    assert np.abs(subgradient).max() < 1 + 1e-6 and weights[8] == 0
    np.testing.assert_allclose(subgradient[weights != 0], np.sign(weights[weights != 0]), atol=1e-6)


def test_l1_selects_the_columns_that_scikit_learn_does(tmp_path):
    table, settings = with_noise_columns(), {"C": 0.06, "l1_ratio": 1.0}
    model = fit(parties_of(table), **settings)
    reference = LogisticRegression(solver="saga", tol=1e-10, max_iter=10_000, **settings)
    reference.fit(scale(table[FEATURES]), table.y)
    assert_same_weights(model, table, reference.coef_[0], 1e-3)
    expected = reference.predict_proba(scale(table[FEATURES]))
    assert np.abs(model.predict_proba(parties_of(table)).to_numpy() - expected).max() < 1e-3
    assert all("L1 penalty" in " ".join(seen) for seen in model.disclosures_.values())
    model.save(tmp_path)
    assert vfl.load(tmp_path).l1_ratio == 1


@pytest.mark.parametrize(
    ("hosts", "ratio"), [(1, 1.0), pytest.param(2, 0.8, marks=pytest.mark.full_size)]
)
def test_a_linear_regression_matches_elastic_net(hosts, ratio):
    table = regression_table()
    model = lasso(table, hosts, l1_ratio=ratio)
    reference = ElasticNet(l1_ratio=ratio, tol=1e-12).fit(scale(table[FEATURES]), table.y)
    assert_same_weights(model, table, reference.coef_, 1e-3)
    at_means = model.intercept_ + model.coef_.droplevel("party") @ table[FEATURES].mean()
    assert at_means == pytest.approx(reference.intercept_, abs=1e-3)


@pytest.mark.full_size
def test_a_poisson_regression_matches_statsmodels():
    table = with_noise_columns()
    table["y"] = np.random.default_rng(3).poisson(np.exp(1 + 0.3 * table.g0 - 0.2 * table.h0))
    settings = {"alpha": 0.2, "l1_ratio": 0.7}
    model = in_one_process(vfl.HeteroPoissonRegression, parties_of(table), **settings)
    plain = sm.GLM(table.y, sm.add_constant(scale(table[FEATURES])), sm.families.Poisson())
    expected = plain.fit_regularized(alpha=np.r_[0, [0.2] * 8], L1_wt=0.7, cnvrg_tol=1e-10).params
    assert_same_weights(model, table, expected.to_numpy()[1:], 1e-3)


def test_each_of_several_classes_gets_its_own_selection():
    table = with_noise_columns()
    table["y"] = table.y + (table.h1 > 0.3)
    model = fit(parties_of(table), C=0.06, l1_ratio=1, sigmoid="taylor")
    # With a line for the sigmoid, the loss is an eighth of the squared distance from 2 or -2.
    plain = ElasticNet(4 / (0.06 * len(table)), l1_ratio=1, tol=1e-12)
    weights = model.coef_.droplevel("party").loc[FEATURES].mul(table[FEATURES].std(ddof=0), axis=0)
    for label in range(3):
        expected = plain.fit(scale(table[FEATURES]), 4 * (table.y == label) - 2)
        assert (weights[label] != 0).tolist() == (expected.coef_ != 0).tolist()
        np.testing.assert_allclose(weights[label], expected.coef_, atol=1e-3)


@pytest.mark.parametrize("ratio", [1.0, pytest.param(0.9, marks=pytest.mark.full_size)])
def test_text_columns_and_a_column_at_both_parties_match_elastic_net(ratio):
    table = regression_table().assign(h_copy=lambda t: t.g0, h_constant=1.0)
    table["h_kind"] = np.random.default_rng(4).choice(list("abcde"), len(table))
    table["y"] += 20 * (table.h_kind == "b")
    model = lasso(table, alpha=0.5, l1_ratio=ratio)
    dummies = pd.get_dummies(table.h_kind).to_numpy(float)
    design = np.hstack([scale(table[[*FEATURES, "h_copy"]]), dummies])
    reference = ElasticNet(0.5, l1_ratio=ratio, tol=1e-12, max_iter=100_000).fit(design, table.y)
    levels = model.coef_["bureau"][[f"h_kind={level}" for level in "abcde"]]
    assert (levels != 0).tolist() == (reference.coef_[-5:] != 0).tolist()
    assert np.abs(model.predict(parties_of(table)) - reference.predict(design)).max() < 0.01


def test_a_strong_penalty_leaves_the_intercept_alone_even_for_a_guest_with_no_columns():
    table = regression_table().drop(columns=["g0", "g1", "g2"])
    model = lasso(table, alpha=100)
    assert not model.coef_.any() and model.intercept_ == pytest.approx(table.y.mean())


def test_the_guest_never_sees_a_reply_that_lies_in_the_span_of_the_kept_columns():
    exact, seen = [], []
    with (
        watching((OwnPenalty, "step"), exact.append),
        watching((proximal_rounds.GuestRounds, "_ask"), seen.append),
    ):
        model = lasso(regression_table())
    kept = np.count_nonzero(model.coef_["bureau"])
    ranks = [
        np.linalg.matrix_rank([c.result for c in calls[-6:]], 1e-12) for calls in (exact, seen)
    ]
    assert ranks == [kept, 5] and kept < 5


def test_the_rounds_count_against_the_floors():
    shape = 400, 3, [5], 1
    assert Floors().most_passes(*shape, rounds=True) < Floors().most_passes(*shape)
    parties = parties_of(regression_table(), unsafe_floors={"cells_per_sum": 70})
    with pytest.raises(vfl.Error, match=r"too few cells .* for an L1"):
        in_one_process(vfl.HeteroLinearRegression, parties, l1_ratio=1)


def test_a_wide_host_raises_the_floor_on_the_guests_sparse_columns():
    table = regression_table().assign(g_rare=lambda t: (t.index < 12) * 1.0)
    parties = parties_of(table, unsafe_floors={"cells_per_sum": 12})
    with pytest.warns(vfl.PrivacyWarning, match="left out 'g_rare': fewer than 15 rows"):
        in_one_process(vfl.HeteroLinearRegression, parties, l1_ratio=1)


def test_too_few_rounds_give_a_warning(monkeypatch):
    monkeypatch.setattr(proximal_rounds, "MAX_ROUNDS", 2)
    with pytest.warns(ConvergenceWarning, match="did not settle the L1"):
        lasso(regression_table())


@pytest.mark.parametrize("ratio", [-0.1, 1.5, np.nan, "l1"])
def test_a_ratio_outside_0_to_1_is_refused(ratio):
    with pytest.raises(vfl.Error, match="l1_ratio"):
        fit(parties_of(made_table()), l1_ratio=ratio)
