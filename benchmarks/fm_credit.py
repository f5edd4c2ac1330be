"""The factorization machine on the credit job, PSI included. Run it on a quiet machine."""

import sys

from sklearn.metrics import roc_auc_score

import vfl
from benchmarks.measuring import TEST, TRAINING, machine, measured, parties, unit_seconds
from vfl._cli.credit import ID, LABEL

TARGET_UNITS = {"bfv": 0.3, "paillier": 1.0}

print(machine())
for gradients in sys.argv[1:] or TARGET_UNITS:
    before = unit_seconds()
    with measured() as cost:
        model = vfl.HeteroFMClassifier(gradients=gradients, verbose=True).fit(parties(TRAINING))
    unit = (before + unit_seconds()) / 2
    scores = model.predict_proba(parties(TEST))[1]
    print(
        f"{gradients}: {cost.cpu / unit:.3f} units (target {TARGET_UNITS[gradients]}; one unit is "
        f"{unit:.0f} s), {cost.cpu:.1f} CPU s in {cost.wall:.1f} s, "
        f"peak {cost.peak_bytes / 1e6:.0f} MB, {model._training.bytes_crossed / 1e6:.0f} MB "
        f"crossed, {model.n_iter_} epochs, "
        f"AUC {roc_auc_score(TEST[LABEL], scores[TEST[ID]]):.4f} (target 0.76)"
    )
