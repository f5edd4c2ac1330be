import csv
import gzip

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import cli, fit, made_table, parties_of, pooled, write_files

TABLE = (
    made_table(200).round(3).assign(h_town=["Oslo", "Rome, Italy"] * 100, g1=lambda t: t.g1 * 2000)
)
TRAIN = ["--id", "id", "--label", "y", "--out", "model", "--jobs", 1]
QUICK = [*TRAIN, "--sigmoid", "taylor"]


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_train_then_predict_gives_pooled_scores_and_a_status(tmp_path, capsys):
    table = made_table().assign(
        y=lambda t: np.where(t.y, 10, 9), id=[f"{n:03}" for n in range(400)]
    )
    files = write_files(tmp_path, table, hosts=2)
    assert cli("train", *files, *TRAIN) == 0
    output, progress = capsys.readouterr()
    assert "telco learned" in output
    assert "left" in progress
    assert "Matching ids" not in output

    pd.read_csv("telco.csv", dtype=str).query("id != '007'").to_csv("telco.csv", index=False)
    assert cli("predict", "model", *files, "--out", "scores.csv") == 0
    assert "Warning: 1 of bank's 400 ids" in capsys.readouterr().err
    header, *rows = read(tmp_path / "scores.csv")
    assert header == ["id", "score", "status"]
    assert rows.pop(7) == ["007", "", "missing_at_host"]
    features = table.drop(columns=["id", "y"])
    expected = np.delete(pooled(features, table.y).predict_proba(features)[:, 1], 7)
    np.testing.assert_allclose([float(row[1]) for row in rows], expected, atol=1e-3)


def test_align_leaves_every_cell_as_it_was(tmp_path):
    guest = [
        ["a", "b", "x"],
        ["007", " é", "0"],
        ["7", "k", ""],
        ["1", "k", "a,b"],
        ["2", "k", "NA"],
    ]
    guest += [["3", "k", 'two\r\n"lines"'], ["4", "k", "=1+1"], ["only", "k", "1.50"]]
    host = [["first", "second"], *(row[:2] for row in guest[-2:0:-1])]
    for name, rows in [("g.csv", guest), ("h.csv", host)]:
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    ids = ["--id", "a", "--id", "b", "--host-id", "first", "--host-id", "second"]
    assert cli("align", "--guest", "g.csv", "--host", "h.csv", *ids, "--out", "out") == 0
    aligned = read(tmp_path / "out/g.csv")
    assert sorted(aligned) == sorted(guest[:-1])
    assert [row[:2] for row in aligned[1:]] == read(tmp_path / "out/h.csv")[1:]


def test_several_classes_and_formulas_in_scores(tmp_path):
    ids = ["=cmd()", "-5", "@x", *TABLE.id[3:]]
    files = write_files(
        tmp_path, TABLE.assign(id=ids, y=np.array(["+a", "b", "c"])[TABLE.index % 3])
    )
    assert cli("train", *files, *QUICK) == cli("predict", "model", *files, "--out", "s.csv") == 0
    header, *rows = read(tmp_path / "s.csv")
    assert header == ["id", "score", "status", "class", "score_+a", "score_b", "score_c"]
    assert [row[0] for row in rows[:4]] == ["'=cmd()", "-5", "'@x", "c3"]
    assert {row[3] for row in rows} == {"'+a", "b", "c"}
    assert all(row[1] == max(row[4:], key=float) for row in rows)


def plain(table, **options):
    return table.to_csv(index=False, **options)


SAVED_AS = {
    "byte-order mark, CRLF": lambda t: "\ufeff" + plain(t, lineterminator="\r\n"),
    "CR": lambda t: plain(t, lineterminator="\r"),
    "semicolons, decimal commas": lambda t: plain(t, sep=";", decimal=","),
    "tabs, all quoted": lambda t: plain(t, sep="\t", quoting=csv.QUOTE_ALL),
    "title, blank rows": lambda t: "Export, 2024\n\n" + plain(t[:9]) + ",,\n\n" + plain(t[9:]),
    "padded names": lambda t: plain(t.rename(columns={"id": " ID ", "y": "Y", "g0": "g0 "})),
    "row numbers": lambda t: t.to_csv(),
    "empty last columns": lambda t: plain(t).replace("\n", ",,\n"),
    "thousands": lambda t: plain(t, float_format="{:,.3f}".format),
}


@pytest.fixture(scope="module")
def clean_weights():
    return fit(parties_of(TABLE), sigmoid="taylor").coef_


@pytest.mark.parametrize("form", SAVED_AS)
def test_files_as_people_save_them_give_the_same_model(tmp_path, clean_weights, form):
    guest, host = (SAVED_AS[form](party.table).encode() for party in parties_of(TABLE))
    (tmp_path / "bank.csv").write_bytes(guest)
    (tmp_path / "bureau.csv.gz").write_bytes(gzip.compress(host))
    assert cli("train", "--guest", "bank.csv", "--host", "bureau.csv.gz", *QUICK) == 0
    pd.testing.assert_series_equal(vfl.load("model").coef_, clean_weights, rtol=1e-3, atol=0)


def test_codes_that_were_text_in_training_stay_text_in_prediction(tmp_path):
    table = TABLE.assign(h_town=np.array(["007", "x", "y", "z"])[TABLE.index % 4])
    assert cli("train", *write_files(tmp_path, table), *QUICK) == 0
    assert cli("predict", "model", *write_files(tmp_path, table[4:5]), "--out", "s.csv") == 0
    expected = vfl.load("model").predict_proba(parties_of(table[4:5])).iloc[0, 1]
    assert float(read(tmp_path / "s.csv")[1][1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no header line"),
        (b"key,y\n1,0\n", "no header line with the id column(s) 'id'"),
        ("id,y\né,0\n".encode("cp1252"), "not UTF-8"),
        ("id,y\n1,0\n".encode("utf-16"), "not UTF-8"),
        (b"id,y\n1,0\n2,0,5\n", "line 3: it has 3 cell(s)"),
        (b"id,y,x\n1,0,1\n2,0", "line 3: it has 2 cell(s)"),
        (b'id,y\n1,"0\n2,1\n', "unexpected end of data"),
        (b"id,y,y\n1,0,1\n", "more than one column"),
        (b"id,,y\n1,5,1\n", "no name"),
        (b"id,y\n1.23E+15,0\n", "spreadsheet has rounded"),
        (b"id,y\n1,0\n1 ,1\n", "repeat"),
        (b"id,y\n1,0\n2,NA\n3,1\n", "missing in 1 row"),
        (b"id,y\n", "0 class"),
        (b"id;y;x\n1;0;1.234\n2;1;950\n", "decimals or thousands"),
        (b"id,y,x\n1,0,$5\n2,1,$6\n", "not plain numbers"),
    ],
)
def test_a_bad_file_gets_one_message_and_no_model(tmp_path, capsys, content, cause):
    files = write_files(tmp_path, TABLE)
    (tmp_path / "bank.csv").write_bytes(content)
    assert cli("train", *files, *QUICK) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not (tmp_path / "model").exists()


def test_a_file_past_the_limit_is_refused_unread(tmp_path, capsys):
    files = write_files(tmp_path, TABLE)
    with (tmp_path / "bank.csv").open("wb") as file:
        file.truncate(2**29 + 1)
    assert cli("train", *files, *QUICK) == 1
    assert "512 MiB" in capsys.readouterr().err


def test_outputs_are_checked_first_and_never_replace_inputs(tmp_path, capsys):
    files = write_files(tmp_path, TABLE)
    before = (tmp_path / "bank.csv").read_bytes()
    assert cli("train", *files, *QUICK) == 0
    capsys.readouterr()
    for command, cause in [
        (["align", *files, "--id", "id", "--out", "."], "one of the inputs"),
        (["predict", "model", *files, "--out", "bank.csv"], "one of the inputs"),
        (["predict", "model", *files, "--out", "model"], "it is a folder"),
        (["predict", "model", *files, *files[2:], "--out", "s.csv"], "a --host for each"),
        (["predict", "absent", *files, "--out", "s.csv"], "Cannot read absent"),
        (["train", *files, *QUICK, "--out", "bank.csv"], "Cannot write"),
        (["demo", "--out", "."], "not the demo's"),
    ]:
        assert cli(*command) == 1
        [message] = capsys.readouterr().err.splitlines()
        assert cause in message
    assert (tmp_path / "bank.csv").read_bytes() == before
