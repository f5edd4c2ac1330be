"""`vfl train --model` and `vfl predict` for each kind of model."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import SAMPLES, cli, made_table, parties_of, write_files

TABLE = made_table(200)
AMOUNTS = TABLE.assign(y=100 + TABLE.g0 - TABLE.h0)
FM = ["--model", "fm", "--epochs", 1, "--n-factors", 2, "--start", "zero"]


@pytest.mark.parametrize(
    ("table", "options", "kind", "settings"),
    [
        (AMOUNTS, ["--model", "linear", "--alpha", 3], vfl.HeteroLinearRegression, {"alpha": 3}),
        (
            TABLE.assign(g_years=np.arange(200) % 3 + 1),
            ["--model", "poisson", "--exposure", "g_years"],
            vfl.HeteroPoissonRegression,
            {"exposure": "g_years"},
        ),
        (TABLE, FM, vfl.HeteroFMClassifier, {"n_factors": 2}),
        (AMOUNTS, FM, vfl.HeteroFMRegressor, {"start": "zero"}),
    ],
)
def test_train_and_predict(tmp_path, table, options, kind, settings):
    files, folder, out = write_files(tmp_path, table), tmp_path / "model", tmp_path / "scores.csv"
    assert (
        cli("train", *files, "--id", "id", "--label", "y", *options, "--out", folder, "--jobs", 1)
        == 0
    )
    assert cli("predict", folder, *files, "--out", out, "--jobs", 1) == 0
    model = vfl.load(folder).set_params(n_jobs=1)
    assert type(model) is kind
    assert settings.items() <= model.get_params().items()
    parties, scores = parties_of(table), pd.read_csv(out)
    expected = (
        model.predict_proba(parties)[1] if hasattr(model, "classes_") else model.predict(parties)
    )
    assert scores.columns.tolist() == ["id", "score", "status"]
    np.testing.assert_allclose(scores.score, expected, atol=1e-5)


def test_an_option_of_another_model_and_a_rating_model_are_refused(tmp_path, capsys):
    files = [*write_files(tmp_path, TABLE), "--out", tmp_path / "out"]
    assert cli("train", *files, "--id", "id", "--label", "y", "--model", "fm", "--C", 2) == 1
    assert "--C is not an option of --model fm" in capsys.readouterr().err
    assert cli("predict", SAMPLES / "svd-v1", *files) == 1
    assert "rating model" in capsys.readouterr().err
