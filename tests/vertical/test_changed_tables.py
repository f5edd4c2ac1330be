"""A model meets a table that has changed since training: it is scored rightly, or not at all."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from tests.support import SAMPLES, cli, made_table, parties_of, split, write_files
from tests.vertical.models import MODELS, every_kind, fitted, scores

TABLE = made_table(600).drop(columns=["k0", "k1"])
TABLE["h_amount"] = np.round(2000 * np.exp(TABLE.pop("h0")), 2)
TABLE["g_sex"] = np.where(TABLE.pop("g1") > 0, "F", "M")
TABLE["h_owner"] = (TABLE.h1 + TABLE.y > 0.5).astype(int)
QUICK = ["--model", "linear", "--gradients", "bfv", "--jobs", 1]


@functools.cache
def model_of(kind):
    return fitted(kind, TABLE)


def with_cell(table, column, value, row=7):
    return table.assign(**{column: table[column].mask(table.index == row, value)})


@pytest.mark.parametrize("kind", every_kind("linear", "poisson"))
@pytest.mark.parametrize(("column", "value"), [("g0", 9999), ("h_amount", 1e10), ("h1", -999)])
def test_one_wild_cell_costs_its_row_alone_the_score(kind, column, value):
    model, rows = model_of(kind), TABLE[:30]
    expected = scores(model, rows)
    with pytest.warns(vfl.DataWarning) as caught:
        found = scores(model, with_cell(rows, column, value))
    np.testing.assert_allclose(found, np.where(rows.index == 7, np.nan, expected), atol=1e-4)
    to_owner, to_guest = (str(warning.message) for warning in caught)
    assert f"{column!r} is far outside its range in training in 1 row(s)" in to_owner
    assert to_guest.startswith("1 of bank's 30 ids get no score") and column not in to_guest


@pytest.mark.parametrize("kind", every_kind("linear"))
@pytest.mark.parametrize(
    ("column", "change", "cause"),
    [
        ("h_amount", lambda cells: cells * 100, "times as large"),
        ("h_amount", lambda cells: cells / 100, "times smaller"),
        ("g0", lambda cells: cells * 100, "times as large"),
    ],
)
def test_a_column_in_another_unit_is_refused_by_name(kind, column, change, cause):
    with pytest.raises(vfl.Error, match=f"no longer fits the model. Column '{column}'.*{cause}"):
        scores(model_of(kind), TABLE.assign(**{column: change(TABLE[column])}))


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("g_sex", TABLE.g_sex.map({"F": "female", "M": "male"})),
        ("g_sex", TABLE.g_sex.replace("M", "m")),
        ("h_owner", TABLE.h_owner + 1),
    ],
)
def test_a_column_that_is_coded_anew_is_refused(column, cells):
    with pytest.raises(vfl.Error, match=f"'{column}' has values that the model does not know"):
        scores(model_of("linear"), TABLE.assign(**{column: cells}))


def test_a_code_that_training_never_met_is_out_of_range_however_near():
    coded = TABLE.index % 50 == 0
    with pytest.warns(vfl.DataWarning):
        found = scores(model_of("linear"), TABLE.assign(h_amount=TABLE.h_amount.mask(coded, -1)))
    assert (np.isnan(found) == coded).all()


def test_a_wild_cell_in_a_row_that_did_not_train_does_not_widen_the_range():
    guest, host = parties_of(with_cell(TABLE, "h_amount", 1e10))
    others = vfl.Party("bank", guest.table.drop(index=7), id="id", label="y")
    model = MODELS["linear"]().fit([others, host])
    assert model.predict([others, host]).notna().all()
    with pytest.warns(vfl.DataWarning):
        assert np.flatnonzero(model.predict([guest, host]).isna()).tolist() == [7]


@pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning")
@pytest.mark.parametrize("seed", range(3))
def test_heavy_tails_and_mild_drift_score_as_pooled(seed):
    generator = np.random.default_rng(seed)

    def drawn(rows, growth):
        table = made_table(rows, generator.integers(1000))[["id", "y", "g0", "h0"]]
        return table.assign(
            g0=table.g0 + 3 * (growth - 1),
            g_income=growth * generator.lognormal(10, 1, rows),
            h_debt=growth * generator.lognormal(6, 1.2, rows) * (generator.random(rows) < 0.6),
            h_change=growth * generator.standard_t(4, rows),
            h_year=generator.integers(2020, 2024, rows) + round(4 * (growth - 1)),
        )

    training, later = drawn(600, 1), drawn(1000, 1.5)
    reference = make_pipeline(StandardScaler(), Ridge()).fit(training.iloc[:, 2:], training.y)
    model = fitted("linear", training)
    richest, poorest = later.nlargest(25, "g_income"), later.nsmallest(25, "g_income")
    for rows in (later, richest, poorest):
        np.testing.assert_allclose(
            scores(model, rows), reference.predict(rows.iloc[:, 2:]), atol=2e-3
        )


def test_a_released_part_leaves_out_the_row_whose_term_overflows():
    model = vfl.load(SAMPLES / "poisson-v1").set_params(n_jobs=1)
    rows = pd.read_csv(SAMPLES / "poisson-v1/rows.csv")
    for column in ("g0", "h0"):
        sign = np.sign(model.coef_.xs(column, level="feature").item())
        for value in (9999, 1e12):
            with pytest.warns(vfl.DataWarning, match="out_of_range"):
                found = scores(model, with_cell(rows, column, sign * value, row=0))
            np.testing.assert_allclose(found, [np.nan, *rows.score[1:]], rtol=1e-6)


def test_cross_validation_measures_the_rows_that_get_a_score():
    table = with_cell(made_table(900)[["id", "y", "g0", "h0"]], "h0", 1e10)
    folds = [(np.arange(300, 900), np.arange(300))]
    with pytest.warns(vfl.DataWarning):
        result = vfl.cross_validate(MODELS["linear"](), parties_of(table), cv=folds)
    train, test = table[300:], table[:300].drop(index=7)
    reference = make_pipeline(StandardScaler(), Ridge()).fit(train[["g0", "h0"]], train.y)
    [(score, rows)] = result.scores[["test_score", "test_rows"]].to_numpy()
    assert (score, rows) == pytest.approx((reference.score(test[["g0", "h0"]], test.y), 299), 1e-3)


class TestFiles:
    CODED = TABLE.assign(
        h1=TABLE.h1.mask(TABLE.index % 9 == 0, -999), g0=TABLE.g0.mask(TABLE.index % 11 == 0, -999)
    )

    @pytest.fixture(autouse=True)
    def _in_a_folder(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        self.files = write_files(tmp_path, self.CODED)

    def train(self, *options):
        arguments = [*self.files, "--id", "id", "--label", "y", "--out", "model", *QUICK]
        assert cli("train", *arguments, *options) == 0

    def predict(self, *options):
        return cli("predict", "model", *self.files, "--out", "scores.csv", "--jobs", 1, *options)

    def test_a_model_remembers_its_gap_words(self):
        self.train("--gap", "-999")
        assert self.predict("--gap", "-999") == 0
        expected = pd.read_csv("scores.csv")
        assert self.predict() == 0
        pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), expected)
        from_python = scores(vfl.load("model").set_params(n_jobs=1), self.CODED)
        np.testing.assert_allclose(from_python, expected.score, atol=1e-6)

    def test_a_new_gap_word_that_was_a_value_is_refused(self, capsys):
        self.train()
        assert self.predict("--gap", "-999") == 1
        assert "'g0' had a value in training that is now read as missing" in capsys.readouterr().err
        assert self.predict("--gap", "unknown") == 0

    def test_decimal_commas_are_not_taken_for_thousands(self, capsys):
        guest = split(TABLE)[0].assign(g0=lambda t: (t.g0.abs() + 1).map("{:.3f}".format))
        guest = guest.assign(g0=guest.g0.str.replace(".", ","))
        guest.to_csv("bank.csv", index=False)
        self.train("--decimal", "bank.csv=,")
        guest[:1].to_csv("bank.csv", index=False)
        assert self.predict() == 1
        assert "'g0' had decimal commas in training" in capsys.readouterr().err
        assert self.predict("--decimal", "bank.csv=,") == 0

    def test_the_status_says_why_a_row_has_no_score(self, tmp_path):
        self.train()
        write_files(tmp_path, with_cell(with_cell(TABLE[:4], "g0", 1e6, 1), "h1", 1e6, 2))
        pd.read_csv("bureau.csv").query("id != 'c3'").to_csv("bureau.csv", index=False)
        assert self.predict() == 0
        found = pd.read_csv("scores.csv")
        assert found.status.tolist() == ["ok", "out_of_range", "out_of_range", "missing_at_host"]
        assert found.score.isna().tolist() == [False, True, True, True]
