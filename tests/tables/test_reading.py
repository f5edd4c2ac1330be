"""`vfl.read_table` on files as people, Windows and spreadsheets save them."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import zipfile

import duckdb
import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlwt

import vfl
from vfl._data.files import grids, parquet, workbooks

TABLE = pd.DataFrame(
    {
        "id": ["007", "7", "12345678901234567890", "010", "11", "12"],
        "y": [0, 1, 1, 0, 1, 0],
        "income": [1234.5, -20.25, np.nan, 1234567.125, 0.001, 3.0],
        "rate": [1.234, 2.345, 3.456, 4.567, 5.678, 6.789],
        "town": ["Oslo", "Rome, Italy", None, "São Paulo", "a;b", "Oslo"],
        "paid": [True, False, True, True, False, False],
    }
)
ROWS = [list(TABLE), *TABLE.astype(object).where(TABLE.notna(), None).to_numpy().tolist()]
GROUPS = ["", "X1", "X2", "X3", "X4", "X5"]


@pytest.fixture
def read(tmp_path):
    def written_and_read(content, name="t.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return vfl.read_table(tmp_path / name, **options)

    return written_and_read


def plain(table=TABLE, **options):
    return table.to_csv(index=False, **options)


def grouped(thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return plain(sep=";", float_format=lambda value: f"{value:,.3f}".translate(marks))


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def xlsx(formats=None, hidden=(), **sheets):
    book, data = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cell in sheet["A"] if formats else ():
            cell.number_format = formats
    book.save(data)
    return data.getvalue()


def xls(formats=None, hidden=(), **sheets):
    book, data = xlwt.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.add_sheet(name)
        sheet.visibility = int(name in hidden)
        for at, row in enumerate(rows):
            for column, value in enumerate(row):
                style = "yyyy-mm-dd" if isinstance(value, datetime.date) else not column and formats
                sheet.write(at, column, value, xlwt.easyxf(num_format_str=style or "General"))
    book.save(data)
    return data.getvalue()


@pytest.fixture(scope="module")
def as_parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "made.parquet"
    with duckdb.connect() as database:
        database.register("clean", TABLE.astype({"id": object, "town": object}))

        def written(query):
            database.sql(query).write_parquet(str(path))
            return path.read_bytes()

        yield written


SAVED_AS = {
    "plain.csv": plain,
    "mark and CRLF.CSV": lambda: "\ufeff" + plain(lineterminator="\r\n"),
    "CR.csv": lambda: plain(lineterminator="\r"),
    "decimal commas.csv": lambda: "sep=;\n" + plain(sep=";", decimal=","),
    "quoted.tsv": lambda: plain(sep="\t", quoting=csv.QUOTE_ALL),
    "bars.txt": lambda: plain(sep="|"),
    "title.csv": lambda: "Export, 2024\nBy:,Ann\n\n" + plain(),
    "title and semicolons.csv": lambda: "Loans, all\n" + plain(sep=";", decimal=","),
    "second header.csv": lambda: ",".join(GROUPS) + "\n" + plain(),
    "full second header.csv": lambda: "key" + ",".join(GROUPS) + "\n" + plain(),
    "joined.csv": lambda: plain(TABLE[:3]) + ",,\n \n\ufeff" + plain(TABLE[3:]),
    "padded.csv": lambda: plain(TABLE.rename(columns=" {} ".format)),
    "empty last columns.csv": lambda: plain().replace("\n", ",,\n"),
    "thousands.csv": lambda: plain(float_format="{:,.3f}".format),
    "thousands points.csv": lambda: grouped(".", ","),
    "thousands spaces.csv": lambda: grouped("\u202f", ",").replace("-", "\u2212"),
    "thousands apostrophes.csv": lambda: grouped("'", "."),
    "t.csv.gz": lambda: gzip.compress(plain().encode()),
    "t.csv.bz2": lambda: bz2.compress(plain().encode()),
    "t.csv.xz": lambda: lzma.compress(plain().encode(), preset=0),
    "t.zip": lambda: zipped(**{"t.csv": plain(), "__MACOSX/._t.csv": "x"}),
    "t.xlsx": lambda: xlsx(notes=[["Read me"]], data=[["Loans"], [], GROUPS, *ROWS]),
    "offset.xlsx": lambda: xlsx(data=[[], *([None, *row] for row in ROWS)]),
    "t.xls": lambda: xls(old=ROWS[:2], data=[GROUPS, *ROWS], hidden=["old"]),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_files_as_people_save_them_give_the_clean_table(read, name):
    content = SAVED_AS[name]()
    for key in ("id", None):
        pd.testing.assert_frame_equal(read(content, name, id=key), TABLE, check_exact=True)


def test_parquet_gives_the_clean_table_whatever_its_name(read, as_parquet):
    read(as_parquet("SELECT 1 AS id"), "a1.parquet")
    content = as_parquet("SELECT *, 5::BIGINT AS __index_level_0__ FROM clean")
    pd.testing.assert_frame_equal(read(content, "a[1].parquet"), TABLE, check_exact=True)


def test_a_space_after_each_comma_does_not_hide_quotes(read):
    assert read('id, town\n1, "Rome, Italy"\n2, Oslo\n').town.tolist() == ["Rome, Italy", "Oslo"]


def test_row_numbers_and_totals_are_skipped_with_a_warning(read):
    with pytest.warns(vfl.DataWarning, match="row numbers"):
        pd.testing.assert_frame_equal(read(TABLE.to_csv()), TABLE)
    with pytest.warns(vfl.DataWarning, match="row 8 holds totals"):
        pd.testing.assert_frame_equal(read(plain() + "Total,3,5,6,,\n", id="id"), TABLE)


def test_the_id_takes_the_spelling_that_was_asked_for(read):
    assert list(read(" ID ,Y\n1,0\n", id="id")) == ["id", "Y"]
    assert list(read("ID,Money,\nID,debt,loan\n1,2,3\n", id="ID")) == ["ID", "debt", "loan"]


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "8"],
        ["12E3", "1234"],
        ["+4712", "+4713"],
        ["9" * 20, "1"],
        ["9007199254740993", "1"],
    ],
)
def test_ids_are_not_damaged_even_if_they_are_not_named(read, ids):
    content = plain(pd.DataFrame({"id": ids, "x": 1}))
    assert [str(key) for key in read(content).id] == read(content, id="id").id.tolist() == ids


@pytest.mark.parametrize(("write", "name"), [(xlsx, "t.xlsx"), (xls, "t.xls")])
def test_a_workbooks_cells_are_read_as_it_shows_them(read, write, name):
    rows = [["id", "day", "x"], [7, datetime.date(2024, 1, 31), 1.234], [1234, None, "2,5"]]
    table = read(write(data=rows, formats="000"), name, id="id").fillna("")
    assert table.to_numpy().tolist() == [["007", "2024-01-31", 1.234], ["1234", "", 2.5]]
    long = write(data=[["id", "x"], [1234567890123456, 1]])
    with pytest.raises(vfl.Error, match="has rounded"):
        read(long, name, id="id")
    with pytest.warns(vfl.DataWarning, match="lost digits"):
        read(long, name)


def test_a_workbooks_errors_are_not_missing_values(read):
    content = xlsx(data=[["id", "x"], [1, 1.5], [2, "#DIV/0!"], [3, 2.5]])
    with pytest.warns(vfl.DataWarning, match="'x' holds numbers, but 1 cell.*row 3.*gap="):
        assert read(content, "t.xlsx").x[1] == "#DIV/0!"
    assert read(content, "t.xlsx", gap="#DIV/0!").x.isna().tolist() == [False, True, False]


def test_parquets_types_keep_their_digits(read, as_parquet):
    content = as_parquet(
        "FROM (VALUES (9007199254740993, 1.125, TIMESTAMP '2024-01-31', [1], 16777218::FLOAT), "
        "(NULL, NULL, NULL, NULL, 1)) t(big, share, day, list, single)"
    )
    table = read(content, "t.parquet", drop=["list", "single"])
    assert table.astype(object).iloc[0].tolist() == [9007199254740993, 1.125, "2024-01-31"]
    with pytest.raises(vfl.Error, match=r"'list' holds lists.*--drop"):
        read(content, "t.parquet")
    with pytest.raises(vfl.Error, match="has rounded"):
        read(content, "t.parquet", id="single", drop="list")


def test_columns_can_be_dropped_or_kept_as_text_and_words_made_missing(read):
    content = "id;Code;x;day\nTBC;1.50;tbc;a\n2;2.500;-999,0;b\n3;;1,5;c\n"
    table = read(content, id="id", drop="DAY", text="code", gap=["TBC", -999])
    expected = {"id": ["TBC", "2", "3"], "Code": pd.Categorical(["1.50", "2.500", None])}
    pd.testing.assert_frame_equal(table, pd.DataFrame(expected).assign(x=[np.nan, np.nan, 1.5]))


@pytest.mark.parametrize(
    ("content", "name", "settled_by", "x"),
    [
        ("id,x\n1,é\n".encode("cp1252"), "t.csv", {"encoding": "cp1252"}, "é"),
        ("id;x\n1;1.234\n", "t.csv", {"decimal": ","}, 1234),
        ("id;x\n1;1,234\n", "t.csv", {"decimal": ","}, 1.234),
        ("id;a;b;x\n1;0,5;0.5;1.234\n", "t.csv", {"decimal": "."}, 1.234),
        ("x;a,b\nc;d,e\n", "t.csv", {"separator": ";"}, "c"),
        ("Title\n" * 40 + "id,x\n1,2\n", "t.csv", {"header_row": 41}, 2),
        ("x,2023,2024\na,1,2\nb,3,4\n", "t.csv", {"header_row": 1}, "a"),
        (xlsx(a=[["x", "y"], [1, 1]], b=[["x", "y"], [2, 2]]), "t.xlsx", {"sheet": "B"}, 2),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, content, name, settled_by, x):
    [option] = settled_by
    with pytest.raises(vfl.Error, match=rf"--{option.replace('_', '-')} \({option}="):
        read(content, name)
    assert read(content, name, **settled_by).x[0] == x


@pytest.mark.parametrize(
    ("content", "name", "options", "cause"),
    [
        ("", "t.csv", {}, "no header line"),
        ("secret,1\nb,2\n", "t.csv", {}, "no header line that can be told"),
        ("key,y\nsecret,0\n", "t.csv", {"id": "id"}, "no header line with the id column"),
        ("id,y\n1,0\nsecret,0,5\n", "t.csv", {"id": "id"}, "row 3: it has 3 cell"),
        ("id,y,x\n1,0,1\n2,0", "t.csv", {"id": "id"}, "row 3: it has 2 cell"),
        ('id,y\n1,"secret\n2,1\n', "t.csv", {"id": "id"}, "line 2: unexpected end of data"),
        ("id,y,y\n1,0,1\n", "t.csv", {}, "more than one column is named 'y'"),
        ("Id,ID\n1,0\n", "t.csv", {"id": "id"}, "no column, or several, matching the id"),
        ("id,,y\n1,5,1\n", "t.csv", {"id": "id"}, "column 2 has values but no name"),
        ("id,y\n1.23E+15,0\n", "t.csv", {"id": "id"}, "spreadsheet has rounded"),
        *[
            ("id,y\nsecret,0\n" * 9, f"t.{ending}", {}, "damaged|Invalid data")
            for ending in ("gz", "bz2", "xz", "zip", "xlsx", "xls", "parquet")
        ],
        (gzip.compress(plain().encode())[:-9], "t.gz", {}, "damaged"),
        (zipped(a="1", b="2"), "t.zip", {}, "holds 2 files"),
        ("", "t.ods", {}, "Save it as .xlsx"),
        (xlsx(a=ROWS), "t.xlsx", {"sheet": "b"}, "no sheet 'b'.*'a'"),
        (plain(), "t.csv", {"drop": "incom"}, "'incom', which is not a column"),
        (plain(), "t.csv", {"id": "id", "drop": "ID"}, "which is needed"),
        (plain(), "t.csv", {"header_row": 0}, "counted from 1"),
        (plain(), "t.csv", {"encoding": "zip"}, "must be an encoding"),
        (plain(), "t.csv", {"separator": ";;"}, "one character"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_without_quoting_a_cell(read, content, name, options, cause):
    with pytest.raises(vfl.Error, match=cause) as refusal:
        read(content, name, **options)
    assert "secret" not in str(refusal.value)


def test_files_that_unpack_past_a_limit_are_refused(read, as_parquet, monkeypatch):
    monkeypatch.setattr(grids, "MAX_BYTES", 2**16)
    long = "x" * 2**14
    for name, content in {
        "t.gz": gzip.compress(b"1" * 2**17),
        "t.zip": zipped(a="1" * 2**17),
        "t.xlsx": zipped(a="1" * 2**17),
        "shared.xls": xls(data=[["id", "x"], *[[1, long]] * 5]),
        "t.parquet": as_parquet("SELECT repeat('x', 1000) AS x FROM range(100)"),
    }.items():
        with pytest.raises(vfl.Error, match="compressed or not"):
            read(content, name)
    for module in (workbooks, parquet):
        monkeypatch.setattr(module, "MAX_STORED_CELLS", 20)
    for name, content in {"t.xlsx": xlsx(a=ROWS), "t.parquet": as_parquet("FROM clean")}.items():
        with pytest.raises(vfl.Error, match="limit of 20 cells"):
            read(content, name)
    with pytest.raises(vfl.Error, match="32,768 columns"):
        read("," * 2**15 + "id\n")
