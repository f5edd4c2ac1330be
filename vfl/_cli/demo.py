"""`vfl demo`."""

import shlex
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import typer
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from vfl._cli import credit
from vfl._cli.credit import ID, LABEL
from vfl._errors import InputError
from vfl._storage import check_writable, write_files
from vfl._vertical.model_folder import GUEST_FILE

_LACKING = 0.03


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the CSV files and the model here.")
    ] = None,
    kind: Annotated[
        Literal["lr", "fm"],
        typer.Option("--model", help="Logistic regression, or a factorization machine."),
    ] = "lr",
) -> None:
    """Watch a bank and a bureau train a credit-default model without sharing their tables."""
    training, test = credit.training_and_test()
    bank, bureau = credit.bank_and_bureau(training, _LACKING)
    new_bank, new_bureau = credit.bank_and_bureau(test, _LACKING)
    if out is not None:
        tables = {"bank": bank, "bureau": bureau, "new_bank": new_bank, "new_bureau": new_bureau}
        _write_tables(out, tables)
    print(
        f"A bank has {len(bank):,} customers, {bank.shape[1] - 2} columns and who defaulted.\n"
        f"A bureau has {len(bureau):,} customers and {bureau.shape[1] - 1} other columns.\n"
        "Data: Default of Credit Card Clients (Yeh and Lien 2009, UCI, CC BY 4.0).\n",
        flush=True,
    )

    started = time.perf_counter()
    model = (
        vfl.HeteroFMClassifier(random_state=0) if kind == "fm" else vfl.HeteroLogisticRegression()
    )
    model.set_params(verbose=True).fit(_parties(bank, bureau))
    seconds = time.perf_counter() - started
    with warnings.catch_warnings(action="ignore", category=vfl.DataWarning):  # Counted below.
        probabilities = model.set_params(verbose=False).predict_proba(
            _parties(new_bank, new_bureau)
        )
    federated = probabilities[1].dropna()
    scored = test.set_index(ID).loc[federated.index]
    alone = _plain_model_scores(bank, scored)
    pooled = _plain_model_scores(bank.merge(bureau, on=ID), scored)
    if kind == "fm":
        work = f"{model.n_iter_} epochs"
        comparison = "It and the bank's are logistic regressions, which miss how columns interact."
    else:
        work = f"{np.sum(model.n_iter_)} encrypted passes"
        gap = np.abs(federated - pooled).max()
        comparison = f"The federation's probabilities are within {gap:.1e} of it."

    print(
        f"\nRows matched: {model._rows:,} to train, {len(scored):,} of {len(new_bank):,} to test\n"
    )
    print(f"{'On the test rows':24}{'AUC':>8}{'KS':>8}{'log-loss':>10}")
    print(_quality("Bank alone", scored[LABEL], alone))
    print(_quality("Federation", scored[LABEL], federated))
    print(_quality("Pooled scikit-learn *", scored[LABEL], pooled))
    print(
        "* A reference that only a demo can compute, since it needs both tables in one place.\n"
        f"  {comparison}\n\n"
        f"Matching and training took {seconds:.0f} s and {work}, and "
        f"{model._bytes_crossed / 1e6:,.0f} MB crossed between the two.\n\n{model.disclosures_}\n"
    )
    if out is None:
        print("To keep the files and the model, run this again with --out DIR.")
    else:
        model.save(out / "model")
        print(_next_steps(out))


def _parties(bank: pd.DataFrame, bureau: pd.DataFrame) -> list[vfl.Party]:
    return [vfl.Party("bank", bank, id=ID, label=LABEL), vfl.Party("bureau", bureau, id=ID)]


def _write_tables(out: Path, tables: dict[str, pd.DataFrame]) -> None:
    files = {out / f"{n}.csv": table.to_csv(index=False).encode() for n, table in tables.items()}
    for path, data in files.items():
        check_writable(path)
        if path.exists() and path.read_bytes() != data:
            raise InputError(f"{path} exists and is not the demo's. Choose another --out.")
    check_writable(out / "model" / GUEST_FILE)
    write_files(files)


def _plain_model_scores(training: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    features = training.drop(columns=[ID, LABEL])
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky"))
    model.fit(features, training[LABEL])
    return pd.Series(model.predict_proba(test[features.columns])[:, 1], test.index)


def _quality(name: str, labels: pd.Series, scores: pd.Series) -> str:
    false_rate, true_rate, _ = metrics.roc_curve(labels, scores)
    auc, ks = metrics.auc(false_rate, true_rate), np.max(true_rate - false_rate)
    return f"{name:24}{auc:8.4f}{ks:8.4f}{metrics.log_loss(labels, scores):10.4f}"


def _next_steps(out: Path) -> str:
    def at(name: str) -> str:
        return shlex.quote(str(out.absolute() / name if str(out).startswith("-") else out / name))

    # The command may not be on the PATH, as after `make demo`.
    program = Path(sys.argv[0])
    words = [sys.executable, "-m", "vfl"] if program.stem != "vfl" else [str(program)]
    command = shlex.join(words)
    files = f"--guest {at('bank.csv')} --host {at('bureau.csv')} --id {ID}"
    return (
        f"The parties' files and the model are in {out}. To go on:\n"
        f"  {command} predict {at('model')} --guest {at('new_bank.csv')} "
        f"--host {at('new_bureau.csv')} --out {at('scores.csv')}\n"
        f"  {command} align {files} --out {at('aligned')}\n"
        f"  {command} train {files} --label {LABEL} --sigmoid taylor --out {at('taylor')}"
    )
