"""Linear and Poisson regression against scikit-learn and statsmodels on the joined table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from tests.support import in_one_process, made_table, outside_data, parties_of
from vfl._base.floors import Floors
from vfl._vertical.linear.residuals import Scores, _rate_bits

TABLE = made_table(300)
X = TABLE.drop(columns=["id", "y"])
GENERATOR = np.random.default_rng(0)
TARGET = X @ [1, -2, 0.5, 1, -1, 0.3] + GENERATOR.normal(size=300)
YEARS = GENERATOR.uniform(0.1, 30, 300)
COUNTS = GENERATOR.poisson(YEARS * np.exp(0.2 * TARGET))


def poisson(alpha):
    return PoissonRegressor(alpha=alpha, solver="newton-cholesky", tol=1e-12)


def relative_gap(found, reference, features, labels):
    """The greatest difference, over the standard deviation of scikit-learn's predictions."""
    expected = make_pipeline(StandardScaler(), reference).fit(features, labels).predict(features)
    return np.abs(found.to_numpy() - expected).max() / expected.std()


@pytest.mark.parametrize(
    ("pair", "id", "label", "estimator", "reference"),
    [
        ("motor", "idx", "motor_speed", vfl.HeteroLinearRegression(), Ridge()),
        ("student", "id", "y", vfl.HeteroLinearRegression(), Ridge()),
        *(
            pytest.param(
                *("dvisits", "id", "doctorco", vfl.HeteroPoissonRegression(alpha=a), poisson(a)),
                marks=pytest.mark.full_size,
            )
            for a in (1, 0)
        ),
    ],
)
def test_fates_pairs(pair, id, label, estimator, reference):
    guest, host = (
        pd.read_csv(outside_data(f"pairs/{pair}_hetero_{r}.csv")) for r in ("guest", "host")
    )
    parties = [vfl.Party("guest", guest, id, label), vfl.Party("host", host, id)]
    found = clone(estimator).set_params(n_jobs=1).fit(parties).predict(parties)
    joined = guest.merge(host, on=id)
    gap = relative_gap(found, reference, joined.drop(columns=[id, label]), joined[label])
    print(f"{pair}, alpha {estimator.alpha}: {gap:.1e}")
    assert gap < 1e-3


@pytest.mark.parametrize(
    ("alpha", "hosts", "shift", "scale"), [(0, 1, 1e15, 1e12), (200, 2, 0, 1e-12)]
)
def test_linear_regression_is_ridge_in_any_units(alpha, hosts, shift, scale):
    labels = shift + scale * TARGET
    parties = parties_of(TABLE.assign(y=labels), hosts)
    model = in_one_process(vfl.HeteroLinearRegression, parties, alpha=alpha)
    found = model.predict(parties)
    assert relative_gap(found, Ridge(alpha), X, labels) < 1e-3
    np.testing.assert_allclose(
        X @ model.coef_.to_numpy() + model.intercept_, found, atol=scale / 1e4
    )


def test_poisson_with_exposure_and_two_hosts_is_statsmodels():
    parties = parties_of(TABLE.assign(y=COUNTS, g_years=YEARS), hosts=2)
    model = in_one_process(vfl.HeteroPoissonRegression, parties, alpha=0, exposure="g_years")
    expected = sm.GLM(COUNTS, sm.add_constant(X), sm.families.Poisson(), exposure=YEARS).fit()
    np.testing.assert_allclose([model.intercept_, *model.coef_], expected.params, atol=2e-4)
    np.testing.assert_allclose(model.predict(parties), expected.fittedvalues, rtol=1e-3)
    with pytest.raises(vfl.Error, match="lacks 'g_years', needed as the exposure"):
        model.predict(parties_of(TABLE, hosts=2))


def test_poissons_penalty_is_scikit_learns_on_rates_weighted_by_exposure():
    parties = parties_of(TABLE.assign(y=COUNTS, g_years=YEARS))
    model = in_one_process(vfl.HeteroPoissonRegression, parties, exposure="g_years")
    standard = StandardScaler().fit_transform(X)
    rates = poisson(1).fit(standard, COUNTS / YEARS, sample_weight=YEARS).predict(standard)
    np.testing.assert_allclose(model.predict(parties), rates * YEARS, rtol=1e-3)


@pytest.mark.parametrize(
    ("greatest", "bits"), [(2.0, 3), (6.0, None), (13.0, None), (np.nan, None)]
)
def test_a_step_that_would_overflow_or_let_one_row_dominate_is_refused(greatest, bits):
    scores = np.r_[greatest, np.zeros(999)] + (greatest == 13) * np.r_[0, np.full(999, 12.9)]
    assert _rate_bits(Scores(scores, True, None, Floors().max_leverage)) == bits


def one_changed(values, to):
    return [*values[:-1], to]


@pytest.mark.parametrize(
    ("estimator", "changes", "cause"),
    [
        (vfl.HeteroLinearRegression(), {"y": one_changed(TARGET, np.nan)}, "missing in 1 row"),
        (vfl.HeteroLinearRegression(), {"y": one_changed(TARGET, "high")}, "not plain numbers"),
        (vfl.HeteroLinearRegression(), {"y": one_changed(TARGET, 1e6)}, "one row dominates label"),
        (vfl.HeteroLinearRegression(), {"y": 0.1}, "same value in all 300"),
        (vfl.HeteroLinearRegression(), {"y": [1] * 5 + [0] * 295}, "only 5 .*commonest value"),
        (vfl.HeteroLinearRegression(alpha=-1), {}, "alpha must be a number from 0"),
        (vfl.HeteroPoissonRegression(), {"y": one_changed(COUNTS, -1)}, "negative.*data row 300"),
        (vfl.HeteroPoissonRegression(exposure="g0"), {"g0": one_changed(YEARS, 0)}, "is zero"),
        (
            vfl.HeteroPoissonRegression(exposure="g0"),
            {
                "g0": one_changed(YEARS, 1e4),
                "y": one_changed(COUNTS, 1e4 * COUNTS.sum() / YEARS.sum()),
            },
            "one row dominates the exposure",
        ),
        (vfl.HeteroPoissonRegression(exposure="y"), {}, "both label and exposure"),
        (vfl.HeteroPoissonRegression(exposure=YEARS), {}, "the name of one of the guest's"),
    ],
)
def test_unusable_labels_and_settings_are_refused(estimator, changes, cause):
    with pytest.raises(vfl.Error, match=cause):
        estimator.set_params(n_jobs=1).fit(parties_of(TABLE.assign(**changes)))
