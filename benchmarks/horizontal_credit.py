"""Five banks, skewed by age: each aggregation against pooled, and AUC against epsilon.

It redraws docs/auc-against-epsilon.png.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.metrics import roc_auc_score

import vfl
from benchmarks.measuring import TEST, TRAINING, gap_to_pooled, machine, measured
from vfl._cli import credit
from vfl._cli.credit import ID, LABEL, plain_model_scores

EPSILONS, RUNS = [0.2, 0.5, 1, 2, 4], 5
KINDS = {
    "secure": "Secure aggregation: the banks share the noise",
    "plain": "Plain: each adds it all",
}
banks = [vfl.Party(name, t, ID, LABEL) for name, t in credit.banks_by_age(TRAINING).items()]


def auc(model):
    return roc_auc_score(TEST[LABEL], model.predict_proba(TEST)[1])


def private_aucs(aggregation, epsilon):
    model = vfl.HomoLogisticRegression(aggregation=aggregation, privacy=vfl.DP(epsilon, 1e-6))
    return pd.Series([auc(model.fit(banks)) for _ in range(RUNS)]).agg(["mean", "min", "max"])


print(machine())
for aggregation in ("plain", "secure", "paillier", "ckks"):
    with measured() as cost:
        model = vfl.HomoLogisticRegression(aggregation=aggregation).fit(banks)
    gap = gap_to_pooled(model.predict_proba(TEST.set_index(ID))[1])
    print(
        f"{aggregation}: within {gap:.0e} of pooled, {model.n_iter_} rounds, {cost.cpu:.1f} CPU s, "
        f"{model._bytes_crossed / 1e6:.1f} MB"
    )
pooled = roc_auc_score(TEST[LABEL], plain_model_scores(TRAINING, TEST))
print(f"AUC of pooled scikit-learn: {pooled:.4f}")
for privacy, runs in [(None, 1), (vfl.DP(1, 1e-6), RUNS)]:
    fm = vfl.HomoFMClassifier(privacy=privacy, random_state=0)
    mean = sum(auc(fm.fit(banks)) for _ in range(runs)) / runs
    print(f"Mean AUC of the FM at epsilon {fm.epsilon_:.1f}, over {runs} run(s): {mean:.4f}")

figure, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
for aggregation, label in KINDS.items():
    table = pd.DataFrame({epsilon: private_aucs(aggregation, epsilon) for epsilon in EPSILONS}).T
    print(f"{label}\n{table.round(4).to_string()}")
    axes.plot(table["mean"], marker="o", label=label)
    axes.fill_between(table.index, table["min"], table["max"], alpha=0.2)
axes.axhline(pooled, color="black", linestyle="--", label="Pooled, with no privacy")
axes.set(xscale="log", xlabel="epsilon (record level, delta 1e-6)", ylabel="Test AUC")
axes.set_xticks(EPSILONS, map(str, EPSILONS))
axes.minorticks_off()
axes.set_title(f"Logistic regression over five banks: mean and range of {RUNS} runs", fontsize=10)
axes.legend(loc="lower right", frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs" / "auc-against-epsilon.png", dpi=110)
