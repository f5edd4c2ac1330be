"""Under a budget, sparse columns and rare classes give a sound model or a refusal."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import vfl
from tests.horizontal.sites import MODELS, dealt, fit, labelled, seeded_noise, slow  # noqa: F401

pytestmark = pytest.mark.usefixtures("seeded_noise")
FLAGS = [f"dx{at}" for at in range(8)]


def risk_factors(intercept, weight, rows=5000):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.random((rows, 8)) < 0.05, columns=FLAGS).astype(int)
    table["age"] = generator.normal(60, 12, rows).round()
    return labelled(table, intercept + weight * table[FLAGS].sum(axis=1) + (table.age - 60) / 50)


def awkward_columns(rows=5000):
    """An amount that is mostly zero, a year, a rare 2 among 1s, and a rare level."""
    generator = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "claim": (generator.random(rows) < 0.08) * generator.lognormal(7, 0.5, rows),
            "year": generator.integers(2015, 2021, rows),
            "kind": 1 + (generator.random(rows) < 0.06),
            "plan": generator.choice([*"abc"], rows, p=[0.6, 0.32, 0.08]),
        }
    )
    score = table.claim / 700 + 0.4 * (table.year - 2018) + 2 * table.kind + 2 * (table.plan == "c")
    return labelled(table, score - 3.5), expit(score - 3.5)


def test_flags_in_a_twentieth_of_the_rows_get_weights_near_the_true_ones():
    model = fit(dealt(risk_factors(-2, 2)), privacy=vfl.DP(1))
    np.testing.assert_allclose(model.coef_[FLAGS], 2, atol=0.8)
    assert model.coef_[FLAGS].mean() == pytest.approx(2, abs=0.3)
    assert 0.99 < model.epsilon_ <= 1


@pytest.mark.full_size
def test_zero_inflated_amounts_years_and_rare_values_get_weights_near_the_true_ones():
    table, truth = awkward_columns()
    model = fit(dealt(table), privacy=vfl.DP(1), max_iter=30)
    weights = model.coef_
    found = [*weights[["claim", "year", "kind"]], weights["plan=c"] - weights["plan=a"]]
    np.testing.assert_allclose(found, [1 / 700, 0.4, 2, 2], rtol=0.4)
    assert (model.predict_proba(table)[1] - truth).abs().mean() < 0.04


@pytest.mark.full_size
def test_a_factorization_machine_learns_from_such_columns_too():
    table, truth = awkward_columns()
    model = fit(dealt(table), vfl.HomoFMClassifier, privacy=vfl.DP(1), random_state=0)
    found = roc_auc_score(table.y, model.predict_proba(table)[1])
    assert found > roc_auc_score(table.y, truth) - 0.04


@pytest.mark.full_size
def test_a_flag_too_rare_to_stand_out_is_left_out_and_its_bounds_keep_it():
    table = risk_factors(-2, 2)[["id", "y", "dx0", "age"]].assign(rare=np.arange(5000) < 15)
    with pytest.warns(vfl.DataWarning, match="Left out 'rare'.*Give bounds"):
        assert fit(dealt(table), privacy=vfl.DP(1), max_iter=2).coef_["rare"] == 0
    model = fit(dealt(table), privacy=vfl.DP(1), max_iter=10, bounds={"rare": (0, 1)})
    assert 0 < abs(model.coef_["rare"]) < 10


def test_with_few_positives_a_large_budget_gives_nearly_the_exact_fit():
    table = risk_factors(-4, 1)
    exact, private = fit(dealt(table)), fit(dealt(table), privacy=vfl.DP(50))
    risk = private.predict_proba(table)[1].mean()
    assert risk == pytest.approx(table.y.mean(), rel=0.04)
    # The weights' standard errors are about 0.25, and the noise about a quarter of that.
    gaps = (private.coef_ - exact.coef_)[FLAGS].abs()
    assert gaps.mean() < 0.08
    assert gaps.max() < 0.2


@pytest.mark.full_size
@pytest.mark.parametrize("model", MODELS)
def test_the_gap_to_the_exact_fit_shrinks_as_epsilon_grows(model):
    table = risk_factors(-4, 1, 20_000)
    settings = {"model": model, "random_state": 0, "threshold": 4}
    exact = fit(dealt(table), **settings).predict_proba(table)[1]
    scores = [
        fit(dealt(table), privacy=vfl.DP(epsilon), **settings).predict_proba(table)[1]
        for epsilon in (1, 10, 100)
    ]
    gaps = [(found - exact).abs().mean() for found in scores]
    assert gaps == sorted(gaps, reverse=True)
    assert gaps[-1] < 0.1 * exact.mean()
    assert scores[-1].mean() == pytest.approx(exact.mean(), rel=0.02)


@pytest.mark.full_size
def test_three_classes_and_a_strong_penalty_approach_the_exact_fit():
    table, _ = awkward_columns()
    table["y"] += table.claim.gt(0) & table.year.gt(2016) | (table.index % 9 == 0)
    exact, private = (fit(dealt(table), C=0.01, privacy=p) for p in (None, vfl.DP(100)))
    assert (private.predict_proba(table) - exact.predict_proba(table)).abs().mean().max() < 0.005


@pytest.mark.full_size
def test_noise_never_leaves_a_wild_weight_on_a_flag_with_few_positives():
    table = risk_factors(-4, 1)
    for _ in range(6):  # Each fit goes on in the streams of noise.
        model = fit(dealt(table), privacy=vfl.DP(10), max_iter=30)
        np.testing.assert_allclose(model.coef_[FLAGS], 1, atol=1.5)


def stays(names):
    table = risk_factors(-2, 2, 4406)[["id", "age"]]
    classes = np.repeat(names, [3509, 554, 343])
    return dealt(table.assign(y=np.random.default_rng(0).permutation(classes)))


@pytest.mark.parametrize("model", [MODELS[0], slow(MODELS[1])])
def test_a_class_of_343_rows_is_kept_or_the_job_is_refused_with_the_remedy(model):
    rounds = {"max_iter" if model is vfl.HomoLogisticRegression else "rounds": 1}
    settings = {"model": model, "privacy": vfl.DP(1), **rounds}
    assert fit(stays([0, 1, 2]), **settings).classes_.tolist() == [0, 1, 2]
    names = ["ok", "poor", "in excellent health by their own account"]
    with pytest.raises(vfl.Error, match=r"label 'y' that is not .* List every class in classes"):
        fit(stays(names), **settings)
    with pytest.raises(vfl.Error, match="List every class"):
        fit(stays(names), classes=names[:2], **settings)
    assert fit(stays(names), classes=names, **settings).classes_.tolist() == sorted(names)
