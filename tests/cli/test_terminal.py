"""Names and cells reach the terminal as text, and a system's failure as one line."""

import re
import tempfile

import pytest

import vfl
from tests.support import cli, made_table, write_files

TITLE = "\x1b]0;title\x07\x9b2J"
AS_TEXT = r"\x1b]0;title\x07\x9b2J"
TRAIN = ["--id", "id", "--label", "y", "--model", "linear", "--gradients", "bfv", "--jobs", 1]


def shown(capsys):
    text = "".join(capsys.readouterr())
    assert not re.search("[\x07\x1b\x9b\r]", text)
    return text


def test_errors_and_warnings_in_python_escape_a_files_name(tmp_path):
    path = tmp_path / f"{TITLE}.csv"
    with pytest.raises(vfl.Error, match=re.escape(AS_TEXT)):
        vfl.read_table(path)
    path.write_text("id,x\n1,2\n2,3\nTotal,5\n")
    with pytest.warns(vfl.DataWarning, match=re.escape(AS_TEXT)):
        vfl.read_table(path)


def test_errors_of_a_command_and_of_its_usage_escape_a_files_name(tmp_path, capsys):
    path = tmp_path / f"{TITLE}.csv"
    files = ["--guest", path, "--host", tmp_path / "h.csv", "--id", "id", "--out", tmp_path]
    for more, status in [([], 1), ([path], 2)]:
        assert cli("align", *files, *more) == status
        assert AS_TEXT in shown(capsys)


def test_a_whole_job_shows_names_and_cells_as_text(tmp_path, capsys):
    folder = tmp_path / TITLE
    folder.mkdir()
    table = made_table(300)[["id", "y", "g0", "h0"]].assign(**{f"h{TITLE}.": 1})
    table[f"g{TITLE}."] = [f"a{TITLE}.", "b"] * 150
    files = write_files(folder, table)
    with (folder / "bureau.csv").open("a") as file:
        file.write("Total,1,300\n")
    assert cli("train", *files, *TRAIN, "--out", folder / "model") == 0
    assert f"{AS_TEXT}/bureau.csv: row 302 holds totals" in shown(capsys)
    assert cli("predict", folder / "model", *files, "--jobs", 1, "--out", folder / "s.csv") == 0
    assert f"{AS_TEXT}/s.csv" in shown(capsys)


def test_bars_are_still_drawn_on_a_terminal(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    files = write_files(tmp_path, made_table(200))
    assert cli("align", *files, "--id", "id", "--jobs", 1, "--out", tmp_path / TITLE) == 0
    out, err = capsys.readouterr()
    assert AS_TEXT in out
    assert "\x1b[" in err
    assert "\\x1b" not in err


def test_a_temporary_folder_that_cannot_be_used_is_named_in_one_line(tmp_path, capsys, monkeypatch):
    files = write_files(tmp_path, made_table(300))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    assert cli("train", *files, *TRAIN, "--out", tmp_path / "model") == 1
    last = capsys.readouterr().err.splitlines()[-1]
    assert re.fullmatch(f"Error: .*{re.escape(tempfile.tempdir)}.*", last)
