"""Tune, report on and score the credit job over loopback, with no policy and no approval.

It fails if a target is missed. Run it on a quiet machine.
"""

import argparse
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from benchmarks.measuring import FEATURES, TEST, TRAINING, machine, measured, parties
from vfl._audit.sites import serving
from vfl._cli.credit import ID, LABEL

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=len(TRAINING), help="of the training rows")
parser.add_argument("--gradients", choices=["paillier", "bfv"], default="paillier")
options = parser.parse_args()
training = TRAINING[: options.rows]
everyone = pd.concat([training, TEST])


def pooled(rows, strength):
    model = LogisticRegression(C=strength, tol=1e-10, solver="newton-cholesky")
    return make_pipeline(StandardScaler(), model).fit(rows[FEATURES], rows[LABEL])


def ranking(model, rows):
    scores, events = model.predict_proba(rows[FEATURES])[:, 1], rows[LABEL] == 1
    return roc_auc_score(events, scores), ks_2samp(scores[events], scores[~events]).statistic


print(machine())
warnings.simplefilter("ignore", vfl.PrivacyWarning)
warnings.filterwarnings("error", "Some figures are rough|Noise may have chosen")
bank, new_bank, (whole_bank, bureau) = parties(training)[0], parties(TEST)[0], parties(everyone)
estimator = vfl.HeteroLogisticRegression(gradients=options.gradients)
grid = {"C": [0.001, 0.01, 0.1, 1]}
# The server runs in this process, so the CPU seconds are those of both parties.
with serving({"customers": bureau}) as sites, tempfile.TemporaryDirectory() as folder:
    host = sites.remote("customers")
    with measured() as searching:
        search = vfl.cross_validate(estimator, [bank, host], cv=5, param_grid=grid)
    with measured() as fitting:
        model = search.best.fit([bank, host])
    with measured() as evaluating:
        found = model.evaluate([new_bank, host])
    vfl.write_report(model, Path(folder) / "report.html", [new_bank, host])
    scores = model.predict_proba([whole_bank, host])[1]

joined = training.set_index(ID).loc[bank.table[ID]]
by_fold = [
    ranking(pooled(joined.iloc[train], strength), joined.iloc[test])[0]
    for strength in grid["C"]
    for train, test in search.folds
]
errors = (search["test_score"] - by_fold).groupby("model").mean()
plain = pooled(training, model.C)
auc, ks = ranking(plain, TEST)
gaps = scores[everyone[ID]].to_numpy() - plain.predict_proba(everyone[FEATURES])[:, 1]
print(
    f"The search took {searching.cpu:.0f} CPU s and chose C={model.C}. A fit takes "
    f"{fitting.cpu:.1f} CPU s, and an evaluation of {len(TEST):,} rows {evaluating.cpu:.1f}."
)
results = [
    ("A setting's mean AUC differs from the plain one by at most", errors.abs().max(), 0.002),
    (f"The test AUC, {found.roc_auc:.4f}, differs by", abs(found.roc_auc - auc), 0.002),
    (f"The test KS, {found.ks:.4f}, differs by", abs(found.ks - ks), 0.01),
    ("An evaluation costs, as a share of a fit,", evaluating.cpu / fitting.cpu, 0.25),
    (f"All {len(gaps):,} scores differ from pooled ones by at most", np.abs(gaps).max(), 1e-3),
]
for text, value, target in results:
    print(f"{text} {value:.2g} (target {target}){'' if value <= target else ': MISSED'}")
sys.exit(not all(value <= target for _, value, target in results))
