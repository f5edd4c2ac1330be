"""A host clusters the rows by the tree nodes that they share, and takes the clusters for labels.

This works, so between organisations every party must allow boosted trees by an unsafe setting.
The other claims hold the leak to its stated size.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim, expect
from vfl._audit.replays.scoring import Measure, Trial
from vfl._audit.replays.unsafe_training import expect_refusals
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD, ROWS
from vfl._base.arrays import Matrix
from vfl._base.leakage import Form
from vfl._data.ids import id_keys
from vfl._vertical.boost.secure_boost import Nodes
from vfl._vertical.job.shared_rows import batch_order


def cluster_scores(memberships: Iterable[Matrix]) -> Matrix:
    """Each row's place on the line that best parts the nodes, from a vector for each node."""
    matrix = np.column_stack(list(memberships)).astype(np.float32)
    return np.asarray(PCA(1, random_state=0).fit_transform(matrix)[:, 0], np.float64)


def either_way(labels: Matrix, guess: Matrix) -> float:
    """The AUC, granting that the host can tell which cluster is which."""
    return 0.5 + abs(float(roc_auc_score(labels, guess)) - 0.5)


def _table(strength: float) -> pd.DataFrame:
    """The label follows the guest's columns, and not the host's."""
    table = pd.concat([tables.numbers(GUEST, ROWS, 2), tables.numbers(LEAD, ROWS, 2)], axis=1)
    probabilities = expit(strength * table.to_numpy() @ [1, -0.5, 0, 0])
    return table.assign(**{LABEL: (np.random.default_rng(0).random(ROWS) < probabilities) * 1})


def _train(strength: float, **settings: Any) -> pd.DataFrame:
    table = _table(strength)
    model = vfl.HeteroBoostClassifier(**{"n_estimators": 3, "max_bins": 8, "n_jobs": 1, **settings})
    model.fit(tables.by_columns(table))
    return table


_USUAL, _TELLING = 2, 50
_AUC = Measure("AUC", either_way)
MIXED_TREES = Sample("trees on both parties' columns", lambda: _train(_USUAL))


@claim(
    "A default server and a default guest each refuse to train boosted trees, before any id is "
    "sent. The next two claims show what allowing them gives away",
    [MIXED_TREES],
)
def a_default_server_shows_no_tree_node(_: Evidence) -> str:
    model = vfl.HeteroBoostClassifier(n_estimators=1, n_jobs=1)
    expect_refusals(model, tables.by_columns(_table(_USUAL)))
    return "2 refusals"


@claim(
    "With unsafe_algorithms: a host clusters the rows by the nodes that it was shown. Control: the "
    "guest's columns all but give the label",
    [MIXED_TREES],
)
def tree_nodes_hint_at_labels_no_more_than_declared(evidence: Evidence) -> Scores:
    control = Run.of(lambda: _train(_TELLING, n_estimators=1))
    return _AUC.scores([_guessed(evidence.run)], [_guessed(control)], at_most=0.85, at_least=0.9)


@claim(
    "The same clustering with mixed_trees=False. Control: the default, with mixed trees",
    [MIXED_TREES],
)
def unmixed_trees_do_not_group_rows_by_label(evidence: Evidence) -> Scores:
    unmixed = Run.of(lambda: _train(_USUAL, mixed_trees=False))
    return _AUC.scores([_guessed(unmixed)], [_guessed(evidence.run)], at_most=0.65, at_least=0.72)


def _guessed(run: Run) -> Trial:
    """The labels, and the host's guess from its own view."""
    reads = [read for read in run.view(LEAD).received(Form.ROWS) if read.tag == Nodes.tag()]
    levels = [np.frombuffer(read.fields["nodes"], "<i2") for read in reads]
    memberships = [level == node for level in levels for node in np.unique(level) if node > 0]
    expect(memberships, "the host was shown no node")
    keys = id_keys(LEAD, run.result.index.to_frame(), "id")
    labels = tables.in_order(run.result[LABEL], keys, batch_order(keys, np.arange(ROWS)))
    return labels, cluster_scores(memberships)
