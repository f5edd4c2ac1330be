"""`vfl cross-validate`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from tests.support import cli, made_table, write_files
from tests.vertical.validation.test_cross_validation import pooled_scores

TABLE = made_table(400).drop(columns=["g1", "h1", "k0", "k1"])


def run(folder, *options, table=TABLE):
    files = write_files(folder, table)
    return cli("cross-validate", *files, "--id", "id", "--label", "y", "--jobs", 1, *options)


def test_settings_are_scored_by_fold_and_the_groups_are_no_feature(tmp_path, capsys):
    out, table = tmp_path / "folds.csv", TABLE.assign(g_branch=np.arange(400) // 200)
    options = ["--model", "linear", "--set", "alpha=1e4,1", "--cv", 2, "--groups", "G_Branch"]
    assert run(tmp_path, *options, "--scoring", "r2", "--out", out, table=table) == 0
    printed, scores = capsys.readouterr().out, pd.read_csv(out, index_col="model")
    expected = pooled_scores(Ridge(), TABLE, KFold(2))["test_score"]
    assert np.allclose(sorted(scores["test_r2"]["linear alpha=1"]), sorted(expected), 0, 1e-3)
    assert "The best is linear alpha=1\n" in printed
    assert "bureau learned" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "C"], "Write --set NAME=VALUE"),
        (["--set", "alpha=1"], "but the arguments of lr are 'C'"),
        (["--set", "c=1,high"], "C must be a number"),
        (["--model", "forest"], "There is no --model 'forest'"),
    ],
)
def test_a_mistake_prints_one_message(tmp_path, capsys, options, message):
    assert run(tmp_path, *options) == 1
    assert message in capsys.readouterr().err
