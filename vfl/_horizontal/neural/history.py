"""What is recorded of each round."""

import math
import warnings

import msgspec
import pandas as pd

from vfl._base.errors import DataWarning
from vfl._horizontal.neural.recipe import Recipe


class Record(msgspec.Struct, forbid_unknown_fields=True):
    """One line of the history."""

    round: int
    clients: int = 0
    loss: float = math.nan
    clipped: float = math.nan
    validation_loss: float = math.nan
    validation_accuracy: float = math.nan
    epsilon: float = math.inf
    seconds: float = 0.0
    bytes: int = 0


def as_table(history: list[Record]) -> pd.DataFrame:
    rows = map(msgspec.structs.astuple, history)
    return pd.DataFrame(rows, columns=list(Record.__struct_fields__)).set_index("round")


def warn_if_clipped(history: pd.DataFrame, recipe: Recipe) -> None:
    if (clipped := history["clipped"].max()) > 0:
        warnings.warn(
            f"Up to {100 * clipped:.3g}% of a round's values were clipped at "
            f"{recipe.clip_range:g}. Lower learning_rate if it diverges, or raise clip_range.",
            DataWarning,
            stacklevel=3,
        )
