"""`vfl demo`."""

import functools
import time
import warnings
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd
import typer

import vfl
from vfl._base.arrays import Matrix
from vfl._base.output_folders import REPORT_FILE
from vfl._cli import credit
from vfl._cli import demo_tools as tools
from vfl._cli.credit import ID, LABEL
from vfl._cli.horizontal_demo import horizontal_demo
from vfl._ml import metrics
from vfl._report.comparison import comparisons
from vfl._report.evaluation import Evaluation, evaluate
from vfl._report.writing import write_page

_LACKING = 0.03


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the CSV files, model and report here.")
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
        found = evaluate(model.set_params(verbose=False), _parties(new_bank, new_bureau))
    assert found.alone is not None
    scored = test.set_index(ID).loc[new_bank[ID].iloc[found.rows]]
    pooled = tools.plain_model_scores(bank.merge(bureau, on=ID), scored).to_numpy()
    gain, interval = comparisons(model, found)[0].difference()
    if kind == "fm":
        work = f"{model.n_iter_} epochs"
        comparison = "It is a logistic regression, which misses how columns interact."
    else:
        work = f"{np.sum(model.n_iter_)} encrypted passes"
        gap = np.abs(found.predicted[:, 1] - pooled).max()
        comparison = f"The federation's probabilities are within {gap:.1e} of it."

    print(
        f"\nRows matched: {len(model._training.rows):,} to train, "
        f"{len(scored):,} of {len(new_bank):,} to test\n"
    )
    print(f"{'On the test rows':24}{'AUC':>8}{'KS':>8}{'log-loss':>10}")
    print(_quality("Bank alone", found, found.alone.predicted))
    print(_quality("Federation", found, found.predicted))
    print(_quality("Pooled scikit-learn *", found, np.column_stack([1 - pooled, pooled])))
    print(
        "* A reference that only a demo can compute, since it needs both tables in one place.\n"
        f"  {comparison}\n\n"
        f"The bureau's columns change the AUC by {gain} (95% interval: {interval}).\n"
        f"Matching and training took {seconds:.0f} s and {work}, and "
        f"{model._training.bytes_crossed / 1e6:,.0f} MB crossed between the two.\n\n"
        f"{model.disclosures_}\n"
    )
    if out is None:
        print(tools.KEEP)
    else:
        model.save(out / "model")
        write_page(model, out / REPORT_FILE, found)
        print(_next_steps(out))


def _parties(bank: pd.DataFrame, bureau: pd.DataFrame) -> list[vfl.Party]:
    return [vfl.Party("bank", bank, id=ID, label=LABEL), vfl.Party("bureau", bureau, id=ID)]


def _quality(name: str, found: Evaluation, chances: Matrix) -> str:
    events, scores = found.actual[:, 1], chances[:, 1]
    auc, ks = metrics.auc(events, scores).value, metrics.ks(events, scores).value
    return f"{name:24}{auc:8.4f}{ks:8.4f}{metrics.log_loss(found.actual, chances).value:10.4f}"


def _next_steps(out: Path) -> str:
    at, command = functools.partial(tools.quoted, out), tools.command()
    files = f"--guest {at('bank.csv')} --host {at('bureau.csv')} --id {ID}"
    return (
        f"Open {out / REPORT_FILE} in a browser for the report.\n"
        f"The parties' files and the model are in {out}. To go on:\n"
        f"  {command} predict {at('model')} --guest {at('new_bank.csv')} "
        f"--host {at('new_bureau.csv')} --out {at('scores.csv')}\n"
        f"  {command} align {files} --out {at('aligned')}\n"
        f"  {command} train {files} --label {LABEL} --sigmoid taylor --out {at('taylor')}"
    )
