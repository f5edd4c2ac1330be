"""What the two demos share."""

import shlex
import sys
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vfl._base.errors import InputError
from vfl._base.output_folders import MODEL_FILE, REPORT_FILE, check_model_files
from vfl._base.storage import check_writable, write_files
from vfl._cli.credit import ID, LABEL
from vfl._vertical.job.parts import part_names

CREDIT = "Data: Default of Credit Card Clients (Yeh and Lien 2009, UCI, CC BY 4.0)."
KEEP = "To keep the files, the model and a report on it, run this again with --out DIR."


def write_tables(out: Path, tables: dict[str, pd.DataFrame]) -> None:
    files = {out / f"{n}.csv": table.to_csv(index=False).encode() for n, table in tables.items()}
    for path, data in files.items():
        check_writable(path)
        if path.exists() and path.read_bytes() != data:
            raise InputError(f"{path} exists and is not the demo's. Choose another --out.")
    model = [out / "model" / name for name in [MODEL_FILE, *part_names(["bureau"])]]
    check_model_files([*model, out / REPORT_FILE])
    write_files(files)


def plain_model_scores(training: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    features = training.drop(columns=[ID, LABEL])
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky"))
    model.fit(features, training[LABEL])
    return pd.Series(model.predict_proba(test[features.columns])[:, 1], test.index)


def quoted(out: Path, name: str) -> str:
    return shlex.quote(str(out.absolute() / name if str(out).startswith("-") else out / name))


def command() -> str:
    """It may not be on the PATH, as after `make demo`."""
    program = Path(sys.argv[0])
    return shlex.join([sys.executable, "-m", "vfl"] if program.stem != "vfl" else [str(program)])
