"""The credit job: one real table, split by month between a bank and a bureau."""

from importlib import resources

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

ID, LABEL = "id", "default"
TRAINING_ROWS = 24_000
BUREAU_COLUMNS = [
    *("PAY_0", "PAY_3", "PAY_5"),
    *("BILL_AMT1", "BILL_AMT3", "BILL_AMT5"),
    *("PAY_AMT1", "PAY_AMT3", "PAY_AMT5"),
]
"""September, July and May."""


def training_and_test() -> tuple[pd.DataFrame, pd.DataFrame]:
    with resources.files("vfl_data").joinpath("credit_default.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip")
    return table[:TRAINING_ROWS], table[TRAINING_ROWS:]


def bank_and_bureau(table: pd.DataFrame, lacking: float = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each party has its own row order, and lacks that fraction of the customers."""
    generator = np.random.default_rng(0)
    bank, bureau = (
        columns.sample(frac=1 - lacking, random_state=generator).reset_index(drop=True)
        for columns in (table.drop(columns=BUREAU_COLUMNS), table[[ID, *BUREAU_COLUMNS]])
    )
    return bank, bureau


def banks_by_age(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Five banks with the same columns, each with the customers of one age band."""
    bands = pd.cut(table["AGE"], [0, 26, 31, 37, 45, 200], labels=False)
    return {f"bank-{band + 1}": table[bands == band] for band in range(5)}


def plain_model_scores(training: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """The probabilities from scikit-learn's logistic regression, as a reference."""
    features = training.drop(columns=[ID, LABEL])
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky"))
    model.fit(features, training[LABEL])
    return pd.Series(model.predict_proba(test[features.columns])[:, 1], test.index)
