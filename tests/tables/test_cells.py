"""Columns that would become categories by mistake, and files that go through the commands."""

import csv
import io

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import cli, made_table, write_files
from vfl._data.columns import read_features

AMOUNTS = [f"{100 + 7.25 * step:.2f}" for step in range(40)]
DAYS = pd.date_range("2020-01-03", periods=40, freq="32D")


def read(cells):
    table = pd.DataFrame({"x": cells}).assign(id=range(len(cells)))
    return read_features(vfl.Party("p", table, id="id"))["x"]


@pytest.mark.parametrize("gap", ["?", " ", "-", "."])
def test_a_missing_marker_leaves_a_few_counts_as_numbers(gap):
    cells = pd.read_csv(io.StringIO(f"id,x\n1,0\n2,3\n3,{gap}\n")).x
    with pytest.warns(vfl.DataWarning, match="'x'.*read as numbers"):
        np.testing.assert_array_equal(read(cells), [0, 3, np.nan])


def test_a_number_typed_as_text_leaves_a_few_counts_as_numbers():
    with pytest.warns(vfl.DataWarning, match="'x'.*read as numbers"):
        assert read([0, 3, "2"]).tolist() == [0, 3, 2]


@pytest.mark.parametrize(
    "form",
    ["R$ {}", "₹{}", "{} ₽", "US${}", "EUR{}", "Rs. {}", "kr {}", "{} dollars", "{} km/h", "{} °C"],
)
def test_quantities_in_one_currency_or_unit_are_numbers(form):
    assert read([form.format(amount) for amount in AMOUNTS]).tolist() == [*map(float, AMOUNTS)]


@pytest.mark.parametrize(
    "form",
    [
        *("%b-%Y", "%b-%y", "%B %Y", "%Y-%m", "%m/%Y", "%d-%b", "%Y-%b-%d", "%d/%b/%Y"),
        *("%b-%d-%Y", "%d. %m. %Y", "%A, %d %B %Y", "%a %b %d %H:%M:%S %Y", "%Y%m%d %H:%M"),
        *("%dth %B %Y", "%Y年%m月%d日"),
    ],
)
def test_months_and_long_forms_are_dates(form):
    with pytest.warns(vfl.DataWarning, match="'x' holds dates"):
        assert np.isnan(read(DAYS.strftime(form))).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["Decile {}", "Market-{}", "ABC{}", "{}-99"])
def test_codes_are_taken_for_neither_dates_nor_quantities(form):
    codes = [form.format(number) for number in range(10, 50)]
    assert read(codes).tolist() == codes


def test_a_spreadsheets_day_numbers_get_a_warning_under_any_name():
    serials = (DAYS - pd.Timestamp("1899-12-30")).days
    with pytest.warns(vfl.DataWarning, match="'x' looks like dates"):
        assert read(serials).tolist() == serials.tolist()


def test_a_stray_word_in_the_label_is_named_by_its_row(tmp_path, capsys):
    files = write_files(tmp_path, made_table().assign(y=lambda t: [*t.y[:5], "tbc", *t.y[6:]]))
    options = ["--id", "id", "--label", "y", "--jobs", 1, "--out", tmp_path / "model"]
    assert cli("train", *files, *options) == 1
    messages = capsys.readouterr().err
    assert "1 cell(s) are words, the first in row 7 of the file" in messages
    assert "only 1 shared row(s) of its rarest class" in messages


def test_a_file_with_only_a_header_is_named(tmp_path, capsys):
    files = write_files(tmp_path, made_table(10))
    (tmp_path / "bureau.csv").write_text("id,x\n")
    options = ["--id", "id", "--label", "y", "--jobs", 1, "--out", tmp_path / "model"]
    assert cli("train", *files, *options) == 1
    assert "bureau.csv has no rows below its header" in capsys.readouterr().err


def test_align_can_keep_text_as_text_for_a_spreadsheet(tmp_path, capsys):
    formulas = ["=1+1", "@SUM(A1)", "\t+A1", "-2+3"]
    harmless = ["-5", "-1 234,5", "-3%", "-", "a=b"]
    table = pd.DataFrame({"=name": formulas + harmless}).rename_axis("id")
    for name in ("g.csv", "h.csv"):
        table.to_csv(tmp_path / name)
    options = ["--guest", tmp_path / "g.csv", "--host", tmp_path / "h.csv", "--id", "id"]
    options += ["--jobs", 1, "--out", tmp_path / "out"]
    assert cli("align", *options) == 0
    assert "give --escape-formulas" in capsys.readouterr().err

    assert cli("align", *options, "--escape-formulas") == 0
    assert "formulas" not in capsys.readouterr().err
    for name in ("g.csv", "h.csv"):
        header, *rows = csv.reader((tmp_path / "out" / name).read_text().splitlines())
        assert header == ["id", "'=name"]
        assert [cell for _, cell in sorted(rows)] == [f"'{cell}" for cell in formulas] + harmless
