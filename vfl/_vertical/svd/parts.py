"""The stored form of a rating model. Each party's part predicts its own items by itself."""

import warnings
from typing import ClassVar

import msgspec
import numpy as np
import pandas as pd

from vfl._base.errors import DataWarning, InputError
from vfl._base.storage import Array, Record
from vfl._data.ids import id_index
from vfl._data.party import Party
from vfl._vertical.job.parts import BaseGuestPart, BaseHostPart


class SvdSettings(msgspec.Struct, forbid_unknown_fields=True):
    n_factors: int
    implicit: bool
    epochs: int
    learning_rate: float
    alpha: float
    random_state: int | None


class RatingsPart(Record):
    """A rating is `mean + spread * (user's bias + item's bias + their factors' product)`."""

    users: list[bytes]
    items: list[bytes]
    user_factors: Array
    """With the user's implicit term added in. The bias comes first, here and for items."""
    item_factors: Array
    mean: float
    spread: float
    lowest: float
    highest: float

    def __post_init__(self) -> None:
        width = self.user_factors.shape[1:]
        shapes = (len(self.users), *width), (len(self.items), *width)
        if len(width) != 1 or (self.user_factors.shape, self.item_factors.shape) != shapes:
            raise ValueError("factors do not fit the users and items")

    def predict(self, party: Party) -> pd.Series:
        if party.item is None:
            raise InputError(f"{party.name}: to predict ratings, give Party(..., item=ITEM).")
        user, item = (
            pd.Index(known, dtype=object).get_indexer(pd.Index(keys, dtype=object))
            for known, keys in zip([self.users, self.items], party._pairs(), strict=True)
        )
        if unknown := int(((user < 0) | (item < 0)).sum()):
            warnings.warn(
                f"{party.name}: {unknown:,} of {len(user):,} rows have a user or an item that it "
                "had no rating for in training. They get the mean rating, plus any known bias.",
                DataWarning,
                stacklevel=4,
            )
        # An unknown key's position is -1, which picks this row of zeros.
        users = np.pad(self.user_factors, [(0, 1), (0, 0)])[user]
        items = np.pad(self.item_factors, [(0, 1), (0, 0)])[item]
        scores = users[:, 0] + items[:, 0] + (users[:, 1:] * items[:, 1:]).sum(axis=1)
        columns = [*party._id_columns, *party._item_columns]
        index = pd.MultiIndex.from_frame(party._frame()[columns])
        return pd.Series(
            np.clip(self.mean + self.spread * scores, self.lowest, self.highest), index
        )

    def user_table(self) -> pd.DataFrame:
        return _table(self.user_factors, self.users)

    def item_table(self) -> pd.DataFrame:
        return _table(self.item_factors, self.items)


def _table(factors: Array, keys: list[bytes]) -> pd.DataFrame:
    names = ["bias", *(f"factor {number}" for number in range(1, factors.shape[1]))]
    return pd.DataFrame(factors, id_index(keys), names)


class SvdHostPart(BaseHostPart, tag="vfl/svd-host-part"):
    algorithm: ClassVar[str] = "svd"
    scores_per_row: ClassVar[int] = 0
    settings: SvdSettings
    ratings: RatingsPart
    disclosures: list[str]

    def table(self) -> pd.DataFrame:
        return self.ratings.item_table()


class SvdGuestPart(BaseGuestPart, tag="vfl/svd-guest-part"):
    algorithm: ClassVar[str] = "svd"
    settings: SvdSettings
    ratings: RatingsPart

    def fits(self, host: BaseHostPart) -> bool:
        return isinstance(host, SvdHostPart)
