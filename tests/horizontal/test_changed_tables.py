"""Codes and constants in a horizontal model's columns, and tables that no longer fit it."""

import copy
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import vfl
from tests.horizontal.sites import MODELS, dealt, fit, labelled, quickly, seeded_noise, slow  # noqa: F401
from tests.support import SAMPLES, cli


def customers(rows=3000, seed=0):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": generator.integers(18, 81, rows).astype(float),
            "income": generator.lognormal(8, 1, rows),
            "claims": (generator.random(rows) < 0.3) * 100 * generator.pareto(1.2, rows),
            "change": generator.standard_t(3, rows),
            "owner": generator.integers(0, 2, rows),
            "home": generator.choice(["rent", "own", "other"], rows),
        }
    )
    score = (table.age - 50) / 10 + table.owner - (table.home == "rent")
    return labelled(table, score, seed + 1)


TABLE, LATER = customers(), customers(seed=5)
SETTINGS = {
    "logistic": {},
    "fm": quickly(vfl.HomoFMClassifier),
    "private": {"privacy": vfl.DP(5), "max_iter": 10},
}


@pytest.fixture(params=["logistic", slow("fm"), slow("private")])
def settings(request, seeded_noise):  # noqa: F811
    return SETTINGS[request.param]


@pytest.fixture
def model(settings, tmp_path, fitted={}):  # noqa: B006
    """As it is after it was stored."""
    if str(settings) not in fitted:
        fit(dealt(TABLE), **settings).save(tmp_path)
        fitted[str(settings)] = vfl.load(tmp_path)
    return fitted[str(settings)]


@pytest.mark.filterwarnings("ignore:Left out 'shares'")
def test_a_column_that_is_constant_but_for_rounding_gets_no_weight(settings):
    parts = np.random.default_rng(0).dirichlet([1, 1, 1], len(TABLE))
    table = TABLE.assign(
        shares=parts.sum(axis=1),
        single=(0.3 * parts).astype(np.float32).sum(axis=1),
        residue=(parts * 1000).sum(axis=1) - 1000,
    )
    assert (table[["shares", "single", "residue"]].nunique() > 1).all()
    model = fit(dealt(table), **settings)
    assert model.coef_[["shares", "single", "residue"]].tolist() == [0, 0, 0]
    assert model.predict_proba(table.assign(shares=1.01)).equals(model.predict_proba(table))


def with_code(code=-999.0, every=37):
    return TABLE.assign(age=TABLE.age.mask(TABLE.index % every == 0, code))


@pytest.mark.parametrize("code", [-999, 999.9, slow(-9999999), slow(-888)])
def test_a_code_gets_the_indicator_of_the_pooled_model(code):
    table = with_code(code)[["id", "y", "age"]]
    first, *others = dealt(table)
    with pytest.warns(vfl.DataWarning, match=f"column 'age', {code} stands apart"):
        model = fit([first.astype({"age": np.float32}), *others])
    age = table.age.mask(table.age == code)
    age = age.fillna(age.mean())
    design = np.c_[(age - age.mean()) / age.std(ddof=0), table.age == code]
    reference = LogisticRegression(tol=1e-10, solver="newton-cholesky").fit(design, table.y)
    assert model.coef_.index.tolist() == ["age", f"age is {code}"]
    np.testing.assert_allclose(
        model.predict_proba(table), reference.predict_proba(design), atol=1e-6
    )


def test_every_model_sets_a_code_apart(settings):
    table = with_code(every=21)
    with pytest.warns(vfl.DataWarning, match="column 'age', -999 stands apart"):
        model = fit(dealt(table), **settings | ({"rounds": 10} if "rounds" in settings else {}))
    assert "age is -999" in model.coef_
    assert roc_auc_score(table.y, model.predict_proba(table)[1]) > 0.83


def test_a_rare_code_counts_as_missing_and_one_sites_ordinary_value_is_no_code():
    table = TABLE[["id", "y", "age"]]
    with pytest.warns(vfl.DataWarning, match="-9999 stands apart.*counts as missing"):
        rare = fit(dealt(with_code(-9999, 600)[table.columns]))
    assert rare.coef_["age"] == pytest.approx(fit(dealt(table)).coef_["age"], rel=0.01)
    first, second, *others = dealt(with_code(99, 40)[table.columns])
    assert fit([first, second.assign(age=second.age + 40), *others]).coef_.index == ["age"]


def test_a_level_and_a_column_of_one_name_get_distinct_features(settings):
    names = fit(dealt(TABLE.rename(columns={"age": "home=own"})), **settings).coef_.index
    assert names.is_unique
    assert {"home=own", "home=own (2)"} < set(names)


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("income", lambda cells: cells * 100),
        ("income", lambda cells: cells / 1000),
        ("age", lambda cells: cells * 12),
        ("age", lambda cells: cells * np.nan),
        ("owner", lambda cells: cells + 1),
        ("home", lambda cells: cells.str[:2]),
    ],
)
def test_a_changed_table_is_refused_naming_the_column(model, column, change):
    with pytest.raises(vfl.Error, match=f"no longer fits the model. Column '{column}'"):
        model.predict_proba(LATER.assign(**{column: change(LATER[column])}))


@pytest.mark.parametrize("cell", [1e10, -999, 9999])
def test_a_wild_cell_costs_only_its_row_the_score(model, cell):
    table = LATER.assign(age=LATER.age.mask(LATER.index == 7, cell))
    with pytest.warns(vfl.DataWarning, match="'age' is far outside its range.* 1 row"):
        scores, labels = model.predict_proba(table), model.predict(table)
    assert scores.loc[7].isna().all()
    assert labels.isna().tolist() == (table.index == 7).tolist()
    assert scores.drop(7).equals(model.predict_proba(LATER).drop(7))


def test_heavy_tails_mild_drift_and_narrow_batches_still_score(model):
    drifted = LATER.assign(income=1.5 * LATER.income, age=LATER.age + 5, claims=2 * LATER.claims)
    richest, poorest = LATER.nlargest(100, "income"), LATER.nsmallest(500, "income")
    for table in (TABLE, customers(20_000, 9), drifted, richest, poorest, LATER[:1]):
        assert model.predict_proba(table).notna().all(axis=None)


def test_a_model_remembers_the_gap_words_of_its_sites_files(tmp_path):
    table = with_code(every=7)[["id", "y", "age", "income"]]
    files = [tmp_path / f"site{at}.csv" for at in range(3)]
    for file, part in zip(files, dealt(table, 3), strict=True):
        part.to_csv(file, index=False)
    model = fit([vfl.read_table(file, gap=["-999"]) for file in files])
    expected = model.predict_proba(table.assign(age=table.age.mask(table.age < 0)))
    assert model.predict_proba(table).equals(expected)

    model.save(tmp_path / "model")
    table.assign(income=table.income.mask(table.index == 0, 1e12)).to_csv(files[0], index=False)
    assert cli("predict", tmp_path / "model", "--party", files[0], "--out", files[1]) == 0
    assert pd.read_csv(files[1]).status.value_counts().to_dict() == {"ok": 2999, "out_of_range": 1}


def test_a_model_holds_no_id_and_no_cell_not_even_the_greatest(settings):
    model = fit(dealt(TABLE), **settings)
    stored = model._model.to_json()
    numbers = []
    json.loads(stored, parse_float=lambda text: numbers.append(float(text)))
    cells = TABLE[["income", "change"]]
    for extreme in [*cells.min(), *cells.max()]:
        assert not np.isclose(numbers, extreme, rtol=1e-3, atol=0).any()
    for data in (pickle.dumps(model), pickle.dumps(copy.deepcopy(model)), stored):
        assert b"person-" not in data
        for cell in cells.to_numpy().ravel()[:500]:
            assert not any(np.array(cell, order).tobytes() in data for order in ("<f8", ">f8"))
    assert pickle.loads(pickle.dumps(model)).predict_proba(LATER).equals(model.predict_proba(LATER))


@pytest.mark.parametrize("estimator", MODELS)
def test_scikit_learn_takes_them_for_classifiers(estimator):
    assert is_classifier(estimator())


def test_a_sample_of_format_2_gives_its_scores_and_checks_a_table():
    rows, model = pd.read_csv(SAMPLES / "homo-lr-v2/rows.csv"), vfl.load(SAMPLES / "homo-lr-v2")
    np.testing.assert_allclose(model.predict_proba(rows)[1], rows.score, rtol=1e-9)
    with pytest.raises(vfl.Error, match="Column 'income' has values about"):
        model.predict_proba(rows.assign(income=1000 * rows.income))
