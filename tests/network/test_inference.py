"""Summaries and L1 fits, with a host behind a server."""

import pytest
import statsmodels.api as sm

import vfl
from tests.network.test_models import last_entry
from tests.network.test_resuming import interrupted_fit, served
from tests.support import cli, fit, in_one_process, made_table, split, write_files
from vfl._serving.part_store import PartStore
from vfl._vertical.job.resuming import Finished

TABLE = made_table(200)
RULE = '[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = {}\nlimits = {{{}}}'


def test_each_party_sees_its_own_rows_as_far_as_the_policy_allows(bank, bureau, capsys):
    plain = sm.OLS(TABLE.y, sm.add_constant(TABLE.drop(columns=["id", "y"]))).fit().bse
    with served(bank, bureau, TABLE) as parties:
        model = in_one_process(vfl.HeteroLinearRegression, parties, alpha=0)
        run = model._part.run
        path = bureau.home.path / "parts" / "bank" / f"{run}.json"
        part = path.read_bytes()

        bureau.write_policy(RULE.format(["linear"], ""))
        with pytest.raises(vfl.Error, match="may not run 'summary'"):
            model.summary()
        assert (last_entry(bureau)["event"], last_entry(bureau)["rows"]) == ("refused", 0)
        assert "summary" not in str(model.disclosures_)

        bureau.write_policy(RULE.format(["linear", "summary"], "max_trainings = 2"))
        summary = model.summary()
        assert model.summary().equals(summary)
        with pytest.raises(vfl.Error, match="max_trainings"):
            model.summary(parties)
        bureau.write_policy(RULE.format(["linear", "summary"], "max_rows_scored = 399"))
        with pytest.raises(vfl.Error, match="max_rows_scored"):
            model.predict(parties)

    assert summary.index.tolist() == [("", "(intercept)"), ("bank", "g0"), ("bank", "g1")]
    assert summary.std_error.tolist() == pytest.approx(plain[:3].tolist(), 1e-3)
    capsys.readouterr()
    assert bureau.cli("parts", "show", run) == 0
    shown = capsys.readouterr().out.partition("latest summary")[2].splitlines()[3:]
    errors = {line.split()[0]: float(line.split()[2]) for line in shown}
    assert errors == pytest.approx(plain[3:].to_dict(), 1e-3) and path.read_bytes() == part
    assert bureau.cli("parts", "delete", run) == 0 and not [*path.parent.iterdir()]


def test_a_policy_can_refuse_l1_and_a_fit_that_keeps_one_column(bank, bureau):
    def sparse_fit(parties):
        return in_one_process(vfl.HeteroLinearRegression, parties, alpha=0.5, l1_ratio=1)

    with served(bank, bureau, TABLE.assign(y=TABLE.g0 + 2 * TABLE.h0)) as parties:
        bureau.write_policy(RULE.format(["linear"], ""))
        with pytest.raises(vfl.Error, match="may not run 'l1'"):
            sparse_fit(parties)
        bureau.write_policy(RULE.format(["linear", "l1"], "min_selected_columns = 2"))
        with pytest.raises(vfl.Error, match=r"min_selected_columns.*fewer than 2"):
            sparse_fit(parties)
    assert last_entry(bureau)["event"] == "refused" and not PartStore(bureau.home).all()


@pytest.mark.full_size
def test_an_l1_fit_that_is_lost_at_the_very_end_resumes_to_the_same_part(bank, bureau):
    def sparse_fit(parties):
        return fit(parties, C=0.08, l1_ratio=1)

    with served(bank, bureau, TABLE) as parties:
        interrupted_fit(parties, 0, Finished, sparse_fit)
        with pytest.warns(vfl.DataWarning, match="Resuming"):
            model = sparse_fit(parties)
    [stored] = PartStore(bureau.home).all()
    assert model.coef_.index.unique("party").tolist() == ["bank"]
    assert 0 < (stored.part().table()["coef"] == 0).sum() < 4


@pytest.mark.full_size
def test_the_command_keeps_the_model_if_its_summary_is_refused(bank, bureau, tmp_path, capsys):
    guest, host = split(TABLE)
    guest.to_csv(tmp_path / "bank.csv", index=False)
    bureau.write_policy(RULE.format(["linear", "align"], ""))
    options = ["--id", "id", "--label", "y", "--model", "linear", "--jobs", 1, "--summary"]
    with bureau.server(customers=host) as server:
        bank.trust(bureau, server.port)
        places = ["--guest", tmp_path / "bank.csv", "--host", "bureau:customers"]
        assert bank.cli("train", *places, *options, "--out", tmp_path / "model") == 1
    assert "saved, but its summary failed" in capsys.readouterr().err
    assert len(vfl.load(tmp_path / "model").coef_) == 2


def test_the_command_prints_a_summary_or_refuses_before_training(tmp_path, capsys):
    options = [*write_files(tmp_path, TABLE), "--id", "id", "--label", "y", "--jobs", 1]
    options += ["--summary", "--out", tmp_path / "model"]
    assert cli("train", *options, "--l1-ratio", 1) == cli("train", *options, "--model", "fm") == 1
    assert "L1 penalty" in capsys.readouterr().err and not (tmp_path / "model").exists()
    assert cli("train", *options, "--model", "linear") == 0
    assert "std_error" in capsys.readouterr().out
    assert "For a summary" in str(vfl.load(tmp_path / "model").disclosures_["bureau"])
