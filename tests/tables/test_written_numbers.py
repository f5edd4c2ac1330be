"""Numbers as accountants and spreadsheets write them, in files and in columns of text."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import SAMPLES, cli, made_table, parties_of, write_files
from vfl._data.columns import read_features

pytestmark = pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning")

WRITTEN = {
    "accounting": {" $-   ": 0, " $1,234.00 ": 1234, " $(56.70)": -56.7, "-$8.25": -8.25},
    "brackets": {"(123)": -123, "45": 45, "(1,234.5)": -1234.5},
    "percent": {"12.5%": 0.125, "7 %": 0.07, "-0.3%": -0.003},
    "French": {"57 330,18 EUR": 57330.18, "-4,50 EUR": -4.5, "1\u202f000,00 €": 1000},
    "German": {"1.234,50 €": 1234.5, " -   € ": 0, "7,00- €": -7},
    "millions": {"1.234.567": 1234567, "12": 12},
    "Swiss": {"CHF 1'234.50": 1234.5, "CHF -20": -20},
    "whole dollars": {"$1,234": 1234, "$12": 12},
}


def as_features(cells, dtype=object):
    table = pd.DataFrame({"id": range(len(cells)), "x": pd.Series(cells, dtype=dtype)})
    return read_features(vfl.Party("p", table, id="id"))["x"]


def from_a_file(folder, cells, separator=",", **options):
    pd.DataFrame({"id": range(len(cells)), "x": cells}).to_csv(
        folder / "t.csv", sep=separator, index=False
    )
    return vfl.read_table(folder / "t.csv", id="id", **options)


@pytest.mark.parametrize("style", WRITTEN)
def test_written_numbers_are_numbers_in_files_and_frames(tmp_path, style):
    cells, expected = [*WRITTEN[style], None], [*WRITTEN[style].values(), np.nan]
    for dtype in (object, "string", "string[pyarrow]"):
        np.testing.assert_array_equal(as_features(cells, dtype), expected)
    for separator in ",;":
        np.testing.assert_array_equal(from_a_file(tmp_path, cells, separator).x, expected)
    for cell, value in WRITTEN[style].items():
        assert from_a_file(tmp_path, [cell]).x.tolist() == [value]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["$1.50", "$2.00", "€3.00"], "another currency or unit than the rest, .* data row 3"),
        (["12%", "15%", "0.2"], "another currency or unit than the rest, .* data row 3"),
        ([f"${n}.5K" for n in range(30)] + ["$1.2M"], "another currency or unit.* data row 31"),
        (["1,50 €", "2.50 €"], "decimal comma where others have a decimal point"),
        (["€1.234", "€950"], "whether that mark is for decimals or thousands"),
        ([f"${n}" for n in range(30)] + ["tbc"], "not plain numbers, the first in data row 31"),
    ],
)
def test_an_ambiguous_column_is_refused_with_the_cause(cells, cause):
    with pytest.raises(vfl.Error, match=f"column 'x' .*{cause}"):
        as_features(cells)


@pytest.mark.parametrize(("cell", "value"), [("€1.234", 1234), ("1,234%", 0.01234)])
def test_commas_between_cells_do_not_settle_an_unlikely_decimal_point(tmp_path, cell, value):
    with pytest.raises(vfl.Error, match=r"decimals or thousands.*--decimal"):
        from_a_file(tmp_path, [cell])
    assert from_a_file(tmp_path, [cell], decimal=",").x.tolist() == [value]


@pytest.mark.filterwarnings("ignore::vfl.DataWarning")
@pytest.mark.parametrize(
    "cells", [["$10", "$20", "$50+"], ["36 months", "60 months"], ["12A", "14B"], ["1st", "2nd"]]
)
def test_bands_and_terms_stay_categories(cells):
    assert as_features(cells).tolist() == cells


def amounts():
    table = made_table(300)
    return table[["id", "y"]].assign(
        g_rate=(table.g0 / 10).round(3),
        h_debt=(table.h0 * 2000).round(2).where(table.h1 > 0, 0),
        h_fees=(table.k0 * 3000).round(2),
    )


def dollars(amount):
    return f" ${amount:,.2f} " if amount > 0 else f" $({-amount:,.2f})" if amount else " $-   "


def written(table):
    french = str.maketrans(",.", " ,")
    return table.assign(
        g_rate=table.g_rate.map("{:.1%}".format),
        h_debt=table.h_debt.map(dollars),
        h_fees=table.h_fees.map(lambda amount: f"{amount:,.2f} EUR".translate(french)),
    )


def regression(table):
    return vfl.HeteroLinearRegression(alpha=0, gradients="bfv", n_jobs=1).fit(parties_of(table))


@pytest.fixture(scope="module")
def model():
    return regression(written(amounts()))


def least_squares(table):
    features = table.drop(columns=["id", "y"]).assign(constant=1)
    return features @ np.linalg.lstsq(features, table.y)[0]


def test_written_numbers_give_the_pooled_model_and_score_in_either_form(model):
    table = amounts()
    for rows in (table[:30], written(table)[:30], written(table)[:1]):
        expected = least_squares(table)[: len(rows)]
        np.testing.assert_allclose(model.predict(parties_of(rows)), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("column", "cell"), [("h_debt", "€12.50"), ("h_fees", "$12.50"), ("g_rate", "0.1 bps")]
)
def test_another_unit_than_in_training_is_refused(model, tmp_path, column, cell):
    row = written(amounts())[:1].assign(**{column: cell})
    row.to_csv(tmp_path / "row.csv", index=False)
    for table in (row, vfl.read_table(tmp_path / "row.csv", id="id")):
        with pytest.raises(vfl.Error, match=f"'{column}' is written in another currency or unit"):
            model.predict(parties_of(table))


def test_the_commands_train_on_written_numbers_and_score_one_row(tmp_path):
    table, folder, out = amounts(), tmp_path / "model", tmp_path / "scores.csv"
    options = ["--id", "id", "--label", "y", "--model", "linear", "--gradients", "bfv"]
    options += ["--alpha", 0, "--jobs", 1]
    assert cli("train", *write_files(tmp_path, written(table)), *options, "--out", folder) == 0
    for at in (table.h_debt.eq(0).argmax(), table.h_debt.argmin()):
        files = write_files(tmp_path, written(table)[at : at + 1])
        assert cli("predict", folder, *files, "--jobs", 1, "--out", out) == 0
        assert pd.read_csv(out).iloc[0, 1] == pytest.approx(least_squares(table)[at], abs=1e-3)


def test_a_horizontal_model_reads_written_numbers():
    def scores(table):
        parties = [vfl.Party(f"bank{at}", table[at::2], id="id", label="y") for at in range(2)]
        return vfl.HomoLogisticRegression().fit(parties).predict_proba(parties[0])

    np.testing.assert_allclose(scores(written(amounts())), scores(amounts()), atol=1e-6)


@pytest.mark.filterwarnings("ignore::vfl.DataWarning")
def test_a_released_model_that_took_money_as_categories_scores_as_it_did(tmp_path):
    sample, out = SAMPLES / "amounts-as-categories-v1", tmp_path / "scores.csv"
    expected = pd.read_csv(sample / "scores.csv").iloc[:, 1]
    files = ["--guest", sample / "bank.csv", "--host", sample / "bureau.csv"]
    assert cli("predict", sample / "model", *files, "--jobs", 1, "--out", out) == 0
    np.testing.assert_allclose(pd.read_csv(out).iloc[:, 1], expected, atol=1e-5)

    model = vfl.load(sample / "model").set_params(n_jobs=1)
    for read in (pd.read_csv, vfl.read_table):
        parties = [vfl.Party(n, read(sample / f"{n}.csv"), id="id") for n in ("bank", "bureau")]
        np.testing.assert_allclose(model.predict(parties), expected, atol=1e-5)
