"""What the vertical estimators have in common."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import pandas as pd

from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError
from vfl._base.output_folders import replace_model
from vfl._data.party import Party
from vfl._ml.estimators import TableEstimator, UnfittedError, probabilities
from vfl._session.remote import AnyParty
from vfl._vertical.boost.parts import BoostGuestPart, BoostHostPart
from vfl._vertical.fm.parts import FmGuestPart, FmHostPart
from vfl._vertical.job.alignment import checked_parties
from vfl._vertical.job.model_folder import part_files
from vfl._vertical.job.parts import BaseGuestPart, BaseHostPart, GuestPart, HostPart
from vfl._vertical.job.prepared_tables import declare_reuse
from vfl._vertical.job.scorer import Scorer
from vfl._vertical.job.scoring import Scored, joint_scores
from vfl._vertical.linear.training import Fitted
from vfl._vertical.scorecard.parts import CardGuestPart, CardHostPart

G = TypeVar("G", bound=BaseGuestPart)
H = TypeVar("H", bound=BaseHostPart)
TabularGuest = TypeVar("TabularGuest", GuestPart, FmGuestPart, BoostGuestPart, CardGuestPart)
TabularHost = TypeVar("TabularHost", HostPart, FmHostPart, BoostHostPart, CardHostPart)


class Estimator(TableEstimator, Generic[G, H]):
    _SAVED: ClassVar[tuple[str, ...]] = "_part", "_host_parts"
    n_jobs: int | None
    verbose: bool

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a folder with one JSON part for each party in this process.

        An earlier model there is replaced with its tables and report. Other files are left alone.
        """
        replace_model(Path(path), self._files())

    def _files(self) -> dict[str, bytes]:
        self._require_fitted()
        if not hasattr(self, "_part"):
            raise InputError("This model is a host's part alone. To keep it, copy its file.")
        return part_files(self._part, self._host_parts)

    @classmethod
    def _unfitted(cls, part: G) -> Self:
        """An estimator with the arguments that the part was trained under."""
        raise NotImplementedError

    def _expose(self) -> None:
        """Set the fitted attributes from the parts."""
        raise NotImplementedError

    def _adopt_fit(self, fitted: Fitted[G]) -> None:
        part, training = fitted.guest, fitted.training
        guest = next(party for party in training.parties if party.name == part.party)
        part.remember(cast(Party, guest), training.rows)
        declare_reuse(part.disclosures, part.party, training.parties)
        self._adopt(part, fitted.hosts)
        self._training = training

    def _adopt(self, part: G, host_parts: Mapping[str, BaseHostPart]) -> None:
        self._part, self._host_parts = part, cast(dict[str, H], host_parts)
        self.disclosures_ = Disclosures(part.disclosures)
        self._expose()

    def _require_fitted(self) -> None:
        if not hasattr(self, "disclosures_"):
            raise UnfittedError("This model is not fitted yet. Call fit([guest, host]) first.")


class TabularEstimator(Estimator[TabularGuest, TabularHost]):
    """A model of one row for each id, whose score takes every party."""

    def scorer(self, hosts: Sequence[AnyParty]) -> Scorer:
        """Open a connection to the hosts, on which each call scores some of the guest's rows.

        Use it in a `with` block, or close it. A remote host's table needs `vfl.prepare` first.
        """
        self._require_fitted()
        if not hasattr(self, "_part"):
            raise InputError("This model is a host's part alone. Only its guest can score.")
        return Scorer(self, hosts)

    def _scored(self, parties: Sequence[AnyParty]) -> Scored:
        self._require_fitted()
        assert not isinstance(self._part, CardGuestPart)
        parts = self._part, self._host_parts
        return joint_scores(checked_parties(parties), *parts, self.n_jobs, verbose=self.verbose)

    def _expose_weights(self, index: pd.MultiIndex, weights: Any, intercept: Any) -> None:
        """`weights` and `intercept` have a column for each problem."""
        self.coef_: pd.Series | pd.DataFrame
        self.intercept_: float | pd.Series
        if self._part.classes:
            self.classes_ = pd.Index(self._part.classes).to_numpy()
        if len(intercept) == 1:
            self.coef_ = pd.Series(weights[:, 0], index, name="coef")
            self.intercept_ = float(intercept[0])
        else:
            self.coef_ = pd.DataFrame(weights, index, self.classes_)
            self.intercept_ = pd.Series(intercept, self.classes_, name="intercept")


class Classifier(TabularEstimator[TabularGuest, TabularHost]):
    _TYPE = "classifier"

    def predict_proba(self, parties: Sequence[AnyParty]) -> pd.DataFrame:
        """A row for each of the guest's ids and a column for each class; NaN if it has no score."""
        return self._probabilities(self._scored(parties).values)

    def predict(self, parties: Sequence[AnyParty]) -> pd.Series:
        """The likeliest class for each of the guest's ids; NaN if it has no score."""
        chances = self._probabilities(self._scored(parties).values)
        best = self.classes_[chances.fillna(0).to_numpy().argmax(axis=1)]
        labels = pd.Series(best, chances.index, name=self._part.label)
        return labels.where(chances.notna().all(axis=1).to_numpy())

    def _probabilities(self, table: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame(probabilities(table.to_numpy()), table.index, self.classes_)


class Regressor(TabularEstimator[TabularGuest, TabularHost]):
    _TYPE = "regressor"

    def predict(self, parties: Sequence[AnyParty]) -> pd.Series:
        """The prediction for each of the guest's ids; NaN if it has no score."""
        return self._predicted(parties).values[0].rename(self._part.label)

    def _predicted(self, parties: Sequence[AnyParty]) -> Scored:
        """In the label's own unit."""
        return self._scored(parties)


def feature_index(names: Mapping[str, list[str]]) -> pd.MultiIndex:
    pairs = [(party, feature) for party, features in names.items() for feature in features]
    return pd.MultiIndex.from_tuples(pairs, names=["party", "feature"])
