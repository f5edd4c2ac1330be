"""Four public tables, read as they were published."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import vfl
from tests.support import cli, outside_data

# Each file's id, label, shape, number of text columns, and the least AUC on its training rows.
FILES = {
    "credit_two_header.xlsx": ("ID", "default payment next month", (30_000, 25), 0, 0.7),
    "bank-additional-full.csv.gz": (None, "y", (41_188, 21), 11, 0.9),
    "hmeq.csv.gz": (None, "Default", (5_960, 13), 2, 0.88),
    "Telco-Customer-Churn.csv.gz": ("customerID", "Churn", (7_043, 21), 17, 0.83),
}


@pytest.mark.parametrize("name", ["hmeq.csv.gz", "Telco-Customer-Churn.csv.gz"])
def test_missing_values_leave_numbers_as_numbers(name):
    path = outside_data(f"tables/{name}")
    expected = pd.read_csv(path, na_values=" ")
    pd.testing.assert_frame_equal(vfl.read_table(path), expected, rtol=1e-12)


@pytest.mark.full_size
@pytest.mark.parametrize("name", FILES)
def test_each_trains_once_split_between_two_parties(name, tmp_path):
    key, label, shape, text_columns, least_auc = FILES[name]
    table = vfl.read_table(outside_data(f"tables/{name}"))
    assert table.shape == shape
    assert table.shape[1] - table.select_dtypes("number").shape[1] == text_columns
    table = table.rename(columns={key: "id"}) if key else table.assign(id=table.index)
    features = table.columns.drop(["id", label])
    half = len(features) // 2
    table[["id", label, *features[:half]]].to_csv(tmp_path / "guest.csv", index=False)
    table[["id", *features[half:]]][::-1].to_csv(tmp_path / "host.csv", index=False)

    files = ["--guest", tmp_path / "guest.csv", "--host", tmp_path / "host.csv", "--jobs", 1]
    model, scores = tmp_path / "model", tmp_path / "scores.csv"
    options = ["--id", "id", "--label", label, "--sigmoid", "taylor"]
    assert cli("train", *files, *options, "--out", model) == 0
    assert cli("predict", model, *files, "--out", scores) == 0
    auc = roc_auc_score(table[label], pd.read_csv(scores).score)
    print(f"{name}: {len(vfl.load(model).coef_)} features, AUC {auc:.4f}")
    assert auc > least_auc
