"""Reason codes: the columns in which a row lost most points, against an average row's zero."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from vfl._vertical.scorecard.bins import Codes

MAX_REASONS = 4


@dataclass(frozen=True, repr=False)
class Reasons:
    """`places` and `points` have a row for each scored row, the worst first."""

    texts: list[str]
    places: Codes
    points: Codes
    """Zero where a row has no further reason."""

    @classmethod
    def worst(cls, texts: list[str], points: Codes, count: int) -> Self:
        places = np.argsort(points, axis=1, kind="stable")[:, :count]
        lost = np.minimum(np.take_along_axis(points, places, axis=1), 0)
        return cls(texts, places * (lost < 0), lost)


def ranked(parties: list[Reasons], count: int) -> pd.DataFrame:
    """Each row's worst reasons over all parties. `parties` has at least one column."""
    texts = np.hstack([np.array(each.texts, object)[each.places] for each in parties])
    points = np.hstack([each.points for each in parties])
    spare = [(0, 0), (0, count)]
    texts, points = np.pad(texts, spare), np.pad(points, spare)
    table = pd.DataFrame(index=range(len(points)))
    for rank, places in enumerate(np.argsort(points, axis=1, kind="stable").T[:count], 1):
        chosen = np.arange(len(points)), places
        table[f"reason_{rank}"] = np.where(points[chosen] < 0, texts[chosen], "")
        table[f"points_{rank}"] = points[chosen]
    return table
