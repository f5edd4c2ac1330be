"""The horizontal models of a table, with no budget, against the pooled table."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import vfl
from tests.support import SAMPLES, banks_of, in_one_process, made_table, pooled
from vfl._cli import credit
from vfl._horizontal.tabular.training import State

TABLE = made_table(600)
X = TABLE.drop(columns=["id", "y"])


def fit(parties, **settings):
    return in_one_process(vfl.HomoLogisticRegression, parties, **settings)


def gap(model, table, **settings):
    features = table.drop(columns=["id", "y"])
    expected = pooled(features, table.y, **settings).predict_proba(features)
    return np.abs(model.predict_proba(table).to_numpy() - expected).max()


@pytest.mark.parametrize(
    "aggregation",
    ["secure", "ckks", "plain", pytest.param("paillier", marks=pytest.mark.full_size)],
)
def test_five_banks_skewed_by_age_get_the_pooled_model(aggregation):
    training, test = (t.rename(columns={"default": "y"}) for t in credit.training_and_test())
    banks = [vfl.Party(n, t, "id", "y") for n, t in credit.banks_by_age(training).items()]
    model, features = fit(banks, aggregation=aggregation), training.columns.drop(["id", "y"])
    expected = pooled(training[features], training.y).predict_proba(test[features])
    assert np.abs(model.predict_proba(test).to_numpy() - expected).max() < 1e-6
    assert model.epsilon_ == np.inf


def test_paillier_gives_the_very_same_model():
    table = TABLE[["id", "y", "g0", "h0"]]
    assert fit(banks_of(table), aggregation="paillier").coef_.equals(fit(banks_of(table)).coef_)


@pytest.mark.parametrize("strength", [0.01, np.inf])
def test_parties_with_one_class_each_and_columns_of_any_size_get_the_pooled_model(strength):
    table = TABLE.assign(g0=1e9 + TABLE.g0, g1=1e-30 * TABLE.g1, h0=-1e90 * TABLE.h0)
    model = fit(banks_of(table.assign(still=0.1), 4, by="y"), C=strength)
    assert gap(model, table, C=strength) < 1e-5
    assert model.coef_["still"] == 0
    scores = table[X.columns] @ model.coef_[X.columns] + model.intercept_
    np.testing.assert_allclose(1 / (1 + np.exp(-scores)), model.predict_proba(table)[1], atol=1e-5)


def test_nearly_separable_classes_and_three_of_them_converge():
    table = made_table(600, strength=30)
    assert gap(fit(banks_of(table), C=100), table, C=100) < 1e-5
    table = TABLE.assign(y=pd.qcut(TABLE.g0 + TABLE.y, 3, ["low", "mid", "top"]).astype(str))
    model = fit(banks_of(table))
    assert gap(model, table) < 1e-6
    assert model.coef_.columns.tolist() == ["low", "mid", "top"]
    with pytest.warns(ConvergenceWarning, match="2 rounds were not enough"):
        fit(banks_of(table), max_iter=2)


def test_columns_are_matched_by_name_and_one_schema_covers_every_partys_values():
    generator = np.random.default_rng(0)
    table = TABLE.assign(town=generator.choice(["Köln", "東京", "a,b", ""], 600))
    table.loc[table.g0.nlargest(30).index, "town"] = "only at the last party, and long"
    table.loc[table.index[:12], "town"] = [f"secret {at}" for at in range(12)]
    table.loc[table.g0.nsmallest(200).index, "h1"] = np.nan
    first, second, third = (party.table for party in banks_of(table))
    parties = [
        vfl.Party("first", first, "id", "y"),
        vfl.Party("second", second.iloc[:, ::-1].astype({"y": float}), "id", "y"),
        vfl.Party("third", third.rename(columns={"y": "bad", "id": "key"}), "key", "bad"),
    ]
    model = fit(parties)
    numbers = table[X.columns].fillna(table.h1.mean())
    towns = table.town.mask(table.town.str.startswith("secret"), "rare")
    design = pd.concat(
        [(numbers - numbers.mean()) / numbers.std(ddof=0), table.h1.isna(), pd.get_dummies(towns)],
        axis=1,
    ).to_numpy(float)
    reference = LogisticRegression(tol=1e-10, solver="newton-cholesky").fit(design, table.y)
    np.testing.assert_allclose(
        model.predict_proba(table), reference.predict_proba(design), atol=1e-6
    )
    assert {"town=東京", "town is missing", "town is other", "h1 is missing"} < set(
        model.coef_.index
    )


def test_hundreds_of_values_are_all_spelled_out():
    values = [f"shop {at}" for at in range(300)]
    table = made_table(9000)[["id", "y"]].assign(shop=np.repeat(values, 30))
    assert set(fit(banks_of(table, by="shop")).coef_.index) == {f"shop={v}" for v in values}


def test_a_column_that_varies_in_few_rows_is_left_out():
    with pytest.warns(vfl.PrivacyWarning, match="Left out 'bonus'"):
        model = fit(banks_of(TABLE.assign(bonus=(np.arange(600) < 3) * 5.0)))
    assert gap(model, TABLE) < 1e-6


def test_the_machine_follows_torchs_adam_on_the_pooled_rows(monkeypatch):
    starts = []

    def start(*arguments, make=State.start):
        starts.append(make(*arguments))
        return make(*arguments)

    monkeypatch.setattr(State, "start", start)
    table = TABLE.assign(y=TABLE.g0 * TABLE.h0 > 0)
    model = in_one_process(
        vfl.HomoFMClassifier, banks_of(table), rounds=40, learning_rate=0.1, random_state=0
    )
    x = torch.tensor(((X - X.mean()) / X.std(ddof=0)).clip(-4, 4).to_numpy())
    weights = torch.tensor(starts[0].weights[:, 0], requires_grad=True)
    optimizer = torch.optim.Adam([weights], 0.1, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 2 - step / 20))

    def scores():
        pairs = (weights[:-1, 1:] @ weights[:-1, 1:].T).triu(1)
        return weights[-1, 0] + x @ weights[:-1, 0] + ((x @ pairs) * x).sum(1)

    for _ in range(40):
        optimizer.zero_grad()
        labels = torch.tensor(table.y.to_numpy(float))
        loss = torch.nn.functional.binary_cross_entropy_with_logits(scores(), labels)
        (loss + model.alpha / 2 * weights[:-1].square().sum()).backward()
        optimizer.step()
        schedule.step()
    np.testing.assert_allclose(
        model.predict_proba(table)[True], scores().sigmoid().detach(), atol=1e-5
    )
    assert (model.predict(table) == table.y).mean() > 0.93


def test_two_parties_are_warned_that_the_sum_gives_each_the_others():
    with pytest.warns(vfl.PrivacyWarning, match="gives each the other's update"):
        model = fit(banks_of(TABLE, 2))
    assert "either can work out the other's" in str(model.disclosures_)


@pytest.mark.parametrize(
    ("change", "settings", "cause"),
    [
        (lambda t: t.drop(columns="h0"), {}, "odd lacks 'h0', which bank-0 has"),
        (lambda t: t.assign(extra=1), {}, "bank-0 lacks 'extra', which odd has"),
        (lambda t: t.assign(y=t.y.map({0: "no", 1: "yes"})), {}, "label mixes numbers, text"),
        (lambda t: t.assign(y=t.g0), {}, "over 100 classes"),
        (lambda t: t.assign(y=[2, *t.y[1:]]), {}, "A class has fewer than 10 rows"),
        (lambda t: t[:0], {}, "odd: the table has no rows"),
        (lambda t: t, {"classes": [0, 2]}, "not among the classes"),
        (lambda t: t, {"threshold": 2}, "threshold must be from 3 to 4"),
        (lambda t: t, {"aggregation": "median"}, "aggregation must be one of"),
        (lambda t: t, {"privacy": 1.0}, r"privacy must be None or vfl\.DP"),
        (lambda t: t, {"bounds": {"g0": (1, 0)}}, "finite, and the lowest first"),
        (lambda t: t, {"bounds": {"nope": (0, 1)}}, "bounds or categories name 'nope'"),
        (lambda t: t, {"categories": {"g0": "abc"}}, "a list of values"),
    ],
)
def test_unusable_tables_and_settings_are_refused(change, settings, cause):
    with pytest.raises(vfl.Error, match=cause):
        fit([*banks_of(TABLE), vfl.Party("odd", change(TABLE), "id", "y")], **settings)


def test_a_party_without_a_label_and_too_few_rows_are_refused():
    with pytest.raises(vfl.Error, match="odd needs label="):
        fit([*banks_of(TABLE), vfl.Party("odd", TABLE, "id")])
    with pytest.raises(vfl.Error, match=r"have 90 rows.*floor is 200"):
        fit(banks_of(TABLE[:90]))


def test_prediction_takes_a_plain_table_and_a_saved_model_is_whole(tmp_path):
    model = fit(banks_of(TABLE), C=np.inf, bounds={"g0": (-1.0, 1.0)}, threshold=3)
    found = model.predict_proba(X.iloc[::-1, ::-1])
    assert found.equals(model.predict_proba(X)[::-1])
    assert model.predict(X[:0]).empty
    assert model.predict(vfl.Party("new", TABLE[:2], "id")).index.tolist() == ["c0", "c1"]
    with pytest.raises(vfl.Error, match="lacks 'g0'"):
        model.predict(X.drop(columns="g0"))
    vfl.load(SAMPLES / "model-v1").save(tmp_path)
    model.save(tmp_path)
    loaded = vfl.load(tmp_path)
    assert loaded.predict_proba(X[::-1]).equals(found)
    assert loaded.get_params() == model.get_params() | {"n_jobs": None}
    assert loaded.disclosures_ == model.disclosures_


@pytest.mark.parametrize("kind", ["homo-lr", "homo-fm"])
def test_a_sample_of_format_1_gives_its_scores(kind):
    rows, model = pd.read_csv(SAMPLES / f"{kind}-v1/rows.csv"), vfl.load(SAMPLES / f"{kind}-v1")
    np.testing.assert_allclose(model.predict_proba(rows).iloc[:, 1], rows.score, rtol=1e-9)
    assert clone(model).privacy == (vfl.DP(8, 1e-5) if kind == "homo-lr" else None)


def test_the_case_and_padding_of_names_may_differ_between_parties():
    banks = banks_of(TABLE.assign(town=["Oslo", "Rome"] * 300))
    expected = fit(banks).coef_
    banks[1].table = banks[1].table.rename(columns=lambda name: f" {name.upper()}")
    pd.testing.assert_series_equal(fit(banks).coef_, expected, atol=1e-6)


def test_evaluate_gives_scikit_learns_metrics_over_local_parties():
    table = made_table(900)
    model, tested = fit(banks_of(table[:600])), banks_of(table[600:], 2)
    found, predicted = model.evaluate(tested), model.predict_proba(table[600:])[1]
    assert found["roc_auc"] == pytest.approx(roc_auc_score(table.y[600:], predicted), abs=2e-3)
    assert found["log_loss"] == pytest.approx(log_loss(table.y[600:], predicted))
    with pytest.raises(vfl.Error, match="list of vfl"):
        model.evaluate(table)
