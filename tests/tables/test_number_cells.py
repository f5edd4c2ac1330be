"""Columns of plain numbers are held as floats, and nothing that a user sees may show it."""

import warnings

import duckdb
import numpy as np
import pytest

import vfl
from vfl._cli.file_parties import as_written, for_a_model
from vfl._data import number_cells
from vfl._data.columns import as_text, read_features
from vfl._data.files import sheets
from vfl._data.files.grids import ReadOptions

PLAIN = ["1.50", "-0.0", "2.0", "", "NA", "1e-05", "0.00001", "1.5E7", "0.10000000000000001", "7"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in (number_cells, sheets):
        monkeypatch.setattr(module, "BATCH", 4)


@pytest.fixture
def written(tmp_path):
    def write(cells):
        path = tmp_path / "t.csv"
        path.write_text("id;x\n" + "".join(f"{at};{cell}\n" for at, cell in enumerate(cells)))
        return path

    return write


def sheet_of(path, **options):
    return sheets.read_sheet(path, ReadOptions(**options), ["id"])


def floats_of_every_size():
    generator = np.random.default_rng(0)
    spread = generator.uniform(-9, 9, 2000) * 10.0 ** generator.integers(-12, 15, 2000)
    edges = np.array([5e-324, 1e-4, 1e15, 2.0**53 - 2, *(2.0 ** np.arange(-60, 53))])
    return np.concatenate([spread, edges, np.nextafter(edges, 0), np.nextafter(edges, 2**60)])


def test_the_shortest_texts_are_pythons():
    values = floats_of_every_size()
    expected = [repr(value).removesuffix(".0") for value in values.tolist()]
    assert number_cells.shortest_texts(np.append(values, np.nan)) == [*expected, ""]


@pytest.mark.parametrize("form", ["{!r}", "{:.18e}", "{:.4f}"])
def test_numbers_are_rounded_as_python_rounds_them(written, form):
    cells = [form.format(value) for value in floats_of_every_size()[::5].tolist()]
    assert vfl.read_table(written(cells), id="id").x.tolist() == [*map(float, cells)]


def test_a_party_holds_floats_and_can_still_give_each_cell_as_written(written):
    sheet = sheet_of(written(PLAIN))
    assert as_written("p", sheet, ["id"]).table.x.tolist() == PLAIN
    party = for_a_model("p", sheet, ["id"])._subset(np.array([8, 4, 0]))
    assert isinstance(party.table.x.array, number_cells.NumberCells)
    assert as_text(party, "x", party.table.x).tolist() == [PLAIN[8], "NA", "1.50"]
    np.testing.assert_array_equal(read_features(party)["x"], [0.1, np.nan, 1.5])


def test_parquets_floats_are_written_as_other_stored_numbers_are(tmp_path):
    with duckdb.connect() as database:
        database.sql(
            "SELECT x::DOUBLE AS id, x::FLOAT AS x "
            "FROM unnest(['0.1', '-0.0', '3', '1e-5', 'nan', NULL]) t(x)"
        ).write_parquet(str(tmp_path / "t.parquet"))
    for _, cells in sheet_of(tmp_path / "t.parquet").cells.items():
        assert cells.tolist() == ["0.1", "0", "3", "1e-05", "", ""]


def outcome(path, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            table = vfl.read_table(path, **options)
            result = table.x.dtype, repr(table.x.tolist())
        except vfl.Error as error:
            result = str(error)
    return result, [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    "last",
    ["-0", "8.0", "-9.00", "", "?", "007", "+8", "8E3", "1.2E+15", "1,5", "1.234", "1_0", "tbc"],
)
@pytest.mark.parametrize("options", [{}, {"id": "id", "gap": -9}], ids=["no id", "a gap"])
def test_a_late_odd_cell_is_treated_as_it_is_among_strings(written, monkeypatch, last, options):
    path = written([*range(9), last])
    packed = outcome(path, **options)
    monkeypatch.setattr(number_cells, "_guessed_values", lambda cells: None)
    assert packed == outcome(path, **options)
