"""The commands handle a family of which they know nothing."""

import numpy as np
import pandas as pd
import pytest

from tests.network.sites import Site
from tests.support import cli, made_table, parties_of, write_files
from tests.vertical.toy import ToyRegressor
from vfl._vertical import families

TABLE = made_table(300)
EXPECTED = TABLE.y.mean() + TABLE.h0 - TABLE.h0.mean()


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(families, "ESTIMATORS", [*families.ESTIMATORS, ToyRegressor])


def assert_scored(file, step=2**-24):
    scores = pd.read_csv(file, dtype={"id": str}).set_index("id")
    np.testing.assert_allclose(scores.score[TABLE.id], EXPECTED, atol=step / 2)


def test_predict_scores_files(tmp_path):
    ToyRegressor(n_jobs=1).fit(parties_of(TABLE)).save(tmp_path / "model")
    files, out = write_files(tmp_path, TABLE), tmp_path / "scores.csv"
    assert cli("predict", tmp_path / "model", *files, "--out", out, "--jobs", 1) == 0
    assert_scored(out)


def test_a_host_serves_limits_shows_and_deletes_its_part(tmp_path, capsys):
    bank, bureau = Site(tmp_path / "bank", "bank"), Site(tmp_path / "bureau", "bureau")
    bureau.trust(bank)
    bureau.write_policy("limits.max_scores_per_id.toy = 1")
    (guest, host), out = parties_of(TABLE), tmp_path / "scores.csv"
    files = [*write_files(tmp_path, TABLE)[:2], "--host", "bureau:customers"]
    with bureau.server(customers=host.table) as server:
        model = ToyRegressor(n_jobs=1).fit([guest, bank.connect(bureau, server.port)])
        bureau.approve(model)
        model.save(tmp_path / "model")
        predict = ["predict", tmp_path / "model", *files, "--out", out, "--jobs", 1]
        assert [bank.cli(*predict), bank.cli(*predict)] == [0, 1]
    assert "(max_scores_per_id)" in capsys.readouterr().err
    assert_scored(out, 2**-8)
    assert bureau.cli("parts", "show", model._part.run) == 0
    assert f"{TABLE.h0.mean():.6g}" in capsys.readouterr().out
    assert bureau.cli("parts", "delete", model._part.run) == 0
    assert not list(bureau.home.path.glob("parts/*/*"))
