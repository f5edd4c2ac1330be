"""The estimator of ratings."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import pandas as pd

from vfl._base.arguments import boolean, real, seed, whole
from vfl._base.disclosures import Disclosures
from vfl._base.errors import InputError, listing
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._vertical.job.estimators import Estimator
from vfl._vertical.job.guest import Task
from vfl._vertical.job.parts import Part
from vfl._vertical.job.resuming import MAX_EPOCHS
from vfl._vertical.svd.family import SVD
from vfl._vertical.svd.parts import RatingsPart, SvdGuestPart, SvdHostPart, SvdSettings
from vfl._vertical.svd.ratings import RatingInputs
from vfl._vertical.svd.training import MAX_ALPHA, MAX_FACTORS, MAX_LEARNING_RATE, guest_train


@dataclass(kw_only=True, eq=False, repr=False)
class HeteroSVD(Estimator[SvdGuestPart, SvdHostPart]):
    """Matrix factorization over parties that share users and hold ratings of different items.

    Each party is a `Party(..., id=user, item=item, label=rating)`. Items and their factors are
    never sent, and shared users' factors are averaged after each epoch. This reveals more than the
    other models do: with two parties, each can work out the other's user factors. With a remote
    party, every party must therefore list "svd" in its `unsafe_algorithms`. The first local party
    is the guest.

    Parameters
    ----------
    n_factors
        The length of each user's and item's factor vector.
    implicit
        SVD++: which of a party's items a user has rated also shapes that user's vector there.
    epochs
        Passes over the ratings, each followed by one averaging.
    learning_rate
        The step size, on ratings scaled to unit variance.
    alpha
        The L2 penalty for each rating, on the same scale.
    n_jobs
        Worker processes for matching users. None and -1 use every core.
    random_state
        Makes the starting factors and the order of ratings repeatable. Masks never use it.
    verbose
        Show progress bars on standard error.

    Attributes
    ----------
    user_factors_, item_factors_
        DataFrames indexed by party and id, for the parties in this process: a bias, then factors.
    disclosures_
        What each party saw: a dict from its name to sentences, which prints as a report.
    """

    _TYPE = "regressor"
    _FAMILY, _ALGORITHM = SVD, "svd"
    _SAVED = *Estimator._SAVED, "_ratings"

    n_factors: int = 20
    implicit: bool = False
    epochs: int = 20
    learning_rate: float = 0.02
    alpha: float = 0.08
    n_jobs: int | None = None
    random_state: int | None = None
    verbose: bool = False

    def predict(self, parties: Party | Sequence[AnyParty]) -> pd.Series:
        """Predict ratings. Each party predicts its own items by itself, so nothing is sent.

        Parameters
        ----------
        parties
            One or more parties with `id` and `item` columns. A remote one is skipped.

        Returns
        -------
        pandas.Series
            A rating for each row of each local party, in the order given, indexed by user and item.
        """
        self._require_fitted()
        given = list(parties) if isinstance(parties, list | tuple) else [parties]
        local = [party for party in given if isinstance(party, Party)]
        if not local or not all(isinstance(party, AnyParty) for party in given):
            raise InputError("Pass a vfl.Party, or a list with at least one that is local.")
        if unknown := [party.name for party in local if party.name not in self._ratings]:
            raise InputError(
                f"This model has the parts of {listing(self._ratings)}, not {listing(unknown)}."
            )
        predictions = [self._ratings[party.name].predict(party) for party in local]
        return pd.Series(pd.concat(predictions), name="rating")

    def _settings(self) -> SvdSettings:
        return SvdSettings(
            whole("n_factors", self.n_factors, 1, MAX_FACTORS),
            boolean("implicit", self.implicit),
            whole("epochs", self.epochs, 1, MAX_EPOCHS),
            real("learning_rate", self.learning_rate, 1e-12, MAX_LEARNING_RATE),
            real("alpha", self.alpha, 0, MAX_ALPHA),
            seed(self.random_state),
        )

    def _task(self, settings: SvdSettings, parties: list[AnyParty]) -> Task[SvdGuestPart]:
        guest = next(party for party in parties if isinstance(party, Party))
        train = functools.partial(guest_train, settings=settings)
        return Task(RatingInputs.read(guest), train, ("svd",))

    @classmethod
    def _of_one_part(cls, part: Part) -> Self | None:
        """A host's own model, from the part that its server stored."""
        if not isinstance(part, SvdHostPart):
            return None
        model = cls(**msgspec.structs.asdict(part.settings))
        model._adopt_ratings({part.party: part.ratings})
        model.disclosures_ = Disclosures({part.party: part.disclosures})
        return model

    def _expose(self) -> None:
        parts = [self._part, *self._host_parts.values()]
        self._adopt_ratings({part.party: part.ratings for part in parts})  # type: ignore[attr-defined]

    def _adopt_ratings(self, ratings: dict[str, RatingsPart]) -> None:
        self._ratings = ratings
        users = {name: part.user_table() for name, part in ratings.items()}
        items = {name: part.item_table() for name, part in ratings.items()}
        self.user_factors_ = pd.concat(users, names=["party", "user"])
        self.item_factors_ = pd.concat(items, names=["party", "item"])
