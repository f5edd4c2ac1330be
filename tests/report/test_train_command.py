"""`vfl train`'s test rows, and the report that it writes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import vfl
from tests.network.sites import Site
from tests.report.pages import Page
from tests.support import banks_of, cli, made_table, parties_of, split, write_files
from vfl._cli.held_out import HeldOut

TABLE = made_table(300).round(3)
COMMON = ["--id", "id", "--label", "y", "--out", "model", "--jobs", 1]
QUICK = [*COMMON, "--sigmoid", "taylor"]
REPORT = Path("model/report.html")


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_split_is_stratified_and_follows_the_ids_and_the_seed():
    def held(table, random_state=None):
        held_out = HeldOut(0.2, None, None, random_state)
        guest, _ = held_out.take_from(parties_of(table), vfl.HeteroScorecard())
        return table[~table.id.isin(guest.table.id)]

    test = held(TABLE)
    assert dict(test.y.value_counts()) == dict((0.2 * TABLE.y.value_counts()).round())
    assert set(test.id) == set(held(TABLE[::-1]).id) != set(held(TABLE, random_state=1).id)


def test_over_the_network_a_refusal_to_evaluate_keeps_the_model(tmp_path, capsys):
    bank, bureau = Site(tmp_path / "bank", "bank"), Site(tmp_path / "bureau", "bureau")
    bureau.trust(bank)
    guest, host = split(made_table(500))
    guest.to_csv(bank.folder / "bank.csv", index=False)
    command = ["train", "--guest", "bank.csv", "--host", "bureau:customers", *QUICK]
    with bureau.server(customers=host.rename(columns={"h0": "h_secret"})) as server:
        bank.trust(bureau, server.port)
        rule = '[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = ["lr"]\n'
        bureau.write_policy(rule + "limits = { max_rows_scored = 0 }")
        assert bank.cli(*command, "--test-size", 0.2) == 1
        assert "holds out 100 test row(s)" in capsys.readouterr().err
        assert not bureau.log()
        assert bank.cli(*command, "--test-size", 0.4) == 0
        page = Page(bank.folder / REPORT)
        assert page.facts["Training rows"].startswith("300 matched")
        assert page.facts["Test rows"] == "200"
        assert page.table("Metrics").Difference["AUC"] in capsys.readouterr().out
        assert "h_secret" not in page.source
        assert "optimistic" not in page.text

        bureau.write_policy(rule + "limits = { max_evaluations_per_model = 0 }")
        assert bank.cli(*command, "--test-size", 0.4) == 0
    assert "max_evaluations_per_model" in capsys.readouterr().err.partition("The model is saved")[2]
    refused = Page(bank.folder / REPORT)
    assert refused.facts["Id"] == vfl.load(bank.folder / "model")._part.run != page.facts["Id"]
    assert "could not be evaluated" in refused.text
    assert "Quality" not in refused.sections


def test_test_files_are_read_as_their_training_files_are(tmp_path):
    table = TABLE.assign(g0=TABLE.g0.mask(TABLE.index % 5 == 0))
    files = write_files(tmp_path, table[:220].fillna(-999))
    guest, host = split(table[220:].fillna(-999))
    guest.to_csv("new.csv", index=False, encoding="utf-16")
    host.to_csv("new-host.csv", index=False)
    files += ["--test", "new.csv", "--test-host", "new-host.csv"]
    assert cli("train", *files, *QUICK, "--gap", "bank=-999", "--encoding", "new=utf-16") == 0
    scores = vfl.load("model").set_params(n_jobs=1).predict_proba(parties_of(table[220:]))[1]
    assert Page(REPORT).facts["AUC"] == f"{roc_auc_score(table.y[220:], scores):.4f}"


def test_a_horizontal_job_holds_out_rows_of_each_file_and_by_default_none():
    files = []
    for party in banks_of(made_table(900)):
        party.table.to_csv(f"{party.name}.csv", index=False)
        files += ["--party", f"{party.name}.csv"]
    assert cli("train", *files, *COMMON) == 0
    assert "Quality" not in Page(REPORT).sections
    assert "--test-size" in Page(REPORT).text
    assert cli("train", *files, *COMMON, "--test-size", 0.1) == 0
    assert int(Page(REPORT).facts["Test rows"]) == pytest.approx(90, abs=27)  # 3 deviations.


def test_in_a_horizontal_split_no_row_moves_another():
    def kept(table):
        parties = HeldOut(0.2, None, None, 0).take_from(banks_of(table, 1), vfl.HomoFMClassifier())
        return set(parties[0].table.id)

    assert kept(TABLE[1:].assign(y=1 - TABLE.y)) == kept(TABLE) - {"c0"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--test-size", 20], "between 0 and 1"),
        (["--test-size", "nan"], "between 0 and 1"),
        (["--test-size", 0.05], "A report needs 20"),
        (["--test-size", 0.2, "--test", "bank.csv"], "not both"),
        (["--test-host", "bureau.csv"], "needs --test"),
        (["--test", "bank.csv", *["--test-host", "bureau.csv"] * 2], "for each --host"),
        (["--test", "absent.csv"], "absent.csv"),
        (["--test", "bureau.csv"], "bureau.csv: the table lacks 'y'"),
        (["--test", "gaps.csv"], "row 4 of the file"),
    ],
)
def test_unusable_test_rows_are_refused_before_training(tmp_path, capsys, options, cause):
    pd.DataFrame({"id": [1, 2, 3], "y": [0, 1, np.nan]}).to_csv("gaps.csv", index=False)
    assert cli("train", *write_files(tmp_path, TABLE), *QUICK, *options) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not Path("model").exists()
