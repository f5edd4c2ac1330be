"""What formats, dtypes and encodings do to a table's values must not reach a model."""

import codecs
import datetime
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

import vfl
from tests.support import cli
from vfl._data.columns import read_features
from vfl._data.labels import Labels

TABLE = pd.DataFrame({"id": ["Zoë", "a\\b", "c'3"], "town": ["São Paulo", "Oslo", "北京"]})


def party(column, **roles):
    return vfl.Party("p", pd.DataFrame({"id": range(len(column)), "x": column}), "id", **roles)


def shared_rows(table, other=TABLE):
    floors = {"unsafe_floors": {"min_rows": 1}}
    parties = [vfl.Party("a", table, "id", **floors), vfl.Party("b", other, "id", **floors)]
    return len(vfl.align(parties, n_jobs=1)[0].table)


def test_parquet_text_stored_as_binary_is_text(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({n: pa.array(c.tolist(), pa.binary()) for n, c in TABLE.items()}), path)
    pd.testing.assert_frame_equal(vfl.read_table(path, id="id"), TABLE)
    for options in ({}, {"dtype_backend": "pyarrow"}):
        table = pd.read_parquet(path, **options)
        assert shared_rows(table) == 3
        assert read_features(vfl.Party("p", table, "id"))["town"].tolist() == TABLE.town.tolist()


def test_binary_that_is_no_text_is_refused_until_it_is_dropped(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"id": [1], "photo": [b"\xff\xd8"]}), path)
    with pytest.raises(vfl.Error, match=r"'photo' holds bytes that are not UTF-8 text.*--drop"):
        vfl.read_table(path)
    assert list(vfl.read_table(path, drop="photo")) == ["id"]
    with pytest.raises(vfl.Error, match="'x' holds bytes that are not UTF-8 text"):
        read_features(party([b"\xff\xd8"]))


def test_a_workbooks_escaped_carriage_return_is_no_part_of_an_id_or_a_name(tmp_path):
    path = tmp_path / "t.xlsx"
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for at, row in enumerate([list(TABLE), *TABLE.to_numpy().tolist()]):
            sheet.write_row(at, 0, [f"{cell}\r" for cell in row])
    assert shared_rows(pd.read_excel(path).set_axis(list(TABLE), axis=1)) == 3
    table = vfl.read_table(path, id="id")
    assert shared_rows(table) == 3
    assert table.town.tolist() == TABLE.town.tolist()


def with_formulas(path, results):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "zeros", "ratio"])
        for at, result in enumerate(results, 1):
            sheet.write_row(at, 0, [at, 0])
            sheet.write_formula(at, 2, f"=A{at + 1}-1", None, result)
    return path


def test_formulas_saved_without_results_are_refused(tmp_path):
    path = with_formulas(tmp_path / "xlsxwriter.xlsx", [0, 0, 0])
    openpyxl.load_workbook(path).save(tmp_path / "openpyxl.xlsx")
    for saved in (path, tmp_path / "openpyxl.xlsx"):
        with pytest.raises(vfl.Error, match=r"'ratio' has 3 formula.*without their results.*row 2"):
            vfl.read_table(saved)
        assert vfl.read_table(saved, drop="ratio").zeros.tolist() == [0, 0, 0]
    assert vfl.read_table(with_formulas(path, [0, 1, 2])).ratio.tolist() == [0, 1, 2]


@pytest.mark.parametrize("frequency", ["M", "Q", "D"])
def test_parquet_periods_are_read_as_in_csv(tmp_path, frequency):
    periods = pd.PeriodIndex(["2024-01-31", None, "1969-07-20"], freq=frequency)
    table = pd.DataFrame({"id": [1, 2, 3], "period": periods})
    table.to_parquet(tmp_path / "t.parquet")
    table.to_csv(tmp_path / "t.csv", index=False)
    stored, clean = (vfl.read_table(tmp_path / name, id="id") for name in ("t.parquet", "t.csv"))
    pd.testing.assert_frame_equal(stored, clean)


@pytest.mark.parametrize(
    "text",
    [
        "c1,1\nc2,2\nc3,6\nAverage,3\n",
        "c1,1\nc2,2\nc3,6\n\nSum:,9\nMean,3\nMin,1\nMax,6\n",
        "c1,1\nc2,2\nc3,6\nGesamtergebnis,9\n",
        "c1,1\nc2,2\nc3,6\nTotal of 3 loans,9\n",
        "Total,9\nc1,1\nc2,2\nc3,6\n",
        "c1,1\nc2,2\nSubtotal,3\nc3,6\n",
        "c1,1\nc2,2\nNorth Total,3\nc3,6\nSouth Total,6\nGrand Total,9\n",
    ],
)
def test_rows_of_totals_are_no_people(tmp_path, text):
    (tmp_path / "t.csv").write_text(f"id,x\n{text}")
    with pytest.warns(vfl.DataWarning, match=r"row \d holds totals"):
        table = vfl.read_table(tmp_path / "t.csv", id="id")
    assert table.to_numpy().tolist() == [["c1", 1], ["c2", 2], ["c3", 6]]


@pytest.mark.parametrize(
    "text",
    ["id,x\nShell,1\nTotal,2\nEni,3\nMax,4\n", "grade,id\nAverage,1\nGood,2\nPoor,3\nAverage,4\n"],
)
def test_names_and_grades_that_look_like_totals_are_kept(tmp_path, text):
    (tmp_path / "t.csv").write_text(text)
    assert [len(vfl.read_table(tmp_path / "t.csv", id=key)) for key in ("id", None)] == [4, 4]


def test_align_does_not_match_two_files_averages(tmp_path, capsys):
    for name in ("g.csv", "h.csv"):
        rows = "".join(f"c{at},{at}\n" for at in range(200))
        (tmp_path / name).write_text(f"id,x\n{rows}Average,99.5\n")
    files = ["--guest", tmp_path / "g.csv", "--host", tmp_path / "h.csv"]
    assert cli("align", *files, "--id", "id", "--jobs", 1, "--out", tmp_path / "out") == 0
    assert capsys.readouterr().out.startswith("200 shared rows")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_gives_the_encoding(tmp_path, encoding):
    text = "\ufeff" + TABLE.to_csv(sep="\t", index=False, lineterminator="\r\n")
    (tmp_path / "t.txt").write_bytes(text.encode(encoding))
    pd.testing.assert_frame_equal(vfl.read_table(tmp_path / "t.txt", id="id"), TABLE)


@pytest.mark.parametrize(
    "content",
    [
        b'id,x\n1,"two\nlines"\n2,secr\xe9t\n3,c\n',
        codecs.BOM_UTF8 + b"id,x\r\n1,a\r\n\xe9,secret\r\n",
        "id,x\r1,a\r2,secret\ud800\r".encode("utf-16", "surrogatepass"),
    ],
)
def test_an_invalid_byte_is_named_by_its_row(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(vfl.Error, match=r"t.csv, row 3: this is not UTF-.*--encoding") as refusal:
        vfl.read_table(tmp_path / "t.csv")
    assert "secr" not in str(refusal.value)


_WITH_400_MB_LEFT = """
import resource, sys, vfl
read = vfl.read_table
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, [pages * resource.getpagesize() + 400 * 10**6] * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
print([read(path).x.tolist() for path in sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits the address space")
def test_a_small_file_needs_little_memory_and_no_room_on_disk(tmp_path):
    paths = [tmp_path / name for name in ("t.csv", "t.csv.gz", "t.zip")]
    table = pd.DataFrame({"id": [1, 2], "x": [3, 4]})
    for path in paths:
        table.to_csv(path, index=False)
    assert paths[0].stat().st_size == 13
    paths += [tmp_path / "t.xlsx", tmp_path / "t.parquet"]
    table.to_excel(paths[-2], index=False)
    table.to_parquet(paths[-1])
    command = [sys.executable, "-c", _WITH_400_MB_LEFT, *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == f"{[[3, 4]] * 5}\n", done.stderr


@pytest.mark.parametrize("values", [["rents", None, "owns"], [10, None, 20], [0.1, None, 2.0]])
def test_an_arrow_dictionary_gives_categories(values):
    column = pd.arrays.ArrowExtensionArray(pa.array(values).dictionary_encode())
    expected = [str(value or "").removesuffix(".0") for value in values]
    assert read_features(party(column))["x"].tolist() == expected
    assert Labels.read(party(column[::2], label="x")).values.tolist() == values[::2]


FLOATS = ["float32", "Float32", "float32[pyarrow]", "float64", "Float64", "float64[pyarrow]"]


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_category_or_a_class_is_the_same_in_any_width(dtype):
    column = pd.Series([0.1, 0.7, 3], dtype=dtype)
    for form in (column, column.astype("float64"), column.astype(object)):
        assert read_features(party(form.astype("category")))["x"].tolist() == ["0.1", "0.7", "3"]
        for label in (form, form.astype("category")):
            assert Labels.read(party(label, label="x")).classes().tolist() == [0.1, 0.7, 3]


@pytest.mark.parametrize(
    ("values", "dtypes"),
    [
        ([7, 12], [*FLOATS, "int8", "UInt16", "int64[pyarrow]", "string", "string[pyarrow]"]),
        ([True, False], ["boolean", "bool[pyarrow]", "Sparse[bool]"]),
        (["a", "b"], ["string", "string[pyarrow]", pd.ArrowDtype(pa.large_string())]),
        ([datetime.date(2024, 1, day) for day in (1, 2)], ["datetime64[s]", "date32[pyarrow]"]),
    ],
    ids=["integers", "booleans", "text", "dates"],
)
def test_ids_are_the_same_in_any_dtype(values, dtypes):
    def keys(column):
        return vfl.Party("p", pd.DataFrame({"id": column}), "id")._keys()

    for column in (pd.Series(values).astype(dtype) for dtype in dtypes):
        for form in (column, column.astype("category"), column.astype(object)):
            assert keys(form) == keys(values), form.dtype


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "category"])
def test_single_precision_ids_that_may_have_lost_digits_are_refused(dtype):
    ids = pd.Series([1, 2**24 + 1], dtype="float32").astype(dtype)
    with pytest.raises(vfl.Error, match="may have lost digits"):
        vfl.Party("p", pd.DataFrame({"id": ids}), "id")


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_features_are_the_same_in_any_backend(backend):
    columns = {"n": [1, None, 3], "f": [0.5, None, 2], "b": [True, None, False]}
    table = pd.DataFrame({"id": [1, 2, 3], "t": ["a", None, "b"], "none": None, **columns})
    for form in (table.convert_dtypes(dtype_backend=backend), table.astype(object)):
        found = read_features(vfl.Party("p", form, "id"))
        assert found["t"].tolist() == ["a", "", "b"]
        for name, values in {**columns, "none": [None] * 3}.items():
            np.testing.assert_array_equal(found[name], np.array(values, float))
