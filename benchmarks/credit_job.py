"""The cost of the credit job in one process, PSI included. Run it on a quiet machine."""

from sklearn.metrics import roc_auc_score

import vfl
from benchmarks.measuring import (
    TEST,
    TRAINING,
    gap_to_pooled,
    machine,
    measured,
    parties,
    unit_seconds,
)
from vfl._cli.credit import ID, LABEL

JOBS = {
    "exact, Paillier": ({}, 0.18),
    "exact, BFV": ({"gradients": "bfv"}, 0.06),
    "Taylor, Paillier": ({"sigmoid": "taylor"}, 0.12),
}
"""The settings, and the target in units."""

print(machine())
for name, (settings, target) in JOBS.items():
    before = unit_seconds()
    with measured() as cost:
        model = vfl.HeteroLogisticRegression(**settings, verbose=True).fit(parties(TRAINING))
    unit = (before + unit_seconds()) / 2
    scores = model.predict_proba(parties(TEST))[1]
    print(
        f"{name}: {cost.cpu / unit:.3f} units (target {target}; one unit is {unit:.0f} s), "
        f"{cost.cpu:.1f} CPU s in {cost.wall:.1f} s, {cost.cpu / cost.wall:.2f} cores busy, "
        f"peak {cost.peak_bytes / 1e6:.0f} MB, "
        f"{model._training.bytes_crossed / 1e6:.0f} MB crossed, "
        f"{model.n_iter_[0]} pass(es), AUC {roc_auc_score(TEST[LABEL], scores[TEST[ID]]):.4f}, "
        f"within {gap_to_pooled(scores):.1e} of pooled"
    )
