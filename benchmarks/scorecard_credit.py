"""Screening and a scorecard on the credit job, PSI included. Run it on a quiet machine."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import vfl
from benchmarks.measuring import TEST, TRAINING, machine, measured, parties, unit_seconds
from vfl._cli.credit import ID, LABEL


def plain_information_value(name, bins):
    """From the edges that the column's owner shows in its own table."""
    edges = [float(text[1 : text.index(",")]) for text in bins.index] + [np.inf]
    shares = pd.crosstab(pd.cut(TRAINING[name], edges), TRAINING[LABEL], normalize="columns")
    return ((shares[0] - shares[1]) * np.log(shares[0] / shares[1])).sum()


def fitted(model):
    before = unit_seconds()
    with measured() as cost:
        model.fit([bank, bureau])
    unit = (before + unit_seconds()) / 2
    print(
        f"{model}: {cost.cpu / unit:.3f} units (one unit is {unit:.0f} s), {cost.cpu:.1f} CPU s "
        f"in {cost.wall:.1f} s, {model._training.bytes_crossed / 1e6:.0f} MB crossed"
    )
    return model


print(machine())
bank, bureau = parties(TRAINING)
bureau = vfl.Party(bureau.name, bureau.table, ID, publish=["names"])

screening = fitted(vfl.HeteroScreening())
bins = pd.concat([screening.bins_.loc["bank"], screening._host_parts["bureau"].table()])
iv = screening.columns_.iv.droplevel("party")
iv_gap = max(abs(iv[name] - plain_information_value(name, bins.xs(name))) for name in iv.index)
names = screening.correlations_.index.get_level_values("column")
gap = np.abs(screening.correlations_.to_numpy() - TRAINING[names].corr().to_numpy()).max()
print(f"  {len(iv)} information values within {iv_gap:.1e} of plain ones (target 1e-6)")
print(f"  correlations of {len(names)} columns within {gap:.1e} (target 1e-6)")

card = fitted(vfl.HeteroScorecard())
auc = roc_auc_score(TEST[LABEL], -card.predict_points(parties(TEST))[TEST[ID]])
print(f"  {len(card.coef_)} columns, test AUC of whole points {auc:.4f} (target 0.78)")
