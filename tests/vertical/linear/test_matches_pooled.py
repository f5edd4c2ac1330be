"""The federated model is the one that scikit-learn fits to the joined table."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from tests.support import fit, gap_to_pooled, made_table, outside_data, parties_of, pooled
from vfl._cli import credit

LEVERAGE_WARNING = "ignore:.*one row dominates"


def fate_pair(guest_file, id_column="id", label="y"):
    guest = pd.read_csv(outside_data(f"pairs/{guest_file}"))
    host = pd.read_csv(outside_data(f"pairs/{guest_file.replace('guest', 'host')}"))
    parties = [vfl.Party("guest", guest, id_column, label), vfl.Party("host", host, id_column)]
    return parties, guest.merge(host, on=id_column)


@pytest.mark.full_size
def test_the_credit_job():
    training, test = credit.training_and_test()

    def parties(table):
        bank, bureau = credit.bank_and_bureau(table)
        return [vfl.Party("bank", bank, "id", "default"), vfl.Party("bureau", bureau, "id")]

    scores = vfl.HeteroLogisticRegression().fit(parties(training)).predict_proba(parties(test))[1]
    reference = pooled(training.drop(columns=["id", "default"]), training["default"])
    expected = reference.predict_proba(test.drop(columns=["id", "default"]))[:, 1]
    gap = np.abs(scores[test["id"]] - expected).max()
    print(f"credit job: within {gap:.1e}")
    assert gap < 1e-3


@pytest.mark.filterwarnings(LEVERAGE_WARNING)
@pytest.mark.parametrize(
    "file",
    [
        "breast_hetero_guest.csv",
        "default_credit_hetero_guest.csv.gz",
        "vehicle_scale_hetero_guest.csv",
    ],
)
@pytest.mark.full_size
def test_fates_pairs(file):
    parties, table = fate_pair(file)
    gap = gap_to_pooled(vfl.HeteroLogisticRegression().fit(parties), parties, table)
    print(f"{file}: within {gap:.1e}")
    assert gap < 1e-3


@pytest.mark.filterwarnings(LEVERAGE_WARNING)
@pytest.mark.filterwarnings("ignore:.*less the columns that it nearly repeats")
@pytest.mark.full_size
def test_the_ionosphere_pair_trains_with_its_missing_values():
    parties, table = fate_pair("ionosphere_scale_hetero_guest.csv", "sid", "label")
    with pytest.warns(vfl.DataWarning, match="'x2': no values"):
        model = fit(parties)
    auc = roc_auc_score(table["label"], model.predict_proba(parties).iloc[:, 1])
    print(f"ionosphere: training AUC {auc:.3f}")
    assert auc > 0.95


@pytest.mark.parametrize("C", [1.0, np.inf])
def test_unscaled_constant_and_shared_columns(C):
    table = made_table()
    table = table.assign(g0=1e6 + 1e5 * table.g0, h0=table.h0 / 1e4, h_constant=0.1)
    reference = table
    table = table.assign(h_same=3 * table.g1, g_twice=table.g0)
    parties = parties_of(table)
    model = fit(parties, C=C)
    if np.isinf(C):  # Copies change nothing then, and would make the reference singular.
        table = reference.drop(columns="h_constant")
    assert gap_to_pooled(model, parties, table, C=C) < 1e-3
    assert model.coef_["bureau", "h_constant"] == 0


def test_weights_are_in_the_columns_own_units():
    table = made_table().assign(g0=lambda t: 50 + 10 * t.g0, h1=lambda t: 1e4 * t.h1 - 3e4)
    model = fit(parties_of(table), C=0.01)
    features = table.drop(columns=["id", "y"])
    scaler, reference = pooled(features, table.y, C=0.01)
    weights = reference.coef_[0] / scaler.scale_
    assert model.coef_.index.tolist() == [
        ("bank" if c[0] == "g" else "bureau", c) for c in features
    ]
    np.testing.assert_allclose(model.coef_, weights, rtol=5e-3)
    assert isinstance(model.intercept_, float)
    assert model.intercept_ == pytest.approx(reference.intercept_[0] - weights @ scaler.mean_, 5e-3)


@pytest.mark.full_size
def test_well_separated_rare_classes():
    table = made_table(1500)
    table["y"] = (np.arange(1500) % 20 == 0).astype(int)
    table[["g0", "h0", "k1"]] += 3 * table[["y"]].to_numpy()
    parties = parties_of(table)
    features = table.drop(columns=["id", "y"])
    expected = pooled(features, table.y).predict_proba(features)
    found = fit(parties).predict_proba(parties)
    assert np.abs(found.to_numpy() - expected).max() < 1e-3
    assert log_loss(table.y, found) == pytest.approx(log_loss(table.y, expected), rel=1e-3)


@pytest.mark.filterwarnings(LEVERAGE_WARNING)
@pytest.mark.parametrize(("column", "hosts"), [("g0", 1), ("h0", 1), ("k0", 2)])
@pytest.mark.full_size
def test_extreme_scores_at_one_party(column, hosts):
    table = made_table(strength=2)
    table.loc[:5, column] = np.where(table.y[:6], 1, -1) * np.arange(80, 140, 10)
    parties = parties_of(table, hosts)
    model = fit(parties, C=100)
    assert (model.coef_.xs(column, level="feature").item() * table[column]).abs().max() > 60
    assert gap_to_pooled(model, parties, table, C=100) < 1e-3


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0.2, 1: 30}])
def test_class_weights(class_weight):
    table = made_table()
    parties = parties_of(table)
    model = fit(parties, class_weight=class_weight, C=0.05)
    assert gap_to_pooled(model, parties, table, class_weight=class_weight, C=0.05) < 1e-3


def three_classes():
    table = made_table()
    return table.assign(y=np.where(table.y, "late", np.where(table.index % 3, "paid", "early")))


def test_several_classes_and_hosts():
    table = three_classes()
    parties = parties_of(table, hosts=2)
    model = fit(parties, class_weight="balanced")
    assert gap_to_pooled(model, parties, table, class_weight="balanced") < 1e-3
    assert list(model.coef_.columns) == list(model.intercept_.index) == ["early", "late", "paid"]
    assert model.predict(parties).equals(model.predict_proba(parties).idxmax(axis=1))


@pytest.mark.full_size
def test_four_parties_of_which_the_guest_has_only_labels():
    table = made_table()
    groups = [["y"], ["g0", "g1"], ["h0"], ["h1", "k0", "k1"]]
    parties = [
        vfl.Party(f"p{i}", table[["id", *group]], "id", None if i else "y")
        for i, group in enumerate(groups)
    ]
    assert gap_to_pooled(fit(parties[::-1]), parties, table) < 1e-3


def test_text_columns_and_missing_values_equal_a_hand_made_encoding():
    table = made_table(600)
    table["h_city"] = np.array(["Oslo", "Rome", " Rome ", None])[np.arange(600) % 4]
    table.loc[:11, "h_city"] = [f"village {n}" for n in range(12)]
    table.loc[table.index % 7 == 0, "g1"] = np.nan
    parties = parties_of(table)
    model = fit(parties)

    numbers = table[["g0", "g1", "h0", "h1", "k0", "k1"]]
    city = table.h_city.str.strip().str.replace(r"village.*", "other", regex=True).fillna("gap")
    scaled = StandardScaler().fit_transform(numbers.fillna(numbers.median()))
    features = np.column_stack([scaled, table.g1.isna(), pd.get_dummies(city)]).astype(float)
    reference = LogisticRegression(tol=1e-10, solver="newton-cholesky").fit(features, table.y)
    assert (
        np.abs(model.predict_proba(parties) - reference.predict_proba(features)).max().max() < 1e-3
    )
    names = {"g1 is missing", "h_city=Rome", "h_city is missing", "h_city is other"}
    assert names < set(model.coef_.index.get_level_values("feature"))


@pytest.mark.parametrize(
    ("class_weight", "hosts", "classes"),
    [(None, 1, 2), (None, 2, 3), ("balanced", 1, 3), ({0: 2, 1: 2}, 1, 2), ({1: 5}, 1, 2)],
)
def test_the_taylor_sigmoid_gives_the_ridge_solution(class_weight, hosts, classes):
    table = made_table() if classes == 2 else three_classes()
    model = fit(parties_of(table, hosts), sigmoid="taylor", C=0.05, class_weight=class_weight)
    features = table.drop(columns=["id", "y"])
    found = expit(
        features.to_numpy() @ pd.DataFrame(model.coef_).to_numpy() + np.array(model.intercept_)
    )
    for scores, label in zip(found.T, model.classes_[classes == 2 :], strict=True):
        positive = table.y == label
        if class_weight == "balanced":
            weights = 0.5 / np.where(positive, positive.mean(), 1 - positive.mean())
        else:
            weights = table.y.map(lambda y: (class_weight or {}).get(y, 1))
        ridge = make_pipeline(StandardScaler(), Ridge(alpha=4 / 0.05))
        ridge.fit(features, 4 * (positive - 0.5), ridge__sample_weight=weights)
        assert np.abs(scores - expit(ridge.predict(features))).max() < 1e-4


@pytest.mark.filterwarnings(LEVERAGE_WARNING)
def test_a_very_rare_class_under_a_strong_penalty():
    table = made_table(900).drop(columns=["g1", "h1", "k0", "k1"])
    table = table.assign(y=(table.index < 3).astype(int))
    table.loc[:2, ["g0", "h0"]] += 12
    parties = parties_of(table)
    assert gap_to_pooled(fit(parties, C=0.002), parties, table, C=0.002) < 1e-3


@pytest.mark.parametrize("seed", range(3))
def test_a_rounded_total_beside_its_parts_without_a_penalty(seed):
    table = made_table(seed=seed).assign(h0=lambda t: 100 * t.h0, h1=lambda t: 100 * t.h1)
    table["h_total"] = (table.h0 + table.h1).round(2)
    parties = parties_of(table)
    found = fit(parties, sigmoid="taylor", C=np.inf).predict_proba(parties)[1]
    features = table.drop(columns=["id", "y"])
    plain = Ridge(alpha=0, solver="svd").fit(features, 4 * (table.y - 0.5))
    assert np.abs(found.to_numpy() - expit(plain.predict(features))).max() < 1e-3


@pytest.mark.fresh_keys
def test_larger_keys():
    parties = parties_of(table := made_table(200))
    assert gap_to_pooled(fit(parties, key_bits=2304), parties, table) < 1e-3


def test_too_few_passes_are_reported():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert fit(parties_of(made_table()), max_iter=2).n_iter_.tolist() == [2]


@pytest.mark.full_size
def test_scores_beyond_the_sigmoids_range_are_reported(monkeypatch):
    monkeypatch.setattr("vfl._vertical.mpc.interpolation.MAX_BOUND", 8)
    table = made_table().assign(y=lambda t: (t.g0 + t.h0 > 0).astype(int))
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = fit(parties_of(table), C=np.inf)
    assert (model.predict(parties_of(table)).to_numpy() == table.y).mean() > 0.97
