"""Columns that look like ordinary quantities and are not: rounding noise, and codes."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import vfl
from tests.support import made_table, outside_data, parties_of, pooled
from tests.vertical.models import MODELS, every_kind, fitted, scores
from vfl._cli.credit import training_and_test

TABLE = made_table(600)[["id", "y", "g0", "h0"]]
SHARES = np.random.default_rng(0).dirichlet([1, 1, 1], len(TABLE))
NOISE = {
    "a sum of shares": SHARES.sum(axis=1),
    "a sum in single precision": SHARES.astype("float32").sum(axis=1),
    "what is left of a sum": 1 - SHARES.sum(axis=1),
}


def special_values(cells):
    from vfl._data.special_values import special_values

    return special_values(np.asarray(cells, np.float64))


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize("column", ["g_total", "h_total"])
def test_a_column_that_varies_only_by_rounding_is_constant(column, noise):
    model = MODELS["linear"]().fit(parties_of(TABLE.assign(**{column: NOISE[noise]})))
    assert model.coef_.xs(column, level="feature").item() == 0


@pytest.mark.parametrize("kind", every_kind("lr"))
def test_other_rounding_in_such_a_column_changes_no_score(kind):
    table = TABLE.assign(g_total=NOISE["a sum of shares"], h_total=NOISE["a sum of shares"])
    later = SHARES.astype("float32").astype(float).sum(axis=1)
    model = fitted(kind, table)
    found = scores(model, table.assign(g_total=later, h_total=later))
    np.testing.assert_allclose(found, scores(model, table), atol=1e-4)
    if kind == "lr":
        features = table.iloc[:, 2:]
        expected = pooled(features, table.y).predict_proba(features)[:, 1]
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    "cells", [1e9 + TABLE.h0, 1e-20 * TABLE.h0, 1e8 + (TABLE.h0 > 0), 1e6 + 0.01 * (TABLE.h0 > 0)]
)
def test_a_small_but_real_variation_is_kept(cells):
    assert fitted("linear", TABLE.assign(h0=cells)).coef_["bureau", "h0"] != 0


def coded_table(column, codes, rows=1000):
    """The quantity raises the risk, the first code raises it further, and a second lowers it."""
    generator = np.random.default_rng(1)
    table = made_table(rows)[["id", "y", "g0", "h0"]]
    months, draw = generator.integers(0, 120, rows), generator.random(rows)
    marks = [(0.03 * at <= draw) & (draw < 0.03 * (at + 1)) for at in range(len(codes))]
    logit = np.select(marks, [1.5, -1.5][: len(codes)], (months - 60) / 15)
    table["y"] = (generator.random(rows) < expit(logit)).astype(int)
    return table.assign(**{column: np.select(marks, codes, months)})


@pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning")
@pytest.mark.parametrize(
    ("column", "codes"), [("h_months", [-999]), ("g_months", [-9999999]), ("h_months", [-9, -8])]
)
def test_a_code_gets_its_own_weight_as_if_the_modeller_had_given_it_one(column, codes):
    table = coded_table(column, codes)
    with pytest.warns(vfl.DataWarning, match=f"'{column}'.*{codes[0]}.*read as a code"):
        model = MODELS["lr"]().set_params(C=1e4).fit(parties_of(table))
    assert {f"{column} is {code}" for code in codes} < set(model.coef_.index.levels[1])
    by_hand = table[["g0", "h0"]].assign(
        months=table[column].clip(lower=0), **{f"is{c}": table[column] == c for c in codes}
    )
    expected = pooled(by_hand, table.y, C=1e4).predict_proba(by_hand)[:, 1]
    np.testing.assert_allclose(scores(model, table), expected, atol=2e-3)


def test_a_factorization_machine_sees_past_a_code(tmp_path):
    table = coded_table("h_months", [-9999999])
    with pytest.warns(UserWarning):
        model = MODELS["fm"]().set_params(start="linear").fit(parties_of(table))
    model.save(tmp_path)
    assert roc_auc_score(table.y, scores(vfl.load(tmp_path).set_params(n_jobs=1), table)) > 0.85


def test_a_code_in_too_few_rows_for_a_weight_counts_as_missing():
    few = TABLE.index < 4
    with pytest.warns(vfl.DataWarning, match="-999 stands apart.*counts as missing"):
        model = MODELS["linear"]().fit(parties_of(TABLE.assign(h0=TABLE.h0.mask(few, -999))))
    expected = fitted("linear", TABLE.assign(h0=TABLE.h0.mask(few))).coef_
    pd.testing.assert_series_equal(model.coef_, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("ordinary", "codes"),
    [
        (range(18, 90), [-1]),
        (range(18, 90), [997, 998, 999]),
        (range(84), [-9, -8, -7]),
        (range(28), [999]),
        (range(1, 6), [9]),
        ([0, 1], [-999]),
        (range(5000), [99999999]),
        (np.linspace(-3, 3, 50), [-99, 99]),
        (np.linspace(-3, 3, 50), [-999.9]),
        (np.geomspace(1, 2e6, 500), [-1, 9999999]),
        ([*range(100), 1e10], [9999]),
    ],
)
def test_codes_are_found(ordinary, codes):
    assert special_values([*ordinary, *codes * 10]) == codes


@pytest.mark.parametrize(
    "values",
    [
        [0, *range(1000, 1100)],
        range(-2, 9),
        range(18, 100),
        range(-20, 50, 10),
        [-1, 1],
        [0, 999],
        [*range(0, 500000, 1000), 1000000],
        [-0.4, 1, 2, 3],
        [*range(50), 500],
        [*range(0, 20000, 7), 9999],
    ],
)
def test_ordinary_values_are_not_codes(values):
    assert special_values([*values] * 10) == []


def test_the_credit_table_has_no_code():
    table = pd.concat(training_and_test())
    for rows in (table, table[:2000], table[:300]):
        assert not any(special_values(rows[name]) for name in rows)


def test_the_marketing_tables_999_is_its_one_code():
    table = pd.read_csv(outside_data("tables/bank-additional-full.csv.gz"), sep=";")
    found = {name: special_values(cells) for name, cells in table.select_dtypes("number").items()}
    assert {name: codes for name, codes in found.items() if codes} == {"pdays": [999]}


@pytest.mark.parametrize("kind", ["linear", "fm"])
def test_a_level_and_a_column_of_the_same_name_get_different_ones(kind):
    table = TABLE.assign(k=np.where(TABLE.g0 > 0, "u", "v"), **{"k=u": SHARES[:, 0]})
    names = fitted(kind, table).coef_["bureau"].index
    assert sorted(names) == ["h0", "k=u", "k=u (2)", "k=v"] and names[-1] == "k=u"
