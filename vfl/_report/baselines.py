"""What the guest would have had without hosts: a model of the same kind, fitted in plaintext."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

from vfl._encoding import Encoder, Matrix, Unused, encode, read_columns
from vfl._estimators import probabilities
from vfl._labels import Amounts, Labels, read_exposure
from vfl._party import Party
from vfl._report.plain_machine import fit_machine
from vfl._vertical.fm.estimators import HeteroFMClassifier, HeteroFMRegressor
from vfl._vertical.linear_models import (
    HeteroLinearRegression,
    HeteroLogisticRegression,
    HeteroPoissonRegression,
)
from vfl._vertical.preparation import Standardised
from vfl._vertical.problems import Problems

_LARGEST_LOG = 200.0
"""Of a predicted count, whose square must stay finite."""


@dataclass(frozen=True, repr=False)
class Baseline:
    predicted: Matrix
    method: str
    """Completes "The guest alone is ..."."""


@dataclass(frozen=True, repr=False)
class Rows:
    """Some of the guest's. Columns are read whole, since their cells decide how they are read."""

    party: Party
    positions: NDArray[np.intp]

    def columns(self, encoders: list[Encoder]) -> dict[str, Any]:
        whole = read_columns(self.party, encoders)
        return {name: cells[self.positions] for name, cells in whole.items()}

    def labels(self) -> Labels:
        return Labels.read(self.party).subset(self.positions)

    def amounts(self) -> Amounts:
        return Amounts.read(self.party).subset(self.positions)


def guest_alone(
    model: Any,
    trainer: Party,
    training_rows: NDArray[np.intp],
    tested: Party,
    test_rows: NDArray[np.intp],
) -> Baseline:
    fit, method = next(each for kind, each in _BASELINES.items() if isinstance(model, kind))
    # Training and scoring have already warned about these columns.
    with warnings.catch_warnings(action="ignore"):
        training = Rows(trainer, np.sort(training_rows))
        return Baseline(fit(model, training, Rows(tested, test_rows)), method)


def _standardised(model: Any, training: Rows, test: Rows) -> tuple[Matrix, Matrix]:
    encoders = [each for each in model._part.encoders if not isinstance(each, Unused)]
    if not encoders:  # scikit-learn fits an intercept only beside a column.
        return np.zeros((len(training.positions), 1)), np.zeros((len(test.positions), 1))
    seen = Standardised(encoders, training.columns(encoders), len(training.positions))
    new = encode(encoders, test.columns(encoders), len(test.positions))
    return seen.matrix, (new - seen.center) / seen.scale


def _logistic(model: Any, training: Rows, test: Rows) -> Matrix:
    (seen, new), settings = _standardised(model, training, test), model._part.settings
    labels = Labels.read(training.party)
    problems, penalty = settings.objective(labels, training.positions)
    scores = []
    for at, (target, weights) in enumerate(
        zip(problems.targets.T, problems.weights.T, strict=True)
    ):
        if settings.sigmoid == "taylor":
            line = Ridge(4 * penalty).fit(seen, problems.quadratic_targets()[:, at], weights)
            scores.append(line.predict(new))
        elif seen.any():
            plain = LogisticRegression(C=1 / (penalty or 1e-12), tol=1e-8, solver="newton-cholesky")
            scores.append(plain.fit(seen, target, weights).decision_function(new))
        else:
            scores.append(np.full(len(new), logit(np.average(target, weights=weights))))
    return probabilities(np.column_stack(scores))


def _linear(model: Any, training: Rows, test: Rows) -> Matrix:
    seen, new = _standardised(model, training, test)
    plain = Ridge(model._part.settings.alpha, solver="svd").fit(seen, training.amounts().values)
    return np.asarray(plain.predict(new))


def _poisson(model: Any, training: Rows, test: Rows) -> Matrix:
    (seen, new), settings = _standardised(model, training, test), model._part.settings
    counts = Amounts.read_counts(training.party, settings.exposure).subset(training.positions)
    plain = PoissonRegressor(alpha=settings.alpha, tol=1e-8, solver="newton-cholesky")
    plain.fit(seen, counts.values / counts.exposure, counts.exposure)
    rates = np.exp(np.minimum(new @ plain.coef_ + plain.intercept_, _LARGEST_LOG))
    return np.asarray(rates * read_exposure(test.party, settings.exposure)[test.positions])


def _machine(model: Any, training: Rows, test: Rows) -> Matrix:
    part = model._part
    seen, new = (
        part.factors.features.matrix(rows.columns(part.encoders), np.arange(len(rows.positions)))
        for rows in (training, test)
    )
    if part.classes:
        problems = Problems.of_classes(training.labels(), "logistic")
    else:
        problems = Problems.of_amounts(training.amounts(), round_unit=False)
    scores = fit_machine(seen, problems, part.settings, part.epochs).terms(new).scores
    return probabilities(scores) if part.classes else problems.unit * scores[:, 0] + problems.shift


_MACHINE = _machine, "a factorization machine with the same factors, epochs, step and penalty"
_BASELINES: dict[type, tuple[Callable[[Any, Rows, Rows], Matrix], str]] = {
    HeteroLogisticRegression: (_logistic, "a logistic regression with the same settings"),
    HeteroLinearRegression: (_linear, "a linear regression with the same penalty"),
    HeteroPoissonRegression: (_poisson, "a Poisson regression with the same penalty"),
    HeteroFMClassifier: _MACHINE,
    HeteroFMRegressor: _MACHINE,
}
