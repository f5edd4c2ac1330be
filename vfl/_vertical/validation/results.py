"""What `cross_validate` returns."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import pandas as pd
from sklearn.base import clone

from vfl._base.arrays import Rows
from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError
from vfl._data.party import Party
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.validation.refits import Refits

_BY_ROW = ("predictions", "folds")


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation:
    """Scores by fold. `result["test_score"]` is a column of `scores`.

    A pickle or a copy lacks `predictions` and `folds`, which have a value for each row.
    """

    scores: pd.DataFrame
    """Indexed by (model, fold), with scikit-learn's columns and the numbers of rows."""
    predictions: pd.DataFrame
    """Of the test rows, indexed by model, fold and id."""
    folds: list[tuple[Rows, Rows]]
    """Training and test rows, as positions in the guest's table. It can be passed as `cv`."""
    disclosures_: Disclosures
    _models: Mapping[str, Any]
    _metrics: list[str]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _BY_ROW}

    def __getattr__(self, name: str) -> NoReturn:
        if name in _BY_ROW:
            raise AttributeError(
                f"A pickled or copied result has no {name}, since it must hold no row. Keep "
                f"result.{name} by itself."
            )
        raise AttributeError(f"A cross-validation's result has no attribute {name!r}.")

    def __getitem__(self, column: str) -> pd.Series:
        return self.scores[column]

    @property
    def summary(self) -> pd.DataFrame:
        """Each metric's mean and standard deviation over the folds, for each model."""
        by_model = self.scores[self._metrics].groupby("model", sort=False)
        # A fold with no score must not flatter its model.
        return by_model.agg([("mean", _mean), ("std", _std)])  # type: ignore[list-item]

    @property
    def best_name(self) -> str:
        """Of the model with the highest mean of the first metric."""
        means = self.summary.iloc[:, 0].dropna()
        if means.empty:
            raise InputError("No model has a score on every fold, so none is the best.")
        return str(means.idxmax())

    @property
    def best(self) -> Any:
        """That model, not yet fitted."""
        return clone(self._models[self.best_name])

    def __repr__(self) -> str:
        folds = len(self.scores) // len(self._models)
        return f"{folds} fold(s)\n{self.summary.to_string(float_format='{:.4f}'.format)}"


def _mean(scores: pd.Series) -> float:
    return float(scores.to_numpy().mean())


def _std(scores: pd.Series) -> float:
    return float(scores.to_numpy().std())


def refit_disclosures(
    guest: Party,
    aligned: GuestJob,
    refits: Refits,
    follows: str | None,
    first_fits: Mapping[str, Disclosures],
) -> Disclosures:
    """`first_fits` has each model's own, from its first fold."""
    folds, several = refits.folds, len(aligned.channels) > 1
    scored = refits.workload.rows_scored
    shared = f"The {len(aligned.rows):,} ids that all parties share."
    overlap = (
        f"What {refits.fits} fits open: {len(refits.models)} model(s) on each of {len(folds)} "
        "fold(s). Their rows overlap, which is an exception to the rules for one job: the "
        f"difference of two fits tells of as few as {folds.fewest():,} rows, and of fewer for a "
        "rare value of a column. The counts given for each fit are those of fold 1."
    )
    times = len(refits.models) * (folds.test + folds.train * refits.scores_training_rows).sum(0)
    seen = {
        guest.name: [
            shared,
            *["Which of its other ids each host holds."] * several,
            "Each host's numbers of rows and columns, and its privacy floors.",
            overlap,
            f"{scored:,} predictions, and so what the hosts added to each. A row was "
            f"scored under up to {times.max()} model(s), each of which tells more of its values.",
        ]
    }
    for host in aligned.channels:
        seen[host.peer] = [
            shared,
            f"That {guest.name} has {len(guest.table):,} rows, and which shared ids each fold "
            "trains and tests on, but no metric.",
            *[f"The folds follow {guest.name}'s {follows}, and so tell of that for each row."]
            * bool(follows),
            overlap,
        ]
    for party, sentences in seen.items():
        sentences += _of_each_fit({name: told[party] for name, told in first_fits.items()})
    return Disclosures(seen)


def _of_each_fit(by_model: Mapping[str, list[str]]) -> list[str]:
    sentences = []
    for sentence in dict.fromkeys(itertools.chain(*by_model.values())):
        names = [name for name, own in by_model.items() if sentence in own]
        which = "" if len(names) == len(by_model) else f" of {' or '.join(names)}"
        if not sentence.endswith("ids that all parties share."):
            sentences.append(f"Each fit{which}: {sentence}")
    return sentences
