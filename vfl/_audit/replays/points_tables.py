"""A host turns its weights of evidence into counts, and subtracts bins that differ in one row."""

import contextlib
from unittest import mock

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import Measure
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import LABEL, LEAD, NAME_MARK, ROWS
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._base.errors import SharedError
from vfl._vertical.scorecard import training, woe_exchange
from vfl._vertical.scorecard.bins import Binning, Ints

_TARGETS = 12


def _table() -> pd.DataFrame:
    """Every column is missing in the second half, and all but the last in one target row too."""
    rows = np.arange(ROWS)
    shared = rows >= ROWS // 2
    columns = {
        f"{LEAD}-{at}{NAME_MARK}": np.where(shared | (rows == own), np.nan, 1.0)
        for at, own in enumerate([*range(_TARGETS), -1])
    }
    labels = rows % np.where(shared, 4, 2) == 0
    return pd.DataFrame({**columns, LABEL: labels * 1}, tables.ids(ROWS))


def _train() -> vfl.HeteroScorecard:
    return vfl.HeteroScorecard(min_iv=0, max_iter=1, n_jobs=1).fit(tables.by_columns(_table()))


@claim(
    "A host's guess at labels from its points table, for rows in which two columns' missing values "
    "differ. Control: it does not merge such bins",
    [Sample("a scorecard on nearly equal missing values", _train)],
)
def a_points_table_does_not_give_single_labels(evidence: Evidence) -> Scores:
    card = evidence.run.result._host_parts[LEAD].card
    real, control = _guesses(card.binnings, card.woe), _guesses(*_without_safe_merges())
    truth = _table()[LABEL].to_numpy(float)[:_TARGETS]
    measure = Measure("share right", _share_right)
    return measure.scores([(truth, real)], [(truth, control)], at_most=0.7, at_least=0.99)


def _without_safe_merges() -> tuple[list[Binning], list[Matrix]]:
    """The host's bins and their weights of evidence. It ends the job once it has them."""

    def unmerged(_party: str, binnings: list[Binning], *_: object) -> list[Ints]:
        return [np.arange(each.count) for each in binnings]

    calls: list[Call] = []
    with (
        mock.patch.object(woe_exchange, "safe_merges", unmerged),
        mock.patch.object(training, "host_terms", side_effect=SharedError("Enough.")),
        watching((training, "host_receive_woe"), calls.append),
        contextlib.suppress(vfl.Error),
    ):
        Run.of(_train)
    [(binnings, woe, _)] = (call.result for call in calls)
    return binnings, woe


def _guesses(binnings: list[Binning], woe: list[Matrix]) -> Matrix:
    """The least labels that fit every bin's count."""
    table = _table()
    bins = [np.eye(each.count)[each.assign(table[each.name].to_numpy())] for each in binnings]
    members = np.hstack(bins)
    # The bins' event rates must average to the overall rate, and that fixes its log-odds.
    shares = bins[0].mean(axis=0)
    log_odds = brentq(lambda at: shares @ expit(at - woe[0]) - expit(at), -10, 10)
    events = members.sum(axis=0) * expit(log_odds - np.concatenate(woe))
    return np.asarray(np.linalg.lstsq(members.T, events.round(), None)[0][:_TARGETS])


def _share_right(truth: Matrix, guess: Matrix) -> float:
    return float(np.mean((guess > 0.5) == truth))
