"""The vertical logistic regression, as its user calls it."""

import math
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from vfl._errors import Error, InputError
from vfl._remote import AnyParty
from vfl._vertical.alignment import checked_parties
from vfl._vertical.disclosures import Disclosures
from vfl._vertical.fitting import fit_logistic
from vfl._vertical.labels import ClassWeight
from vfl._vertical.parts import (
    GuestPart,
    HostPart,
    Label,
    LogisticSettings,
    read_parts,
    write_parts,
)
from vfl._vertical.predicting import linear_scores
from vfl._vertical.protocols.planning import MAX_PASSES
from vfl_crypto.paillier.keys import check_key_bits


class UnfittedError(Error, NotFittedError):
    """A model was used before `fit`."""


class HeteroLogisticRegression(BaseEstimator):
    """Logistic regression over parties that hold different columns of the same rows.

    It gives the model that scikit-learn fits to the joined, standardised table. No party sees a
    value of another's rows, and there is no third party.

    Parameters
    ----------
    C
        Inverse strength of the L2 penalty, as in scikit-learn. `numpy.inf` means none.
    class_weight
        None, "balanced", or a weight for each class.
    sigmoid
        "exact", or "taylor" to train on the line 1/2 + z/4, which is faster and approximate.
    key_bits
        Size of the Paillier keys: 2048 to 4096, in steps of 256.
    max_iter
        The most encrypted passes over the rows for each class.
    n_jobs
        Worker processes. None and -1 use every core.
    random_state
        Has no effect on this model, which has one optimum. Keys and masks never use it.
    verbose
        Show progress bars on standard error.

    Attributes
    ----------
    classes_
        The labels, sorted.
    coef_
        Weights in the columns' own units, indexed by (party, feature), for the parties in this
        process. A Series, or with three or more classes a DataFrame with a column for each.
    intercept_
        A float, or with three or more classes a Series.
    disclosures_
        What each party saw: a dict from its name to sentences, which prints as a report.
    n_iter_
        The encrypted passes that were made, for each fitted class.
    """

    def __init__(
        self,
        *,
        C: float = 1.0,
        class_weight: ClassWeight = None,
        sigmoid: Literal["exact", "taylor"] = "exact",
        key_bits: int = 2048,
        max_iter: int = 200,
        n_jobs: int | None = None,
        random_state: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.class_weight = class_weight
        self.sigmoid = sigmoid
        self.key_bits = key_bits
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, parties: Sequence[AnyParty]) -> Self:
        """Align the parties and train on their shared rows. The party with a label drives."""
        settings = self._settings()
        fitted = fit_logistic(checked_parties(parties), settings, self.n_jobs, verbose=self.verbose)
        self._adopt(fitted.guest, fitted.hosts)
        self._rows, self._bytes_crossed = fitted.rows, fitted.bytes_crossed
        if cause := fitted.why_unconverged:
            warnings.warn(f"The model has not converged: {cause}", ConvergenceWarning, stacklevel=2)
        return self

    def predict_proba(self, parties: Sequence[AnyParty]) -> pd.DataFrame:
        """A row for each of the guest's ids and a column for each class; NaN if a host lacks it."""
        return self._probabilities(parties)

    def predict(self, parties: Sequence[AnyParty]) -> pd.Series:
        """The likeliest class for each of the guest's ids; NaN if a host lacks it."""
        probabilities = self._probabilities(parties)
        best = self.classes_[probabilities.fillna(0).to_numpy().argmax(axis=1)]
        labels = pd.Series(best, probabilities.index, name=self._part.label)
        return labels.where(probabilities.notna().all(axis=1).to_numpy())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder with one JSON part for each party in this process."""
        self._require_fitted()
        write_parts(Path(path), self._part, self._host_parts)

    def _probabilities(self, parties: Sequence[AnyParty]) -> pd.DataFrame:
        self._require_fitted()
        table = linear_scores(
            checked_parties(parties),
            self._part,
            self._host_parts,
            self.n_jobs,
            verbose=self.verbose,
        )
        scores = table.to_numpy()
        if len(self.classes_) == 2:
            probabilities = expit(np.hstack([-scores, scores]))
        else:
            probabilities = softmax(log_expit(scores), axis=1)
        return pd.DataFrame(probabilities, table.index, self.classes_)

    def _require_fitted(self) -> None:
        if not hasattr(self, "_part"):
            raise UnfittedError("This model is not fitted yet. Call fit([guest, host]) first.")

    def _adopt(self, part: GuestPart, host_parts: dict[str, HostPart]) -> None:
        self._part, self._host_parts = part, host_parts
        self.classes_ = pd.Index(part.classes).to_numpy()
        self.n_iter_ = np.array(part.passes)
        self.disclosures_ = Disclosures(part.disclosures)
        linears = {part.party: part.linear} | {name: p.linear for name, p in host_parts.items()}
        features = [(name, f) for name, linear in linears.items() for f in linear.features()]
        index = pd.MultiIndex.from_tuples(features, names=["party", "feature"])
        weights = np.array([row for linear in linears.values() for row in linear.coefficients])
        weights = weights.reshape(len(index), len(part.intercept))
        intercept = part.intercept + part.linear.intercept_share()
        intercept = intercept + sum(host.intercept_share for host in part.hosts)
        self.coef_: pd.Series | pd.DataFrame
        self.intercept_: float | pd.Series
        if len(part.classes) == 2:
            self.coef_ = pd.Series(weights[:, 0], index, name="coef")
            self.intercept_ = float(intercept[0])
        else:
            self.coef_ = pd.DataFrame(weights, index, self.classes_)
            self.intercept_ = pd.Series(intercept, self.classes_, name="intercept")

    def _settings(self) -> LogisticSettings:
        if not (isinstance(self.C, numbers.Real) and self.C >= 1e-50):
            raise InputError(f"C must be a number from 1e-50 up, or numpy.inf, not {self.C!r}.")
        if self.sigmoid not in ("exact", "taylor"):
            raise InputError(f'sigmoid must be "exact" or "taylor", not {self.sigmoid!r}.')
        if not (isinstance(self.max_iter, numbers.Integral) and 1 <= self.max_iter <= MAX_PASSES):
            raise InputError(f"max_iter must be from 1 to {MAX_PASSES}, not {self.max_iter!r}.")
        check_key_bits(self.key_bits)
        seed = self.random_state
        return LogisticSettings(
            None if math.isinf(self.C) else float(self.C),
            _stored_weights(self.class_weight),
            self.sigmoid,
            int(self.key_bits),
            int(self.max_iter),
            int(seed) if isinstance(seed, numbers.Integral) else None,
        )


def _stored_weights(weights: Any) -> Literal["balanced"] | list[tuple[Label, float]] | None:
    if weights is None:
        return None
    if isinstance(weights, str) and weights == "balanced":
        return "balanced"
    if isinstance(weights, Mapping) and all(
        isinstance(weight, numbers.Real) and 1e-9 <= float(weight) <= 1e9
        for weight in weights.values()
    ):
        return [(np.asarray(label).item(), float(weight)) for label, weight in weights.items()]
    raise InputError(
        'class_weight must be None, "balanced", or a dict from class to a weight of 1e-9 to 1e9.'
    )


def load(path: str | os.PathLike[str]) -> HeteroLogisticRegression:
    """Read a folder that `save` wrote. Nothing in it is executed or unpickled."""
    part, host_parts = read_parts(Path(path))
    settings = part.settings
    model = HeteroLogisticRegression(
        C=math.inf if settings.C is None else settings.C,
        class_weight=settings.given_class_weight(),
        sigmoid=settings.sigmoid,
        key_bits=settings.key_bits,
        max_iter=settings.max_iter,
        random_state=settings.random_state,
    )
    model._adopt(part, host_parts)
    return model
