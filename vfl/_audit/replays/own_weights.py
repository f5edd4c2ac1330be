"""A host scores its own training rows by its own part of a model, and takes that for the labels.

The labels here are pure noise, so all that it finds is what the fit has memorised. This works, and
no protocol that gives the pooled model can prevent it. The claims hold it to its stated size.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim, expect
from vfl._audit.replays.scoring import AUC, Measure, Trial, as_aligned
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD, ROWS
from vfl._base.floors import Floors
from vfl._vertical.linear.proximal_rounds import Target
from vfl._vertical.linear.whitening import Block

_PILOT = 2000, 10
_AT_THE_FLOOR = ROWS, ROWS // Floors().rows_per_column
_OUTLIERS = 20


def _table(rows: int, columns: int) -> pd.DataFrame:
    table = pd.concat([tables.numbers(GUEST, rows, 1), tables.numbers(LEAD, rows, columns)], axis=1)
    return table.assign(**{LABEL: np.random.default_rng(0).permutation(rows) % 2})


def _by_weights(table: pd.DataFrame) -> Trial:
    model = vfl.HeteroLogisticRegression(sigmoid="taylor", gradients="bfv", n_jobs=1)
    weights = model.fit(tables.by_columns(table)).coef_[LEAD]
    return table[LABEL].to_numpy(float), table[weights.index].to_numpy() @ weights.to_numpy()


def _by_points(rows: int, columns: int) -> Trial:
    """The rows' least labels that fit each bin's weight of evidence."""
    table = _table(rows, columns)
    card = vfl.HeteroScorecard(bins=5, binning="quantile", min_iv=0, max_iter=1, n_jobs=1)
    own = card.fit(tables.by_columns(table))._host_parts[LEAD].card
    bins = [np.eye(each.count)[each.assign(table[each.name].to_numpy())] for each in own.binnings]
    members = np.hstack(bins)
    events = members.sum(axis=0) / (1 + np.exp(np.concatenate(own.woe)))
    return table[LABEL].to_numpy(float), np.linalg.lstsq(members.T, events, None)[0]


def _scores(real: Trial, control: Callable[[], Trial]) -> Scores:
    return AUC.scores([real], [Run.of(control).result], at_most=0.56, at_least=0.62)


_SIZES = "on 200 rows for each {0}. Control: 10 rows for each, the fewest that the floors allow"


@claim(
    "A declared leak: a host guesses labels from its own weights, " + _SIZES.format("column"),
    [Sample("weights on noise", lambda: _by_weights(_table(*_PILOT)))],
)
def weights_hint_at_labels_no_more_than_declared(evidence: Evidence) -> Scores:
    return _scores(evidence.run.result, lambda: _by_weights(_table(*_AT_THE_FLOOR)))


@claim(
    "The same from a scorecard's counts of events, " + _SIZES.format("bin"),
    [Sample("a scorecard on noise", lambda: _by_points(1600, 2))],
)
def counts_of_events_hint_no_more_than_weights(evidence: Evidence) -> Scores:
    return _scores(evidence.run.result, lambda: _by_points(ROWS, 5))


def _lasso(rows: int, columns: int) -> pd.DataFrame:
    table = _table(rows, columns)
    model = vfl.HeteroLogisticRegression(l1_ratio=1, sigmoid="taylor", gradients="bfv", n_jobs=1)
    model.fit(tables.by_columns(table))
    return table


def _by_targets(run: Run) -> Trial:
    """The host is granted the best combination of its targets."""
    [block] = run.owners((Block, "__init__"), LEAD)
    reads = [read for read in run.view(LEAD).received() if read.tag == Target.tag()]
    expect(reads, "the host was sent no target")
    scores = block.matrix @ np.array([np.frombuffer(read.fields["weights"]) for read in reads]).T
    truth = as_aligned(run, run.result.iloc[:, 0] > 0)
    return truth, scores @ np.linalg.lstsq(scores, truth, 1e-9)[0]


@claim(
    "A host guesses the signs of a guest's column from all the targets of an L1 fit's rounds, "
    + _SIZES.format("column"),
    [Sample("an L1 fit on noise", lambda: _lasso(*_PILOT))],
)
def proximal_rounds_hint_no_more_than_weights(evidence: Evidence) -> Scores:
    control = _by_targets(Run.of(lambda: _lasso(*_AT_THE_FLOOR)))
    return AUC.scores([_by_targets(evidence.run)], [control], at_most=0.56, at_least=0.57)


def _outliers(leverage: float) -> Trial:
    """Each of the first rows has about that leverage, in a column of its own."""
    table = _table(rows := 5 * ROWS, _OUTLIERS)
    for row in range(_OUTLIERS):
        table.iloc[row, 1 + row] = np.sqrt(rows * leverage / (1 - leverage))
    labels, scores = _by_weights(table)
    return labels[:_OUTLIERS], scores[:_OUTLIERS]


@claim(
    "A declared leak: a host guesses the labels of rows that each dominate one of its columns, at "
    "a leverage of 0.99, which is clipped. Control: 0.85, which the floors allow",
    [Sample("rows that dominate a column", lambda: _outliers(0.99))],
)
def clipping_hides_the_labels_of_dominant_rows(evidence: Evidence) -> Scores:
    measure = Measure("share right", lambda truth, guess: float(np.mean((guess > 0) == truth)))
    control = Run.of(lambda: _outliers(0.85)).result
    return measure.scores([evidence.run.result], [control], at_most=0.7, at_least=0.9)
