"""The stored form of a horizontal model. Every party gets the same whole model."""

from typing import ClassVar

import msgspec
import pandas as pd

from vfl._base.storage import Array, Document
from vfl._data.profiles import PooledProfile
from vfl._horizontal.jobs import Protection
from vfl._horizontal.tabular.schema import Given, Schema


class _Settings(msgspec.Struct, forbid_unknown_fields=True, tag_field="kind"):
    random_state: int | None


class LogisticSettings(_Settings, tag="logistic"):
    C: float | None
    """None stands for infinity, which JSON lacks."""
    max_iter: int
    n_factors: ClassVar[int] = 0


class FmSettings(_Settings, tag="fm"):
    n_factors: int
    rounds: int
    learning_rate: float
    alpha: float


class HomoModel(Document, tag="vfl/homo-model"):
    VERSION: ClassVar[int] = 2

    run: str
    id_columns: list[str]
    label: str
    settings: LogisticSettings | FmSettings
    protection: Protection
    given: Given
    schema: Schema
    weights: Array
    rounds: int
    epsilon: float | None
    disclosures: dict[str, list[str]]
    profile: PooledProfile = msgspec.field(default_factory=PooledProfile)
    """From pooled sums alone. Version 1 had none."""

    def __post_init__(self) -> None:
        if self.weights.shape != (*self.schema.shape, 1 + self.settings.n_factors):
            raise ValueError("weights do not fit the columns")

    def table(self) -> pd.DataFrame:
        """The weights of the standardised features, for a party to look at."""
        names = [*self.schema.features(), "(intercept)"]
        return pd.DataFrame(self.weights.reshape(len(names), -1), names)
