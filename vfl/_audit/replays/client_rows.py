"""The coordinator reads a client's row out of a gradient, or out of a difference of two sums.

For one row, a weight's gradient divided by the intercept's is that row's feature (Phong et al.,
IEEE TIFS 2018).
"""

from collections.abc import Iterable
from typing import Any
from unittest import mock

import numpy as np

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.horizontal_sums import Summed, sums_of
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import BINARY, LABEL, ROWS
from vfl._base.arrays import Matrix
from vfl._horizontal.protocol import Coordinator, Total
from vfl._horizontal.tabular.gradients import Gradient
from vfl_crypto.shares import Integers

_SMALL, _LARGE = 3, 4
"""Clients with one row, which come first, and clients with many."""
_CLOSE = 0.01
_TABLE = tables.people(_SMALL + _LARGE * ROWS).drop(columns=BINARY)


def _train(**protection: Any) -> None:
    """The model hardly moves, and one more small client leaves after each round."""
    rounds = iter(range(_SMALL + 1))
    original = Coordinator.total

    def total(self: Coordinator, query: Any, size: int, release: Any = None) -> Total:
        gone = next(rounds) if isinstance(query, Gradient) else 0
        return original(self, query, size, release, self.able(release)[gone:])

    model = vfl.HomoFMClassifier(
        n_factors=1, rounds=_SMALL + 1, learning_rate=1e-12, threshold=_LARGE, **protection
    )
    bounds = dict.fromkeys(_TABLE.columns.drop(LABEL), (-4, 4))
    with mock.patch.object(Coordinator, "total", total):
        model.set_params(bounds=bounds, classes=[0, 1], n_jobs=1)
        model.fit(tables.by_rows(_TABLE, *[1] * _SMALL, *[ROWS] * _LARGE))


@claim(
    "Each one-row client's update, less its self mask, is divided by its intercept's entry. "
    "Control: the updates have no masks",
    [Sample("one-row clients", _train)],
)
def an_update_does_not_give_a_row(evidence: Evidence) -> Scores:
    def recovered(run: Run) -> float:
        first = _gradient_sums(run)[0]
        return _recovered(first, list(first.terms.values())[:_SMALL])

    return _scores(recovered(evidence.run), recovered(Run.of(lambda: _train(aggregation="plain"))))


@claim(
    "Under a budget, the sums before and after a one-row client leaves are subtracted. Control: no "
    "budget, which is a stated limit of secure aggregation alone",
    [Sample("clients that leave", lambda: _train(privacy=vfl.DP(3)))],
)
def differences_between_noisy_rounds_do_not_give_a_row(evidence: Evidence) -> Scores:
    def recovered(run: Run) -> float:
        sums = _gradient_sums(run)
        return _recovered(sums[0], -np.diff([summed.total for summed in sums], axis=0))

    return _scores(recovered(evidence.run), recovered(Run.of(_train)))


def _gradient_sums(run: Run) -> list[Summed]:
    return sums_of(run)[-_SMALL - 1 :]


def _recovered(summed: Summed, gradients: Iterable[Integers]) -> float:
    query = summed.query
    schema, rows = query.schema, []
    for gradient in gradients:
        linear = gradient.reshape(query.weights.shape)[:, 0, 0].astype(float)
        features = linear[:-1] / linear[-1] * schema.scale + schema.center
        rows.append([features[schema.features().index(name)] for name in _TABLE if name != LABEL])
    return _share_close(np.array(rows))


def _share_close(guesses: Matrix) -> float:
    return float((np.abs(guesses - _TABLE[:_SMALL].drop(columns=LABEL).to_numpy()) < _CLOSE).mean())


def _scores(real: float, control: float) -> Scores:
    guessed = _share_close(_TABLE.drop(columns=LABEL).mean().to_numpy())
    return Scores(f"share of cells within {_CLOSE}", guessed, real, control, 0.45, 0.99)
