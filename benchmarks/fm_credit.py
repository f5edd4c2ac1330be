"""The factorization machine on the credit job, PSI included. Run it on a quiet machine."""

from sklearn.metrics import roc_auc_score

import vfl
from benchmarks.measuring import TEST, TRAINING, machine, measured, parties, unit_seconds
from vfl._cli.credit import ID, LABEL

print(machine())
before = unit_seconds()
with measured() as cost:
    model = vfl.HeteroFMClassifier().fit(parties(TRAINING))
unit = (before + unit_seconds()) / 2
scores = model.predict_proba(parties(TEST))[1]
print(
    f"{cost.cpu / unit:.3f} units (target 1.0; one unit is {unit:.0f} s), "
    f"{cost.cpu:.1f} CPU s in {cost.wall:.1f} s, peak {cost.peak_bytes / 1e6:.0f} MB, "
    f"{model._training.bytes_crossed / 1e6:.0f} MB crossed, {model.n_iter_} epochs, "
    f"AUC {roc_auc_score(TEST[LABEL], scores[TEST[ID]]):.4f} (target 0.76)"
)
