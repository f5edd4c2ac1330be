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

TARGET_UNITS = {"exact": 0.30, "taylor": 0.12}

print(machine())
for sigmoid, target in TARGET_UNITS.items():
    before = unit_seconds()
    with measured() as cost:
        model = vfl.HeteroLogisticRegression(sigmoid=sigmoid, key_bits=2048).fit(parties(TRAINING))
    unit = (before + unit_seconds()) / 2
    scores = model.predict_proba(parties(TEST))[1]
    print(
        f"{sigmoid}: {cost.cpu / unit:.3f} units (target {target}; one unit is {unit:.0f} s), "
        f"{cost.cpu:.1f} CPU s in {cost.wall:.1f} s, {cost.cpu / cost.wall:.2f} cores busy, "
        f"peak {cost.peak_bytes / 1e6:.0f} MB, "
        f"{model._training.bytes_crossed / 1e6:.0f} MB crossed, "
        f"{model.n_iter_[0]} pass(es), AUC {roc_auc_score(TEST[LABEL], scores[TEST[ID]]):.4f}, "
        f"within {gap_to_pooled(scores):.1e} of pooled"
    )
