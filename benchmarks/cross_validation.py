"""Five folds of the credit job, beside scikit-learn on the same ones. Run it on a quiet machine."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from benchmarks.measuring import FEATURES, TRAINING, machine, measured, parties
from vfl._cli.credit import ID, LABEL

print(machine())
bank, bureau = parties(TRAINING)
with measured() as aligning:
    vfl.align([bank, bureau])
with measured() as cost:
    result = vfl.cross_validate(vfl.HeteroLogisticRegression(), [bank, bureau], cv=5)

joined = TRAINING.set_index(ID).loc[bank.table[ID]]
model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky"))
pooled = cross_validate(model, joined[FEATURES], joined[LABEL], cv=result.folds, scoring="roc_auc")
scores = result["test_score"].to_numpy()
print(
    f"{cost.cpu:.0f} CPU s in {cost.wall:.0f} s, of which one alignment is {aligning.cpu:.1f}; "
    f"AUC {scores.mean():.4f} ± {scores.std():.4f}, and each fold's is within "
    f"{np.abs(scores - pooled['test_score']).max():.1e} of pooled"
)
