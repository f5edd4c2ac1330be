"""A host stacks its sums for an FM's factors over the epochs, to solve for pairs of its values.

Its table is too wide for the rule on pairs. The factors move, so each epoch brings new equations,
but the residuals move too.
"""

from dataclasses import dataclass

import numpy as np
from sklearn.metrics import roc_auc_score

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import as_batched
from vfl._audit.runs import Evidence, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._vertical.fm.gradients import Learner

_ROWS, _VALUES, _EPOCHS, _RIDGES = 2000, 20, 5, (1e-4, 1e-2, 1, 10)
_LABELS = tables.numbers(LABEL, _ROWS, 1).iloc[:, 0].gt(0) * 1


@dataclass(frozen=True, repr=False)
class _Step:
    features: Matrix
    factor_sums: Matrix
    opened: Matrix


def _train() -> dict[str | None, list[_Step]]:
    generator, steps = np.random.default_rng(0), dict[str | None, list[_Step]]()
    words = {
        f"{LEAD}-{at}": [f"v{v % _VALUES}" for v in generator.permutation(_ROWS)] for at in "ab"
    }
    table = tables.numbers(GUEST, _ROWS, 2).assign(**words, **{LABEL: _LABELS})

    def keep(call: Call) -> None:
        learner, _, places = call.arguments
        if len(places):
            own, chosen = learner.plan.own, learner.plan.own.sums.with_factors
            features = own.matrix[:, chosen].toarray()
            sums = features @ learner.state.weights[chosen, 0, 1:]
            step = _Step(features, sums, call.result[: len(chosen), 0])
            steps.setdefault(call.party, []).append(step)

    model = vfl.HeteroFMRegressor(
        epochs=_EPOCHS, start="zero", gradients="bfv", random_state=0, n_jobs=1
    )
    with watching((Learner, "_decoded"), keep):
        model.fit(tables.by_columns(table))
    return steps


@claim(
    f"Least squares on a wide host's sums for factors in {_EPOCHS} epochs, told the guest's factor "
    "sums. The baseline is the first epoch alone. Control: the residuals never change",
    [Sample("a wide host's factors", _train)],
)
def later_epochs_add_little_to_the_first(evidence: Evidence) -> Scores:
    steps, labels = evidence.run.result, as_batched(evidence.run, _LABELS)
    equations = []
    for host, guest in zip(steps[LEAD], steps[None], strict=True):
        weights = np.c_[np.ones(_ROWS), host.factor_sums + guest.factor_sums]
        equations.append(np.einsum("ri,rk->ikr", host.features, weights).reshape(-1, _ROWS))
    stacked, sums = np.vstack(equations), np.concatenate([s.opened.ravel() for s in steps[LEAD]])
    first = _best_auc(labels, equations[0], sums[: len(equations[0])])
    real = _best_auc(labels, stacked, sums)
    control = _best_auc(labels, stacked, stacked @ (labels.mean() - labels))
    return Scores("AUC", first, real, control, first + 0.05, first + 0.07)


def _best_auc(labels: Matrix, equations: Matrix, sums: Matrix) -> float:
    gram = equations @ equations.T
    guesses = (equations.T @ np.linalg.solve(gram + r * np.eye(len(gram)), sums) for r in _RIDGES)
    return max(float(roc_auc_score(labels, -guess)) for guess in guesses)
