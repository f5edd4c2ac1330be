"""`vfl demo`."""

import functools
import shlex
import sys
import time
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import typer
from sklearn.metrics import roc_auc_score

import vfl
from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError
from vfl._base.output_folders import MODEL_FILE, REPORT_FILE, check_model_files
from vfl._base.storage import check_writable, write_files
from vfl._cli import credit
from vfl._cli.credit import ID, LABEL
from vfl._ml.measures import Measures
from vfl._report.comparison import comparisons
from vfl._report.findings import findings
from vfl._report.writing import write_page
from vfl._vertical.job.parts import part_names

_LACKING = 0.03
"""The fraction of the customers that each party lacks."""
_CREDIT = "Data: Default of Credit Card Clients (Yeh and Lien 2009, UCI, CC BY 4.0)."
_KEEP = "To keep the files, the model and a report on it, run this again with --out DIR."
_BUDGET = vfl.DP(epsilon=1, delta=1e-6)
_PROTECTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "Plain sums": ({"aggregation": "plain"}, "each bank's sums"),
    "Secure aggregation": ({}, "the total"),
    "Paillier": ({"aggregation": "paillier"}, "the total"),
    "CKKS": ({"aggregation": "ckks"}, "the total"),
    "Secure, epsilon 1": ({"privacy": _BUDGET}, "a noisy total"),
    "Plain, epsilon 1": ({"aggregation": "plain", "privacy": _BUDGET}, "each bank's noisy sums"),
}


def demo(
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Keep the CSV files, the model and its report in this folder."
        ),
    ] = None,
    kind: Annotated[
        Literal["lr", "fm"],
        typer.Option("--model", help="Logistic regression (lr) or a factorization machine (fm)."),
    ] = "lr",
    horizontal: Annotated[
        bool,
        typer.Option(
            "--horizontal",
            help="Instead, train across five banks that have the same columns, once with "
            "each way of protecting their sums.",
        ),
    ] = False,
) -> None:
    """Train a credit model between a bank and a bureau.

    It runs on public data that comes with vfl. Neither party sees the other's table, and the result
    is compared with scikit-learn's on the pooled one.
    """
    if horizontal:
        _horizontal_demo(out, kind)
    else:
        _vertical_demo(out, kind)


def _vertical_demo(out: Path | None, kind: str) -> None:
    training, test = credit.training_and_test()
    bank, bureau = credit.bank_and_bureau(training, _LACKING)
    new_bank, new_bureau = credit.bank_and_bureau(test, _LACKING)
    if out is not None:
        tables = {"bank": bank, "bureau": bureau, "new_bank": new_bank, "new_bureau": new_bureau}
        _write_tables(out, tables)
    print(
        f"A bank has {len(bank):,} customers, {bank.shape[1] - 2} columns and who defaulted.\n"
        f"A bureau has {len(bureau):,} customers and {bureau.shape[1] - 1} other columns.\n"
        f"{_CREDIT}\n",
        flush=True,
    )

    started = time.perf_counter()
    model = (
        vfl.HeteroFMClassifier(random_state=0) if kind == "fm" else vfl.HeteroLogisticRegression()
    )
    model.set_params(verbose=True).fit(_parties(bank, bureau))
    seconds = time.perf_counter() - started
    with warnings.catch_warnings(action="ignore", category=vfl.DataWarning):  # Counted below.
        found = findings(model.set_params(verbose=False), _parties(new_bank, new_bureau))
    tested = found.test
    assert found.alone is not None
    assert tested.predicted is not None
    scored = test.set_index(ID).loc[new_bank[ID].iloc[tested.rows]]
    pooled = credit.plain_model_scores(bank.merge(bureau, on=ID), scored).to_numpy()
    gain, interval = comparisons(found)[0].difference()
    if kind == "fm":
        work = f"{model.n_iter_} epochs"
        comparison = "It is a logistic regression, which misses how columns interact."
    else:
        work = f"{np.sum(model.n_iter_)} encrypted passes"
        difference = np.abs(tested.predicted[:, 1] - pooled).max()
        comparison = f"The federation's probabilities are within {difference:.1e} of it."

    print(
        f"\nRows matched: {len(model._training.rows):,} to train, "
        f"{len(scored):,} of {len(new_bank):,} to test\n"
    )
    print(f"{'On the test rows':24}{'AUC':>8}{'KS':>8}{'log-loss':>10}")
    print(_quality("Bank alone", found.alone))
    print(_quality("Federation", tested.measures))
    print(_quality("Pooled scikit-learn *", tested.measure(np.column_stack([1 - pooled, pooled]))))
    print(
        "* A reference that only a demo can compute, since it needs both tables in one place.\n"
        f"  {comparison}\n\n"
        f"The bureau's columns change the AUC by {gain} (95% interval: {interval}).\n"
        f"Matching and training took {seconds:.0f} s and {work}, and "
        f"{model._training.bytes_crossed / 1e6:,.0f} MB crossed between the two.\n\n"
        f"{model.disclosures_}\n"
    )
    if out is None:
        print(_KEEP)
        return
    model.save(out / "model")
    write_page(model, out / REPORT_FILE, found)
    at, command = functools.partial(_quoted, out), _command()
    files = f"--guest {at('bank.csv')} --host {at('bureau.csv')} --id {ID}"
    print(
        f"Open {out / REPORT_FILE} in a browser for the report.\n"
        f"The parties' files and the model are in {out}. To go on:\n"
        f"  {command} predict {at('model')} --guest {at('new_bank.csv')} "
        f"--host {at('new_bureau.csv')} --out {at('scores.csv')}\n"
        f"  {command} align {files} --out {at('aligned')}\n"
        f"  {command} train {files} --label {LABEL} --sigmoid taylor --out {at('taylor')}"
    )


def _parties(bank: pd.DataFrame, bureau: pd.DataFrame) -> list[vfl.Party]:
    return [vfl.Party("bank", bank, id=ID, label=LABEL), vfl.Party("bureau", bureau, id=ID)]


def _quality(name: str, measures: Measures) -> str:
    auc, ks, loss = (measures.estimates[key].value for key in ("roc_auc", "ks", "log_loss"))
    return f"{name:24}{auc:8.4f}{ks:8.4f}{loss:10.4f}"


def _horizontal_demo(out: Path | None, kind: str) -> None:
    training, test = credit.training_and_test()
    banks = credit.banks_by_age(training)
    if out is not None:
        _write_tables(out, {**banks, "new_customers": test})
    parties = [vfl.Party(name, table, id=ID, label=LABEL) for name, table in banks.items()]
    sizes = ", ".join(f"{len(table):,}" for table in banks.values())
    print(f"Five banks have the same columns, and customers of different ages: {sizes}.")
    print(f"{_CREDIT}\n")

    pooled = credit.plain_model_scores(training, test)
    alone = [roc_auc_score(test[LABEL], credit.plain_model_scores(b, test)) for b in banks.values()]
    print(f"{'On the test rows':22}{'AUC':>7}{'Diff. *':>9}{'Time':>8}{'Sent':>10}  What is opened")
    print(f"{'A bank alone (mean)':22}{np.mean(alone):7.4f}")
    print(f"{'Pooled scikit-learn':22}{roc_auc_score(test[LABEL], pooled):7.4f}", flush=True)
    estimator = vfl.HomoFMClassifier if kind == "fm" else vfl.HomoLogisticRegression
    models = {}
    for name, (settings, seen) in _PROTECTIONS.items():
        started = time.perf_counter()
        models[name] = model = estimator(random_state=0, **settings).fit(parties)
        seconds, scores = time.perf_counter() - started, model.predict_proba(test)[1]
        print(
            f"{name:22}{roc_auc_score(test[LABEL], scores):7.4f}"
            f"{(scores - pooled).abs().max():9.0e}{seconds:6.1f} s"
            f"{model._bytes_crossed / 1e6:7.1f} MB  {seen}",
            flush=True,
        )
    private = models["Secure, epsilon 1"]
    seen_there = Disclosures(coordinator=private.disclosures_["coordinator"])
    print(
        "* The greatest difference from the probabilities of the pooled logistic regression.\n\n"
        f"With secure aggregation and epsilon 1, the {seen_there}\n"
    )
    if out is None:
        print(_KEEP)
        return
    private.save(out / "model")
    vfl.write_report(private, out / REPORT_FILE, [vfl.Party("test", test, id=ID, label=LABEL)])
    at, command = functools.partial(_quoted, out), _command()
    files = " ".join(f"--party {at(f'{name}.csv')}" for name in banks)
    print(
        f"Open {out / REPORT_FILE} in a browser for the report on that model.\n"
        f"The banks' files and that model are in {out}. To go on:\n"
        f"  {command} predict {at('model')} --party {at('new_customers.csv')} "
        f"--out {at('scores.csv')}\n"
        f"  {command} train {files} --id {ID} --label {LABEL} --epsilon 0.5 --out {at('stricter')}"
    )


def _write_tables(out: Path, tables: dict[str, pd.DataFrame]) -> None:
    files = {out / f"{n}.csv": table.to_csv(index=False).encode() for n, table in tables.items()}
    for path, data in files.items():
        check_writable(path)
        if path.exists() and path.read_bytes() != data:
            raise InputError(f"{path} exists and is not the demo's. Choose another --out.")
    model = [out / "model" / name for name in [MODEL_FILE, *part_names(["bureau"])]]
    check_model_files([*model, out / REPORT_FILE])
    write_files(files)


def _quoted(out: Path, name: str) -> str:
    return shlex.quote(str(out.absolute() / name if str(out).startswith("-") else out / name))


def _command() -> str:
    """It may not be on the PATH, as after `make demo`."""
    program = Path(sys.argv[0])
    return shlex.join([sys.executable, "-m", "vfl"] if program.stem != "vfl" else [str(program)])
