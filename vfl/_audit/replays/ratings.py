"""A guest takes its own term from a rating model's averages, and has the host's for each user."""

import numpy as np
import pandas as pd

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import AUC, Trial, as_aligned
from vfl._audit.replays.unsafe_training import expect_refusals, fit_served
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import ROWS
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._vertical.svd import training


def _model() -> vfl.HeteroSVD:
    return vfl.HeteroSVD(n_factors=1, epochs=1, learning_rate=0.05, random_state=0, n_jobs=1)


def _host_biases(*, host_allows: bool) -> Matrix | None:
    """For each user, or None if the job was refused before it opened any."""
    calls: list[Call] = []
    with watching((training, "_total"), calls.append):
        fit_served(_model(), tables.raters(2), host_allows=host_allows)
    terms = [c.result - c.arguments[1] for c in calls if c.arguments[0].is_guest]
    return terms[-1][:, 0] if terms else None


@claim(
    "A guest reads from a rating model's averages who rates high at the host. A default server and "
    "a default guest each refuse the job. Control: both allow it by unsafe_algorithms",
    [Sample("ratings at a default server", lambda: _host_biases(host_allows=False))],
)
def a_default_server_gives_no_users_tastes(evidence: Evidence) -> Scores:
    control = Run.of(lambda: _host_biases(host_allows=True))
    scores = AUC.scores([_guessed(evidence.run)], [_guessed(control)], at_most=0.55, at_least=0.9)
    expect_refusals(_model(), tables.raters(2))
    return scores


def _guessed(run: Run) -> Trial:
    host = tables.raters(2)[1]
    means: pd.Series = host.table.groupby("id")[str(host.label)].mean()
    is_high = means > means.median()
    if run.result is None:
        return is_high.to_numpy(float), np.zeros(ROWS)
    return as_aligned(run, is_high), run.result
