"""Measures the model on the test rows, and the guest alone on the same ones."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from vfl._base.errors import DataWarning, InputError
from vfl._data.party import Party
from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._ml.evaluation import Evaluation, Truth
from vfl._ml.measures import Measures
from vfl._session.remote import AnyParty
from vfl._vertical.job.baseline import GuestRows
from vfl._vertical.job.estimators import TabularEstimator
from vfl._vertical.job.parties import checked_parties, guest_of


@dataclass(frozen=True, repr=False)
class Findings:
    test: Evaluation
    alone: Measures | None = None
    trained_on: int = 0
    screened_on: int = 0
    """These two count the test rows whose ids were in that job."""


def findings(model: Any, test: Sequence[AnyParty], screening: Any = None) -> Findings:
    if not isinstance(model, TabularEstimator):
        return Findings(_evaluated_locally(model, test))
    name, guest = model._part.party, guest_of(checked_parties(test), model._part)
    if not isinstance(guest, Party):
        raise InputError(f"test needs the model's guest, a local vfl.Party named {name!r}.")
    found = Findings(model._evaluate(test))
    tested = GuestRows(guest, found.test.rows, model._part.profile.missing_markers)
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
    except InputError as error:  # It may need a column that the model does without.
        text = f"The report lacks the gain over {name} alone. {error}"
        warnings.warn(text, DataWarning, stacklevel=3)
        return found
    return replace(found, alone=found.test.measure(predicted))


def _evaluated_locally(model: Any, test: Sequence[AnyParty]) -> Evaluation:
    """For a model that scores with no peer's help."""
    if not (isinstance(test, list | tuple) and test and all(isinstance(p, Party) for p in test)):
        raise InputError("For this model, test takes a list of local vfl.Party objects.")
    parties = [party for party in test if isinstance(party, Party)]

    def predict() -> Any:
        if isinstance(model, HomoEstimator):
            return pd.concat([model.predict_proba(party) for party in parties], ignore_index=True)
        return model.predict(parties)

    return Evaluation.of_predictions(Truth.read(model, parties), predict)
