"""A folder of results holds one job's files, and whatever else its user put there."""

import errno
import os
import shutil

import pytest

import vfl
from tests.support import SAMPLES, cli, made_table, write_files
from vfl._cli.csv_files import table_file
from vfl._cli.training import points_table

pytestmark = pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning", "ignore::vfl.DataWarning")
TABLE = made_table(200)
MINE = {"notes.txt": b"mine", "bins.csv": b"party,column\nmine,too\n", "host-7.json": b"{}"}
QUICK = ["--id", "id", "--label", "y", "--model", "linear", "--gradients", "bfv", "--jobs", 1]


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def put(folder, files):
    folder.mkdir(exist_ok=True)
    for name, data in files.items():
        (folder / name).write_bytes(data)


def sample(name):
    return vfl.load(SAMPLES / f"{name}-v1")


@pytest.fixture
def card(tmp_path):
    """As `vfl train --model scorecard` leaves it, with a second host's part besides."""
    folder, model = tmp_path / "out", sample("scorecard")
    put(folder, {"points.csv": table_file(points_table(model))})
    for name in ("guest.json", "host-1.json"):
        shutil.copy(SAMPLES / "scorecard-v1" / name, folder)
    shutil.copy(SAMPLES / "fm-classifier-v1/host-2.json", folder / "host-3.json")
    vfl.write_report(model, folder / "report.html")
    return folder


@pytest.mark.parametrize(
    ("kind", "files"), [("linear", {"guest.json", "host-1.json"}), ("homo-lr", {"model.json"})]
)
def test_save_replaces_all_of_an_earlier_model_and_nothing_else(card, kind, files):
    put(card, MINE)
    sample(kind).save(card)
    assert contents(card).keys() == files | MINE.keys()
    assert contents(card).items() >= MINE.items()
    assert type(vfl.load(card)) is type(sample(kind))


@pytest.mark.full_size
def test_train_replaces_a_screening_and_its_tables(tmp_path):
    files, out = write_files(tmp_path, TABLE, hosts=2), tmp_path / "out"
    assert cli("screen", *files, *QUICK[:4], "--bins", 2, "--jobs", 1, "--out", out) == 0
    assert len(contents(out)) == 6
    assert cli("train", *files[:4], *QUICK, "--out", out) == 0
    assert contents(out).keys() == {"guest.json", "host-1.json", "report.html"}


def test_train_replaces_a_scorecard_and_its_points(card, tmp_path):
    assert cli("train", *write_files(tmp_path, TABLE), *QUICK, "--out", card) == 0
    assert contents(card).keys() == {"guest.json", "host-1.json", "report.html"}


def test_a_model_that_is_saved_again_keeps_its_table_and_its_report(card, tmp_path):
    vfl.load(card).save(card)
    assert {"points.csv", "report.html"} <= contents(card).keys()
    vfl.write_report(sample("linear"), tmp_path / "new" / "report.html")
    sample("linear").save(tmp_path / "new")
    assert "report.html" in contents(tmp_path / "new")


def test_a_screening_with_other_limits_does_not_keep_its_old_selection(tmp_path):
    screening = sample("screening")
    screening.save(tmp_path)
    put(tmp_path, {"columns.csv": table_file(screening.columns_)})
    screening.save(tmp_path)
    assert (tmp_path / "columns.csv").exists()
    screening.set_params(min_iv=0.9).save(tmp_path)
    assert not (tmp_path / "columns.csv").exists()


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train", "report.html"),
        ("train", "host-1.json"),
        ("screen", "bins.csv"),
        ("align", "bank.csv"),
    ],
)
def test_a_users_file_in_the_way_stops_the_job_before_it_starts(tmp_path, capsys, command, name):
    put(out := tmp_path / "out", {name: b"id,mine\n"})
    options = {"train": QUICK, "screen": QUICK[:4], "align": QUICK[:2]}[command]
    assert cli(command, *write_files(tmp_path, TABLE), *options, "--out", out) == 1
    assert contents(out) == {name: b"id,mine\n"}
    [line] = capsys.readouterr().err.splitlines()
    assert f"{name} would be replaced" in line


def test_save_does_not_replace_another_programs_model(tmp_path):
    put(tmp_path, {"model.json": b'{"learner": {}}'})
    with pytest.raises(vfl.Error, match="would be replaced"):
        sample("homo-lr").save(tmp_path)
    assert contents(tmp_path) == {"model.json": b'{"learner": {}}'}


@pytest.mark.parametrize("fault", [OSError(errno.EIO, "Input/output error"), KeyboardInterrupt()])
def test_a_failure_at_any_step_leaves_the_earlier_model_whole(card, monkeypatch, fault):
    before, model, replace = contents(card), sample("fm-classifier"), os.replace

    def failing(*paths):
        if next(steps) == fatal:
            raise fault
        replace(*paths)

    monkeypatch.setattr(os, "replace", failing)
    for fatal in range(20):
        steps = iter(range(100))
        try:
            model.save(card)
            break
        except (vfl.Error, KeyboardInterrupt):
            assert contents(card) == before, fatal
    assert fatal > 2
    assert contents(card).keys() == {"guest.json", "host-1.json", "host-2.json"}


def test_align_replaces_its_earlier_tables_but_none_that_was_edited_or_is_an_input(tmp_path):
    files, out = write_files(tmp_path, TABLE.head(20), hosts=2), tmp_path / "out"

    def align(*files):
        assert cli("align", *files, "--id", "id", "--jobs", 1, "--out", out) == 0
        return {path.stem for path in out.glob("*.csv")}

    align(*files)
    assert align(*files[:4]) == {"bank", "bureau"}
    (out / ".alignment.json").unlink()
    assert align(*files) == {"bank", "bureau", "telco"}
    put(out, {"telco.csv": b"edited"})
    assert align(*files[:4]) == {"bank", "bureau", "telco"}
    twins = [tmp_path / "bank.csv", out / "bank.csv"]
    assert align("--guest", twins[0], "--host", twins[1]) == {"guest", "host", "bank", "telco"}


def test_the_list_of_an_alignment_at_version_1_is_read(tmp_path):
    shutil.copytree(SAMPLES / "alignment-v1", out := tmp_path / "out")
    files = write_files(tmp_path, TABLE.head(20))
    assert cli("align", *files, "--id", "id", "--jobs", 1, "--out", out) == 0
    assert {path.stem for path in out.glob("*.csv")} == {"bank", "bureau"}
