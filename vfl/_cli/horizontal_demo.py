"""`vfl demo --horizontal`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

import vfl
from vfl._base.disclosures import Disclosures
from vfl._base.output_folders import REPORT_FILE
from vfl._cli import credit
from vfl._cli import demo_tools as tools
from vfl._cli.credit import ID, LABEL

_BUDGET = vfl.DP(epsilon=1, delta=1e-6)
_PROTECTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "Plain sums": ({"aggregation": "plain"}, "each bank's sums"),
    "Secure aggregation": ({}, "the total"),
    "Paillier": ({"aggregation": "paillier"}, "the total"),
    "CKKS": ({"aggregation": "ckks"}, "the total"),
    "Secure, epsilon 1": ({"privacy": _BUDGET}, "a noisy total"),
    "Plain, epsilon 1": ({"aggregation": "plain", "privacy": _BUDGET}, "each bank's noisy sums"),
}


def horizontal_demo(out: Path | None, kind: str) -> None:
    training, test = credit.training_and_test()
    banks = credit.banks_by_age(training)
    if out is not None:
        tools.write_tables(out, {**banks, "new_customers": test})
    parties = [vfl.Party(name, table, id=ID, label=LABEL) for name, table in banks.items()]
    sizes = ", ".join(f"{len(table):,}" for table in banks.values())
    print(f"Five banks have the same columns, and customers of different ages: {sizes}.")
    print(f"{tools.CREDIT}\n")

    pooled = tools.plain_model_scores(training, test)
    alone = [roc_auc_score(test[LABEL], tools.plain_model_scores(b, test)) for b in banks.values()]
    print(f"{'On the test rows':22}{'AUC':>7}{'Gap *':>9}{'Time':>8}{'Sent':>10}  What is opened")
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
        print(tools.KEEP)
        return
    private.save(out / "model")
    vfl.write_report(private, out / REPORT_FILE, [vfl.Party("test", test, id=ID, label=LABEL)])
    files = " ".join(f"--party {tools.quoted(out, f'{name}.csv')}" for name in banks)
    print(
        f"Open {out / REPORT_FILE} in a browser for the report on that model.\n"
        f"The banks' files and that model are in {out}. To go on:\n"
        f"  {tools.command()} predict {tools.quoted(out, 'model')} --party "
        f"{tools.quoted(out, 'new_customers.csv')} --out {tools.quoted(out, 'scores.csv')}\n"
        f"  {tools.command()} train {files} --id {ID} --label {LABEL} --epsilon 0.5 "
        f"--out {tools.quoted(out, 'stricter')}"
    )
