"""Scores the test rows, with the model and with the guest alone."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.utils import get_tags

from vfl._base.arrays import Matrix
from vfl._base.errors import DataWarning, InputError, listing
from vfl._data.columns import as_text
from vfl._data.labels import Labels, RegressionTarget
from vfl._data.party import Party
from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._ml import metrics
from vfl._report.bands import FEWEST_ROWS
from vfl._session.remote import AnyParty
from vfl._vertical.job.baseline import GuestRows
from vfl._vertical.job.estimators import TabularEstimator
from vfl._vertical.job.parties import checked_parties, guest_of

FEWEST_TEST_ROWS = 2 * FEWEST_ROWS


@dataclass(frozen=True, repr=False)
class GuestAlone:
    predicted: Matrix
    method: str


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Each array has the test rows that got a score. It stays in memory."""

    actual: NDArray[Any]
    """A regression's values, or a column for each class that marks its rows."""
    predicted: Matrix
    """A regression's values, or a column of probabilities for each class."""
    rows: NDArray[np.intp]
    """Positions among the rows that were given."""
    given: int
    unknown: int
    """Rows with a class that the model lacks."""
    seconds: float
    alone: GuestAlone | None = None
    trained_on: int = 0
    screened_on: int = 0
    """These two count the test rows whose ids were in that job."""


def evaluate(model: Any, test: Sequence[AnyParty], screening: Any = None) -> Evaluation:
    if not isinstance(model, TabularEstimator):
        return _evaluated(model, test, _local(test))
    name, guest = model._part.party, guest_of(checked_parties(test), model._part)
    if not isinstance(guest, Party):
        raise InputError(f"test needs the model's guest, a local vfl.Party named {name!r}.")
    found = _evaluated(model, test, [guest])
    tested = GuestRows(guest, found.rows, model._part.profile.missing_markers)
    training = GuestRows.fitted_by(model)
    if screened := GuestRows.fitted_by(screening):
        found = replace(found, screened_on=len(screened.ids() & tested.ids()))
    if training is None:
        return found
    found = replace(found, trained_on=len(training.ids() & tested.ids()))
    if (baseline := model._FAMILY.baseline) is None:
        return found
    try:
        predicted = baseline.predict(model._part, training, tested)
        return replace(found, alone=GuestAlone(predicted, baseline.method))
    except InputError as error:  # It may need a column that the model does without.
        text = f"The report lacks the gain over {name} alone. {error}"
        warnings.warn(text, DataWarning, stacklevel=3)
        return found


def predicts_counts(model: Any) -> bool:
    return bool(get_tags(model).target_tags.positive_only)


def _local(test: Sequence[AnyParty]) -> list[Party]:
    """For a model that scores with no peer's help."""
    if not (isinstance(test, list | tuple) and test and all(isinstance(p, Party) for p in test)):
        raise InputError("For this model, test takes a list of local vfl.Party objects.")
    return [party for party in test if isinstance(party, Party)]


def _evaluated(model: Any, test: Sequence[AnyParty], labelled: list[Party]) -> Evaluation:
    # Scoring uses up a host's allowance, so the labels are checked first.
    actual = np.concatenate([_actual(model, party) for party in labelled])
    known = np.asarray(actual.any(axis=1) if actual.ndim > 1 else np.ones(len(actual), bool))
    if unknown := int((~known).sum()):
        fault = f"{unknown:,} of {len(known):,} test rows have a label that is not one of the "
        fault += f"model's classes, {listing(model.classes_.tolist())}."
        if not known.any():
            raise InputError(fault)
        warnings.warn(f"{fault} The report leaves them out.", DataWarning, stacklevel=4)
    _require_measurable(actual[known], "test rows")

    started = time.perf_counter()
    predicted = _predicted(model, test, labelled).to_numpy(np.float64)
    seconds = time.perf_counter() - started
    rows = np.flatnonzero(known & ~np.isnan(predicted).reshape(len(known), -1).any(axis=1))
    _require_measurable(actual[rows], "test rows that get a score")
    return Evaluation(actual[rows], predicted[rows], rows, len(known), unknown, seconds)


def _actual(model: Any, party: Party) -> NDArray[Any]:
    if party.label is None:
        raise InputError(f"{party.name}: test rows need their true values. Give Party(label=...).")
    if predicts_counts(model):
        return RegressionTarget.read_counts(party, None).values
    if not hasattr(model, "classes_"):
        return RegressionTarget.read(party).values
    # As text, since a file's labels are typed by what else that file holds.
    labels, classes = (
        as_text(party, str(party.label), pd.Series(values, dtype=object))
        for values in (Labels.read(party).values, model.classes_)
    )
    return np.equal.outer(labels, classes).astype(bool)


def _predicted(
    model: Any, test: Sequence[AnyParty], labelled: list[Party]
) -> pd.Series | pd.DataFrame:
    if isinstance(model, HomoEstimator):
        return pd.concat([model.predict_proba(party) for party in labelled], ignore_index=True)
    predict = model.predict_proba if hasattr(model, "classes_") else model.predict
    scores: pd.Series | pd.DataFrame = predict(test)
    return scores


def _require_measurable(actual: NDArray[Any], rows: str) -> None:
    if len(actual) < FEWEST_TEST_ROWS:
        raise InputError(
            f"There are {len(actual)} {rows}. A report needs {FEWEST_TEST_ROWS} or more, so that "
            "its figures show no single row."
        )
    if not (metrics.rankable(actual) if actual.ndim > 1 else actual.std() > 1e-100):
        raise InputError(
            f"The label hardly varies in the {len(actual):,} {rows}, so they cannot measure the "
            "model. Use more rows."
        )
