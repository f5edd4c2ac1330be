"""Nearly equal columns give the pooled model, or an error that names them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.preprocessing import StandardScaler

import vfl
from tests.support import parties_of
from vfl._vertical.linear import scales
from vfl_crypto.fixed_point import FixedPoint

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
slow = pytest.mark.full_size
NEWTON = {"tol": 1e-12, "solver": "newton-cholesky"}
KINDS = {
    "lr": (vfl.HeteroLogisticRegression, {"C": 1e6}, LogisticRegression(C=1e6, **NEWTON)),
    "linear": (vfl.HeteroLinearRegression, {"alpha": 1e-12}, LinearRegression(tol=1e-10)),
    "poisson": (vfl.HeteroPoissonRegression, {"alpha": 0}, PoissonRegressor(alpha=0, **NEWTON)),
}


@pytest.fixture(autouse=True)
def _seeded_rotations(monkeypatch):
    """They decide how each cell is rounded, and here that is most of the error."""

    def rotation(size):
        return stats.ortho_group.rvs(size, random_state=0) if size > 1 else np.eye(size)

    monkeypatch.setattr("vfl_crypto.randomness.rotation", rotation)


def made(kind, difference, pair=("g0", "h0"), effect=1.5, rows=1000):
    """The pair's second column is its first plus a little of a term with that effect."""
    generator = np.random.default_rng(0)
    *values, term = generator.normal(size=(7, rows))
    table = pd.DataFrame(dict(zip(["g0", "g1", "h0", "h1", "k0", "k1"], values, strict=True)))
    table["g1"] = 1.0 * (table["g1"] > 0.3)
    table[pair[1]] = table[pair[0]] + difference * term
    score = 0.5 * table["g0"] - 0.4 * table["k1"] + effect * term
    labels = {
        "lr": 1 * (generator.random(rows) < expit(score)),
        "linear": score + generator.normal(size=rows),
        "poisson": generator.poisson(np.exp(score / 3)),
    }
    return table.assign(y=labels[kind], id=[f"c{row}" for row in range(rows)])


def fit(kind, table, hosts=1, **settings):
    estimator, weak, _ = KINDS[kind]
    return estimator(**weak | settings, gradients="bfv", n_jobs=1).fit(parties_of(table, hosts))


def gap(kind, model, table, hosts=1, reference=None):
    """From pooled scikit-learn: in probability, or over the predictions' spread."""
    features = StandardScaler().fit_transform(table.drop(columns=["id", "y"]))
    pooled, parties = (
        (reference or KINDS[kind][2]).fit(features, table["y"]),
        parties_of(table, hosts),
    )
    if kind == "lr":
        found, expected = model.predict_proba(parties), pooled.predict_proba(features)
        return np.abs(found.to_numpy() - expected).max()
    expected = pooled.predict(features)
    return np.abs(model.predict(parties).to_numpy() - expected).max() / expected.std()


@pytest.mark.parametrize(
    ("kind", "pair", "hosts"),
    [
        ("lr", ("g0", "h0"), 1),
        ("linear", ("g0", "h0"), 1),
        ("linear", ("h0", "k0"), 2),
        pytest.param("linear", ("g1", "h0"), 1, marks=slow),
        pytest.param("lr", ("h0", "k0"), 2, marks=slow),
        pytest.param("lr", ("h0", "h1"), 1, marks=slow),
        pytest.param("poisson", ("h0", "h1"), 1, marks=slow),
    ],
)
def test_a_difference_of_a_thousandth_gives_the_pooled_model(kind, pair, hosts):
    table = made(kind, 1e-3, pair)
    assert gap(kind, fit(kind, table, hosts), table, hosts) < 1e-3


@slow
def test_scores_that_cancel_do_not_lengthen_the_passes_much():
    def bytes_a_pass(model):
        return model._training.bytes_crossed / model.n_iter_[0]

    table = made("lr", 3e-3)
    model, usual = fit("lr", table, C=1e4), fit("lr", made("lr", 1), C=1e4)
    assert bytes_a_pass(model) < 3 * bytes_a_pass(usual)
    assert gap("lr", model, table, reference=LogisticRegression(C=1e4, **NEWTON)) < 1e-3


@slow
def test_a_long_table_gets_there_with_its_accelerations():
    table = made("lr", 0.01, rows=4096)
    assert gap("lr", fit("lr", table), table) < 1e-3


@pytest.mark.parametrize(
    ("kind", "difference"), [("linear", 1e-3), pytest.param("lr", 0.01, marks=slow)]
)
def test_an_l1_penalty_too_weak_to_matter_gives_the_pooled_model(kind, difference):
    table = made(kind, difference)
    assert gap(kind, fit(kind, table, l1_ratio=1), table) < 1e-3


@pytest.mark.parametrize(
    ("kind", "difference", "settings"),
    [
        ("linear", 1e-5, {}),
        ("poisson", 1e-3, {}),
        pytest.param("lr", 1e-5, {"C": np.inf}, marks=slow),
        pytest.param("lr", 1e-4, {"sigmoid": "taylor"}, marks=slow),
        pytest.param("linear", 1e-4, {}, marks=slow),
        pytest.param("linear", 2e-5, {"l1_ratio": 1}, marks=slow),
        pytest.param("poisson", 0.1, {}, marks=slow),
    ],
)
def test_a_difference_out_of_reach_is_refused_by_name(kind, difference, settings):
    with pytest.raises(vfl.Error, match=r"bank and bureau hold nearly the same.*it is 'g0'") as met:
        fit(kind, made(kind, difference), **settings)
    assert "g0" not in met.value.for_peers


@slow
def test_a_refusal_names_the_two_hosts_whose_columns_agree():
    with pytest.raises(vfl.Error, match=r"^bureau and telco hold .* raise alpha\.$"):
        fit("linear", made("linear", 1e-5, ("h0", "k0")), hosts=2)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("pair", [("g0", "h0"), ("g1", "h0")], ids=["numbers", "binary"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("linear", {"alpha": 0}),
        pytest.param("linear", {"l1_ratio": 1}, marks=slow),
        pytest.param("lr", {"C": np.inf}, marks=slow),
        pytest.param("lr", {"l1_ratio": 1}, marks=slow),
        pytest.param("poisson", {}, marks=slow),
    ],
)
def test_equal_columns_count_as_one_even_with_no_penalty(kind, settings, pair):
    table = made(kind, 0, pair, rows=400)
    model, rest = fit(kind, table, **settings), table.drop(columns=pair[1])
    features = rest.drop(columns=["id", "y"])
    pooled = KINDS[kind][2].fit(features, table["y"])
    weights = model.coef_.droplevel("party")
    weights[pair[0]] += weights.pop(pair[1])
    np.testing.assert_allclose(weights[features.columns], np.ravel(pooled.coef_), atol=1e-3)


@slow
def test_equal_columns_fit_under_the_default_penalty():
    table = made("lr", 0, rows=400)
    assert gap("lr", fit("lr", table, C=1), table, reference=LogisticRegression(**NEWTON)) < 1e-3


@pytest.mark.parametrize("levels", [2, 1000])
def test_balanced_rounding_leaves_the_columns_products_as_they_were(levels):
    columns = StandardScaler().fit_transform(
        np.random.default_rng(0).integers(0, levels, (9000, 8))
    )
    errors = scales.balanced(columns, FixedPoint(20, 100)) - np.ldexp(columns, 20)
    assert np.abs(columns.T @ errors).max() < 3
    assert errors.std() < 1


def test_correlated_columns_are_not_blamed_for_a_low_max_iter():
    with pytest.warns(ConvergenceWarning):
        assert fit("lr", made("lr", 0.25, rows=400), max_iter=1).n_iter_[0] == 1


@slow
def test_a_long_table_of_counts_fits_at_a_correlation_of_096():
    """Rounding passes the search's tolerance here, but hardly moves a prediction."""
    table = made("poisson", 0.29, rows=50_000)
    score = 1.7 * (table["g0"] - table["h0"] / table["h0"].std())
    table["y"] = np.random.default_rng(0).poisson(2 * np.exp(score))
    assert gap("poisson", fit("poisson", table), table) < 1e-3


@slow
def test_a_summary_of_scores_that_cancel_is_refused_with_that_cause():
    model = fit("lr", made("lr", 3e-3), C=1e4)
    with pytest.raises(vfl.Error, match=r"too large for a summary.*nearly the same column"):
        model.summary()
