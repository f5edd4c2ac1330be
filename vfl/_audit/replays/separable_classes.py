"""A guest whose column separates the classes solves its gradients for the host's rows.

Late gradients are sums over the rows nearest the boundary, weighted by their residuals. The guest
knows those residuals but for the host's term.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD, ROWS
from vfl._audit.watching import Call, watching
from vfl._vertical.linear import iterative_training
from vfl._vertical.linear.whitening import Block

_NEAREST, _RIDGES = 5, (1e-3, 1e-2, 1e-1, 1)


def _passes() -> list[Call]:
    table = pd.concat(
        [tables.numbers(GUEST, 3 * ROWS, 1), tables.numbers(LEAD, 3 * ROWS, 8)], axis=1
    )
    table[LABEL] = (table.iloc[:, 0] > 0) * 1
    passes: list[Call] = []
    with watching((iterative_training, "guest_gradient"), passes.append):
        vfl.HeteroLogisticRegression(C=1e6, gradients="bfv", n_jobs=1).fit(tables.by_columns(table))
    return [call for call in passes if call.result]


@claim(
    f"Least squares on all gradients of separable classes, for the host's values in the {_NEAREST} "
    "most exposed rows. Control: the guest is told the host's term of every score",
    [Sample("separable classes", _passes)],
)
def separable_classes_do_not_give_the_rows_at_the_boundary(evidence: Evidence) -> Scores:
    found = _explained(evidence.run, told=False), _explained(evidence.run, told=True)
    return Scores("share of their variance found", 0, *found, 0.2, 0.5)


def _explained(run: Run, *, told: bool) -> float:
    """In the host's secret coordinates, and under the ridge that does best."""
    [host] = run.owners((Block, "__init__"), LEAD)
    rows, sums = [], []
    for call in run.result:
        _, side, _, outputs, _, (own, weights), *_ = call.arguments
        scores = side.block.matrix @ own + told * host.matrix @ weights
        rows.append(expit(scores) - outputs.targets[:, 0])
        sums.append(call.result[0][side.block.width :] - host.penalty_hessian @ weights)
    residuals, best = np.array(rows), 0.0
    for ridge in _RIDGES:
        inverse = np.linalg.solve(residuals @ residuals.T + ridge * np.eye(len(rows)), residuals)
        exposed = np.argsort(-(inverse * residuals).sum(axis=0))[:_NEAREST]
        truth = host.matrix[exposed]
        errors = inverse[:, exposed].T @ np.array(sums) - truth
        best = max(best, 1 - float(np.square(errors).sum() / np.square(truth).sum()))
    return best
