"""What `cross_validate` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import pandas as pd
from sklearn.base import clone

from vfl._base.arrays import Rows
from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError

_BY_ROW = ("_predictions", "predictions", "folds")


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """Scores by fold. `result["test_score"]` is a column of `scores`.

    A pickle or a copy lacks `predictions` and `folds`, which have a value for each row.

    Attributes
    ----------
    scores
        Indexed by (model, fold), with scikit-learn's columns and the numbers of rows.
    predictions
        Of the test rows, indexed by model, fold and id. With a remote host, it needs
        `return_predictions=True`.
    folds
        Training and test rows, as positions in the guest's table. It can be passed as `cv`.
    disclosures_
        What each party saw.
    """

    scores: pd.DataFrame
    _predictions: pd.DataFrame | None
    folds: list[tuple[Rows, Rows]]
    disclosures_: Disclosures
    _models: Mapping[str, Any]
    _metrics: list[str]
    _ranking: pd.Series | None = None
    """If the scores are from noisy sums, where a NaN may stand for a very good one."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _BY_ROW}

    def __getattr__(self, name: str) -> NoReturn:
        if name == "predictions" and "_predictions" in vars(self):
            raise AttributeError(
                "This result has no predictions, since no score was opened. With a remote host "
                "they need return_predictions=True, and count as scoring."
            )
        if name in _BY_ROW:
            raise AttributeError(
                f"A pickled or copied result has no {name}, since it must hold no row. Keep "
                f"result.{name} by itself."
            )
        raise AttributeError(f"A cross-validation's result has no attribute {name!r}.")

    def __getitem__(self, column: str) -> pd.Series:
        return self.scores[column]

    @property
    def predictions(self) -> pd.DataFrame:
        if self._predictions is None:
            raise AttributeError  # `__getattr__` says why.
        return self._predictions

    @property
    def summary(self) -> pd.DataFrame:
        """Each metric's mean and standard deviation over the folds, for each model."""
        by_model = self.scores[self._metrics].groupby("model", sort=False)
        # A fold with no score must not flatter its model.
        return by_model.agg([("mean", _mean), ("std", _std)])  # type: ignore[list-item]

    @property
    def best_name(self) -> str:
        """The name of the model with the highest mean of the first metric."""
        means = (self.summary.iloc[:, 0] if self._ranking is None else self._ranking).dropna()
        if means.empty:
            raise InputError("No model has a score on every fold, so none is the best.")
        return str(means.idxmax())

    @property
    def best(self) -> Any:
        """The model that `best_name` names, not yet fitted."""
        return clone(self._models[self.best_name])

    def __repr__(self) -> str:
        folds = len(self.scores) // len(self._models)
        return f"{folds} fold(s)\n{self.summary.to_string(float_format='{:.4f}'.format)}"


def _mean(scores: pd.Series) -> float:
    return float(scores.to_numpy().mean())


def _std(scores: pd.Series) -> float:
    return float(scores.to_numpy().std())
