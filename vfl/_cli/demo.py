"""`vfl demo`."""

import functools
import time
import warnings
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import typer
from sklearn import metrics

import vfl
from vfl._cli import credit
from vfl._cli import demo_tools as tools
from vfl._cli.credit import ID, LABEL
from vfl._cli.horizontal_demo import horizontal_demo

_LACKING = 0.03


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the CSV files and the model here.")
    ] = None,
    kind: Annotated[
        Literal["lr", "fm"],
        typer.Option("--model", help="Logistic regression, or a factorization machine."),
    ] = "lr",
    horizontal: Annotated[
        bool, typer.Option("--horizontal", help="Five banks instead, under each protection.")
    ] = False,
) -> None:
    """Watch a bank and a bureau train a credit-default model without sharing their tables."""
    if horizontal:
        horizontal_demo(out, kind)
        return
    training, test = credit.training_and_test()
    bank, bureau = credit.bank_and_bureau(training, _LACKING)
    new_bank, new_bureau = credit.bank_and_bureau(test, _LACKING)
    if out is not None:
        tables = {"bank": bank, "bureau": bureau, "new_bank": new_bank, "new_bureau": new_bureau}
        tools.write_tables(out, tables)
    print(
        f"A bank has {len(bank):,} customers, {bank.shape[1] - 2} columns and who defaulted.\n"
        f"A bureau has {len(bureau):,} customers and {bureau.shape[1] - 1} other columns.\n"
        f"{tools.CREDIT}\n",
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
    alone = tools.plain_model_scores(bank, scored)
    pooled = tools.plain_model_scores(bank.merge(bureau, on=ID), scored)
    if kind == "fm":
        work = f"{model.n_iter_} epochs"
        comparison = "It and the bank's are logistic regressions, which miss how columns interact."
    else:
        work = f"{np.sum(model.n_iter_)} encrypted passes"
        gap = np.abs(federated - pooled).max()
        comparison = f"The federation's probabilities are within {gap:.1e} of it."

    print(
        f"\nRows matched: {len(model._training.rows):,} to train, "
        f"{len(scored):,} of {len(new_bank):,} to test\n"
    )
    print(f"{'On the test rows':24}{'AUC':>8}{'KS':>8}{'log-loss':>10}")
    print(_quality("Bank alone", scored[LABEL], alone))
    print(_quality("Federation", scored[LABEL], federated))
    print(_quality("Pooled scikit-learn *", scored[LABEL], pooled))
    print(
        "* A reference that only a demo can compute, since it needs both tables in one place.\n"
        f"  {comparison}\n\n"
        f"Matching and training took {seconds:.0f} s and {work}, and "
        f"{model._training.bytes_crossed / 1e6:,.0f} MB crossed between the two.\n\n"
        f"{model.disclosures_}\n"
    )
    if out is None:
        print(tools.KEEP)
    else:
        model.save(out / "model")
        print(_next_steps(out))


def _parties(bank: pd.DataFrame, bureau: pd.DataFrame) -> list[vfl.Party]:
    return [vfl.Party("bank", bank, id=ID, label=LABEL), vfl.Party("bureau", bureau, id=ID)]


def _quality(name: str, labels: pd.Series, scores: pd.Series) -> str:
    false_rate, true_rate, _ = metrics.roc_curve(labels, scores)
    auc, ks = metrics.auc(false_rate, true_rate), np.max(true_rate - false_rate)
    return f"{name:24}{auc:8.4f}{ks:8.4f}{metrics.log_loss(labels, scores):10.4f}"


def _next_steps(out: Path) -> str:
    at, command = functools.partial(tools.quoted, out), tools.command()
    files = f"--guest {at('bank.csv')} --host {at('bureau.csv')} --id {ID}"
    return (
        f"The parties' files and the model are in {out}. To go on:\n"
        f"  {command} predict {at('model')} --guest {at('new_bank.csv')} "
        f"--host {at('new_bureau.csv')} --out {at('scores.csv')}\n"
        f"  {command} align {files} --out {at('aligned')}\n"
        f"  {command} train {files} --label {LABEL} --sigmoid taylor --out {at('taylor')}"
    )
