"""`summary` and an L1 fit on the credit job, against statsmodels and scikit-learn."""

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from benchmarks.measuring import FEATURES, TEST, TRAINING, machine, measured, parties, unit_seconds
from vfl._cli.credit import ID, LABEL

L1 = {"C": 0.01, "l1_ratio": 1.0}


def cost_of(job):
    before = unit_seconds()
    with measured() as cost:
        result = job()
    unit = (before + unit_seconds()) / 2
    return result, (
        f"{cost.cpu / unit:.3f} units (one unit is {unit:.0f} s), {cost.cpu:.1f} CPU s in "
        f"{cost.wall:.1f} s, peak {cost.peak_bytes / 1e6:.0f} MB"
    )


print(machine())
model = vfl.HeteroLogisticRegression().fit(parties(TRAINING))
summary, cost = cost_of(model.summary)
plain = sm.Logit(TRAINING[LABEL], TRAINING[FEATURES].assign(**{"(intercept)": 1.0})).fit(disp=0)
gap = (summary.std_error.droplevel("party") / plain.bse - 1).abs().max(skipna=False)
print(f"summary at C=1: {cost}, errors within {gap:.2%} of unpenalised statsmodels' (target 1%)")

model, cost = cost_of(lambda: vfl.HeteroLogisticRegression(**L1).fit(parties(TRAINING)))
plain = make_pipeline(
    StandardScaler(), LogisticRegression(solver="saga", tol=1e-8, max_iter=10_000, **L1)
).fit(TRAINING[FEATURES], TRAINING[LABEL])
kept, expected = model.coef_.droplevel("party")[FEATURES] != 0, plain[-1].coef_[0] != 0
scores = model.predict_proba(parties(TEST))[1][TEST[ID]]
gap = np.abs(scores - plain.predict_proba(TEST[FEATURES])[:, 1]).max()
print(
    f"L1 at C={L1['C']}: {cost}, {model._training.bytes_crossed / 1e6:.0f} MB crossed, "
    f"{model.n_iter_[0]} passes, {kept.sum()} of {len(kept)} columns kept, "
    f"{(kept != expected).sum()} unlike scikit-learn, probabilities within {gap:.1e} (target 1e-2)"
)
