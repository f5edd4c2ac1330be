"""A host guesses labels from its own gradients, by least squares.

A gradient is a known matrix times the residuals, whose signs are the labels. Small batches give
as many equations as unknowns, and so do batches that change between epochs.
"""

import contextlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim, expect
from vfl._audit.replays.scoring import AUC, as_batched
from vfl._audit.runs import Evidence, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD, ROWS
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._base.errors import PrivacyFloorError
from vfl._vertical.fm.gradients import Learner

_COLUMNS, _EPOCHS, _SMALL_BATCH = 10, 10, 16
_RIDGE = 1e-2
"""Residuals drift as the model learns, so the equations hold only nearly."""


@dataclass(frozen=True, repr=False)
class Gradient:
    weights: Matrix
    """A row for each sum, and a column for each row of the table."""
    sums: Matrix


def _table() -> pd.DataFrame:
    rows = 2 * ROWS
    table = pd.concat(
        [tables.numbers(GUEST, rows, 3), tables.numbers(LEAD, rows, _COLUMNS)], axis=1
    )
    return table.assign(**{LABEL: np.random.default_rng(0).integers(2, size=rows)})


def _train(batch_size: int, **floors: float) -> list[Gradient]:
    """Return the host's. A regressor opens the same sums as a classifier, and sooner."""
    gradients = []

    def keep(call: Call) -> None:
        learner, _, places = call.arguments
        if call.party == LEAD and len(places):
            weights = learner.plan.own.sums.weights[places].toarray()
            gradients.append(Gradient(weights, call.result[:, 0, 0]))

    model = vfl.HeteroFMRegressor(
        n_factors=1, epochs=_EPOCHS, batch_size=batch_size, start="zero", random_state=0, n_jobs=1
    )
    with watching((Learner, "_decoded"), keep):
        model.fit(tables.by_columns(_table(), floors=floors))
    return gradients


# Each batch has the fewest rows, and the fewest for each sum, that a whole table may have.
AT_THE_FLOORS = Sample("batches at the floors", lambda: _train(ROWS, min_batch_rows=ROWS))


@claim(
    "Least squares on a host's gradient of the smallest batch. Control: batches of "
    f"{_SMALL_BATCH}, which the floors refuse",
    [AT_THE_FLOORS],
)
def one_batch_does_not_give_its_labels(evidence: Evidence) -> Scores:
    with contextlib.suppress(PrivacyFloorError):
        _train(_SMALL_BATCH)
        expect(False, f"batches of {_SMALL_BATCH} rows were not refused")
    labels = _labels(evidence)
    return _scores(labels, evidence.run.result[:2], _textbook(labels, _SMALL_BATCH, epochs=1))


@claim(
    f"Least squares on a host's gradients of {_EPOCHS} epochs. Control: batches of the same size, "
    "reshuffled in each epoch",
    [AT_THE_FLOORS],
)
def many_epochs_do_not_give_the_labels(evidence: Evidence) -> Scores:
    labels = _labels(evidence)
    return _scores(labels, evidence.run.result, _textbook(labels, ROWS, _EPOCHS))


def _labels(evidence: Evidence) -> Matrix:
    labels = as_batched(evidence.run, _table()[LABEL])
    first: Gradient = evidence.run.result[0]
    fit = np.corrcoef(first.weights @ (labels.mean() - labels), first.sums)[0, 1]
    expect(fit > 0.9, "the gradients were misread")
    return labels


def _textbook(labels: Matrix, batch_size: int, epochs: int) -> list[Gradient]:
    """The control: ordinary stochastic gradient descent, on as many sums."""
    columns = tables.numbers(LEAD, len(labels), 2 * _COLUMNS).to_numpy()
    generator, model, gradients = np.random.default_rng(0), np.zeros(2 * _COLUMNS), []
    for _ in range(epochs):
        for batch in generator.permutation(len(labels)).reshape(-1, batch_size):
            weights = columns.T * np.isin(np.arange(len(labels)), batch)
            gradients.append(Gradient(weights, weights @ (expit(columns @ model) - labels)))
            model -= 0.02 * gradients[-1].sums / batch_size
    return gradients


def _guess(gradients: list[Gradient]) -> Matrix:
    weights = np.vstack([gradient.weights for gradient in gradients])
    sums = np.concatenate([gradient.sums for gradient in gradients])
    normal = weights.T @ weights + _RIDGE * np.eye(weights.shape[1])
    return np.asarray(-np.linalg.solve(normal, weights.T @ sums))


def _scores(labels: Matrix, real: list[Gradient], control: list[Gradient]) -> Scores:
    trials = [(labels, _guess(real))], [(labels, _guess(control))]
    return AUC.scores(*trials, at_most=0.75, at_least=0.9)
