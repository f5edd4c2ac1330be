"""Boosted trees on the credit job: cost, quality and leaks. Run it on a quiet machine.

`--plain` skips the encrypted jobs, and keeps the plaintext runs of the same tree-growing code.
"""

import sys

import numpy as np
from scipy.stats import spearmanr
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

import vfl
from benchmarks.measuring import FEATURES, TEST, TRAINING, machine, measured, parties, unit_seconds
from tests.vertical.boost.plain_boost import plain_boost
from vfl._audit.replays.node_membership import cluster_scores, either_way
from vfl._cli.credit import BUREAU_COLUMNS, ID, LABEL

TRAINERS, TESTERS = parties(TRAINING), parties(TEST)
PLAIN_RUNS = [
    {},
    {"n_estimators": 12, "learning_rate": 0.3},
    {"n_estimators": 100, "learning_rate": 0.1},
    {"n_estimators": 30, "max_depth": 5},
    {"subsample": 0.3},
    {"guest_trees": 1},
    {"guest_trees": 10},
    {"mixed_trees": False},
]


def pooled_auc(model):
    pooled = HistGradientBoostingClassifier(
        max_iter=model.n_estimators,
        max_depth=model.max_depth,
        learning_rate=model.learning_rate,
        early_stopping=False,
    ).fit(TRAINING[FEATURES], TRAINING[LABEL])
    return roc_auc_score(TEST[LABEL], pooled.decision_function(TEST[FEATURES]))


def labels_found(run):
    """By the host, with the audit's clustering."""
    nodes = (rows for level in run.levels for node, rows in level.items() if node)
    guess = cluster_scores(np.bincount(rows, minlength=len(TRAINING)) for rows in nodes)
    return either_way(run.outputs.targets[:, 0], guess)


def ranks_found(run):
    """By the guest, which counts how often a row went right: the median and the best column."""
    table = TRAINING.set_index(ID).loc[TRAINERS[0].table[ID].iloc[run.rows], BUREAU_COLUMNS]
    guesses = np.zeros(table.shape)
    for column, rows, left in run.sides:
        guesses[rows, column] += left.mean() - left
    found = [
        spearmanr(guess, truth).statistic if guess.any() else 0
        for guess, truth in zip(guesses.T, table.to_numpy().T, strict=True)
    ]
    return f"{np.median(found):.2f} and {max(found):.2f}"


def plain_runs():
    own = TRAINING[BUREAU_COLUMNS].rank(pct=True).to_numpy().T
    print(
        f"With no protocol: labels from the host's clustered columns "
        f"{either_way(TRAINING[LABEL], cluster_scores(own)):.2f}, and from its best column "
        f"{max(either_way(TRAINING[LABEL], column) for column in own):.2f}"
    )
    for settings in PLAIN_RUNS:
        run = plain_boost(model := vfl.HeteroBoostClassifier(**settings), TRAINERS)
        auc = roc_auc_score(TESTERS[0].table[LABEL], run.scores(TESTERS)[:, 0])
        print(
            f"{settings or 'Defaults'}: AUC {auc:.4f} (scikit-learn {pooled_auc(model):.4f}), "
            f"labels from nodes {labels_found(run):.2f}, ranks from sides {ranks_found(run)}"
        )


def one_tree():
    before = unit_seconds()
    with measured() as cost:
        model = vfl.HeteroBoostClassifier(n_estimators=1, max_depth=3, key_bits=2048).fit(TRAINERS)
    unit = (before + unit_seconds()) / 2
    print(
        f"One tree, PSI included: {cost.cpu / unit:.3f} units (target 0.09; one unit is "
        f"{unit:.0f} s), {cost.cpu:.1f} CPU s in {cost.wall:.1f} s, peak "
        f"{cost.peak_bytes / 1e6:.0f} MB, {model._training.bytes_crossed / 1e6:.0f} MB crossed"
    )


def twelve_trees():
    with measured() as cost:
        model = vfl.HeteroBoostClassifier(n_estimators=12, learning_rate=0.3).fit(TRAINERS)
    with measured() as scoring:
        scores = model.predict_proba(TESTERS)[1]
    same = [tree.leaves for tree in plain_boost(model, TRAINERS).trees] == [
        tree.leaves for tree in model._part.forest.trees
    ]
    print(
        f"12 trees: AUC {roc_auc_score(TEST[LABEL], scores[TEST[ID]]):.4f} (scikit-learn "
        f"{pooled_auc(model):.4f}, target within 0.005), same as in plaintext: {same}, "
        f"{cost.cpu:.0f} CPU s, {model._training.bytes_crossed / 1e6:.0f} MB crossed, "
        f"{scoring.cpu:.1f} CPU s to score"
    )


if __name__ == "__main__":
    print(machine())
    plain_runs()
    if "--plain" not in sys.argv:
        one_tree()
        twelve_trees()
