"""A host searches for the few rows of a rare class, whose values add up to its own weight."""

import itertools
from unittest import mock

import numpy as np
import pandas as pd

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import Measure, Trial, as_aligned, share_found
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import LABEL, LEAD, ROWS
from vfl._ml.losses import TAYLOR
from vfl._vertical.linear import cross_products
from vfl._vertical.linear.final_weights import FinalWeights
from vfl._vertical.linear.scales import Scales
from vfl._vertical.linear.whitening import Block

_POSITIVES, _RARE_CLASSES = 3, 20


def _table() -> pd.DataFrame:
    """The worst case: no column at the guest hides the host's weight. Each class is one trial."""
    classes = np.minimum(np.arange(ROWS) // _POSITIVES, _RARE_CLASSES)
    return tables.numbers(LEAD, ROWS, 1).assign(**{LABEL: classes})


def _train() -> None:
    vfl.HeteroLogisticRegression(sigmoid="taylor", n_jobs=1).fit(tables.by_columns(_table()))


@claim(
    f"A search of all sets of {_POSITIVES} rows, the fewest allowed, for the one that gives a "
    "host's weight. Control: the guest does not dither its labels",
    [Sample("a rare label alone", _train)],
)
def a_search_does_not_find_few_positives(evidence: Evidence) -> Scores:
    with mock.patch.object(cross_products, "DITHER", 0):
        control = _trials(Run.of(_train))
    measure = Measure("share of positives found", share_found)
    return measure.scores(_trials(evidence.run), control, at_most=0.25, at_least=0.45)


def _trials(run: Run) -> list[Trial]:
    """For each rare class: its rows, and the host's guess at them."""
    classes = as_aligned(run, _table()[LABEL])
    [block] = run.owners((Block, "__init__"), LEAD)
    form = Scales(ROWS, 2048, TAYLOR).feature
    column = form.decode(form.encode(block.matrix[:, 0]))
    [final] = (read for read in run.view(LEAD).received() if read.tag == FinalWeights.tag())
    # The Taylor model fits 2 and -2 by least squares, so a weight is a sum over the positives.
    wanted = np.frombuffer(final.fields["weights"]) * ROWS / 4 + _POSITIVES * column.mean()

    every = itertools.chain.from_iterable(itertools.combinations(range(ROWS), _POSITIVES))
    sets = np.fromiter(every, np.int16).reshape(-1, _POSITIVES)
    sums = column[sets].sum(axis=1)
    nearest = [sets[np.abs(sums - total).argmin()] for total in wanted[:_RARE_CLASSES]]
    return [
        ((classes == rare).astype(float), np.isin(np.arange(ROWS), rows).astype(float))
        for rare, rows in enumerate(nearest)
    ]
