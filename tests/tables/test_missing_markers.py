"""A table records how it was read, and its words for missing values can be applied later."""

import numpy as np
import pandas as pd
import pytest

import vfl
from vfl._cli.file_parties import for_a_model
from vfl._data.columns import as_numbers
from vfl._data.contents import without_markers
from vfl._data.files.grids import ReadOptions
from vfl._data.files.sheets import read_sheet


@pytest.mark.parametrize(
    ("content", "options", "decimal", "assumed"),
    [
        ("id,x,y\n1,2,3\n", {}, None, []),
        ("id,x,y\n1,1.234,3\n", {}, None, ["x"]),
        ("id,x,y\n1,1.234,0.5\n", {}, ".", []),
        ("id;x;y\n1;1.234;0,5\n", {}, ",", []),
        ("id,x,y\n1,1.234,3\n", {"decimal": ","}, ",", []),
    ],
)
def test_a_table_records_how_it_was_read(tmp_path, content, options, decimal, assumed):
    (path := tmp_path / "t.csv").write_text(content)
    options |= {"gap": (" TBC", "-999")}
    party = for_a_model("p", read_sheet(path, ReadOptions(**options), ["id"]), ["id"])
    expected = {"vfl": {"gaps": ["-999", "tbc"], "decimal": decimal, "assumed": assumed}}
    expected["vfl"] |= {"rows_with_commas": 1} if decimal == "," else {}
    assert vfl.read_table(path, id="id", **options).attrs == party.table.attrs == expected


@pytest.mark.parametrize(
    "column",
    [
        *(pd.Series([1, -999, -9.9], dtype=t) for t in (float, "float32", "Float32", "category")),
        *(pd.Series([1, -999, -999], dtype=t) for t in (int, "Int64", object)),
        *(pd.Series(["1", "-999.00", " Tbc"], dtype=t) for t in (object, "string", "category")),
    ],
    ids=lambda column: str(column.dtype),
)
def test_words_match_in_any_case_and_numbers_by_value(column):
    assert without_markers(column, ["-999", "-9.90", "tbc"]).isna().tolist() == [0, 1, 1]
    assert without_markers(column, ["true", "01"]) is column


def test_words_applied_later_give_what_the_option_gives(tmp_path):
    (path := tmp_path / "t.csv").write_text("id,x,y\n1,-999.0,TBC\n2,0.5,-999\n3,,7\n")
    gaps = ("-999", "tbc")
    early, late = (
        for_a_model("p", read_sheet(path, ReadOptions(gap=gap), ["id"]), ["id"])
        for gap in (gaps, ())
    )
    for name, expected in {"x": [np.nan, 0.5, np.nan], "y": [np.nan, np.nan, 7]}.items():
        np.testing.assert_array_equal(as_numbers(early, name, early.table[name]), expected)
        column = without_markers(late.table[name], gaps)
        np.testing.assert_array_equal(as_numbers(late, name, column), expected)
