"""A lower bound on epsilon, from guessing which planted records were trained on.

Each is put in or left out by a coin, in one run (Steinke, Nasr and Jagielski, NeurIPS 2023). Under
epsilon, a guess is right with odds of at most exp(epsilon). The coordinator knows every other row.
"""

import math
from unittest import mock

import numpy as np
import pandas as pd
from scipy import stats

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.horizontal_sums import sums_of
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import LABEL, LEAD, ROWS
from vfl._base.arrays import Matrix
from vfl._horizontal.mechanism import UNIT
from vfl._horizontal.tabular.gradients import Whitened, whitened
from vfl_crypto import discrete_gaussian

_EPSILON, _ROUNDS, _PLANTED, _COLUMNS = 1.0, 4, 120, 128
_DOUBT = 1e-3
"""The probability that the bound exceeds the true epsilon. Delta is too small to matter here."""
_COINS = np.random.default_rng(0).random(_PLANTED) < 0.5


def _table() -> pd.DataFrame:
    """The planted records come first. They are extreme, so each gradient has the clipped length."""
    table = tables.numbers(LEAD, _PLANTED + 3 * ROWS, _COLUMNS)
    table[:_PLANTED] = 4 * np.sign(table[:_PLANTED])
    return table.assign(**{LABEL: np.arange(len(table)) % 2})


def _train() -> None:
    table = _table()[np.r_[_COINS, np.ones(3 * ROWS, bool)]]
    model = vfl.HomoLogisticRegression(
        privacy=vfl.DP(_EPSILON, 1e-9),
        max_iter=_ROUNDS,
        bounds=dict.fromkeys(table.columns.drop(LABEL), (-4, 4)),
        classes=[0, 1],
        n_jobs=1,
    )
    model.fit(tables.by_rows(table, len(table) - 2 * ROWS, ROWS, ROWS))


@claim(
    f"{_PLANTED} planted records are guessed from the opened gradients, at an epsilon of "
    f"{_EPSILON:g}. Control: no noise is added",
    [Sample("planted records", _train)],
)
def planted_records_show_no_more_than_epsilon(evidence: Evidence) -> Scores:
    with mock.patch.object(discrete_gaussian, "sample", lambda count, _: np.zeros(count, int)):
        control = _guess(Run.of(_train))
    return Scores(
        "lower bound on epsilon",
        _lower_bound(np.random.default_rng(1).random(_PLANTED)),
        *(_lower_bound(_guess(evidence.run)), _lower_bound(control)),
        real_at_most=_EPSILON,
        control_at_least=2 * _EPSILON,
    )


def _guess(run: Run) -> Matrix:
    """Least squares for each record's presence, from the gradients less the known rows'."""
    table, effects, rest = _table(), [], []
    columns = {str(name): table[name].to_numpy(float) for name in table}
    labels = columns[LABEL][:, None]
    for summed in sums_of(run):
        query = summed.query
        if not isinstance(query, Whitened) or query.hessian:
            continue
        x = query.schema.matrix(columns, len(table))
        *each, others = (
            whitened(x[rows], labels[rows], query, each_row=True)
            for rows in np.split(np.arange(len(x)), range(1, _PLANTED + 1))
        )
        known = others + np.sum(each, axis=0) / 2
        effects.append(np.column_stack(each))
        rest.append(summed.total / UNIT * query.clip - known)
    return np.asarray(0.5 + np.linalg.lstsq(np.vstack(effects), np.concatenate(rest), None)[0])


def _lower_bound(guess: Matrix) -> float:
    right = int(((guess > 0.5) == _COINS).sum())
    least = stats.binomtest(right, _PLANTED, alternative="greater").proportion_ci(1 - _DOUBT).low
    return math.log(max(least, 0.5) / (1 - max(least, 0.5)))
