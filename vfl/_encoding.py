"""How one column becomes features: gaps filled and flagged, categories one-hot."""

import warnings

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._columns import Cells, as_numbers, as_text, gaps_in, read_once
from vfl._errors import DataWarning
from vfl._party import Party

Matrix = NDArray[np.float64]
_ENOUGH_TO_JUDGE = 20


class _Encoder(msgspec.Struct, forbid_unknown_fields=True, tag_field="kind"):
    name: str

    def __repr__(self) -> str:
        return f"<{type(self).__name__} encoder>"


class Unused(_Encoder, tag="unused"):
    """A column that is constant, or that a floor removed. Its weight is zero."""

    def features(self) -> list[str]:
        return [self.name]


class Numbers(_Encoder, tag="numbers"):
    fill: float
    flagged: bool
    clip: tuple[float, float] | None = None

    def features(self) -> list[str]:
        return [self.name, f"{self.name} is missing"] if self.flagged else [self.name]

    def encode(self, cells: Cells) -> Matrix:
        gaps = np.isnan(cells)
        values = np.where(gaps, self.fill, cells)
        if self.clip is not None:
            values = np.clip(values, *self.clip)
        return np.column_stack([values, gaps] if self.flagged else [values])


class Categories(_Encoder, tag="categories"):
    """Rare and unseen values share a feature if `other`, and else count as the first level."""

    levels: list[str]
    other: bool

    def features(self) -> list[str]:
        named = [f"{self.name}={v}" if v else f"{self.name} is missing" for v in self.levels]
        return [*named, f"{self.name} is other"] if self.other else named

    def codes(self, cells: Cells) -> NDArray[np.intp]:
        """The feature that is 1 in each row."""
        codes = pd.Index(self.levels, dtype=object).get_indexer(pd.Index(cells, dtype=object))
        codes[codes < 0] = len(self.levels) if self.other else 0
        return codes

    def encode(self, cells: Cells) -> Matrix:
        features = np.arange(len(self.levels) + self.other)
        return np.equal.outer(self.codes(cells), features).astype(np.float64)


Encoder = Unused | Numbers | Categories


def fit_encoder(name: str, cells: Cells, fewest: int, *, flags: bool) -> Encoder:
    """Every feature is non-zero, or differs from its commonest value, in `fewest` rows or more."""
    if cells.dtype == object:
        return _fit_categories(name, cells, fewest, flags=flags)
    gaps = int(np.isnan(cells).sum())
    if gaps == len(cells):
        return Unused(name)
    flagged = flags and fewest <= min(gaps, len(cells) - gaps)
    encoder = Numbers(name, float(np.nanmedian(cells)), flagged)
    return encoder if is_spread(encoder, cells, fewest) else Unused(name)


def is_spread(encoder: Numbers, cells: Cells, fewest: int) -> bool:
    _, counts = np.unique(encoder.encode(cells)[:, 0], return_counts=True)
    unusual = len(cells) - int(counts.max())
    # A constant with gaps, such as a ticked box, still has its flag to offer.
    return unusual >= fewest or (unusual == 0 and encoder.flagged)


def _fit_categories(name: str, cells: Cells, fewest: int, *, flags: bool) -> Encoder:
    counts = pd.Series(cells).value_counts()
    common = [(-n, str(level)) for level, n in counts.items() if n >= fewest and (flags or level)]
    levels = [level for _, level in sorted(common)]
    other = bool(counts[counts < fewest].sum() >= fewest)
    return Categories(name, levels, other) if len(levels) + other > 1 else Unused(name)


def change_since_training(encoder: Numbers | Categories, cells: Cells) -> str | None:
    """A sign that a column to be scored is not written as it was, which no error would show."""
    present = cells[~gaps_in(cells)]
    if len(cells) >= _ENOUGH_TO_JUDGE and not len(present):
        return "has no values, so every row gets the one for a gap."
    if isinstance(encoder, Categories) and len(present):
        unknown = int((~pd.Index(present, dtype=object).isin(encoder.levels)).sum())
        # Unknown values were under 5% of the training rows, or they would have a level.
        if unknown == len(present) >= _ENOUGH_TO_JUDGE or (
            not encoder.other and unknown > 0.05 * len(cells)
        ):
            level = "as 'other'" if encoder.other else "as its commonest value"
            rows = f"{unknown:,} of the table's rows"
            return f"has values unknown from training in {rows}, which count {level}."
    return None


def encode(encoders: list[Encoder], columns: dict[str, Cells], rows: int) -> Matrix:
    blocks = [
        np.zeros((rows, 1)) if isinstance(e, Unused) else e.encode(columns[e.name])
        for e in encoders
    ]
    return np.hstack([np.empty((rows, 0)), *blocks])


def read_columns(party: Party, encoders: list[Encoder]) -> dict[str, Cells]:
    """The columns that a fitted model needs, each read as it was in training."""
    used = [encoder for encoder in encoders if not isinstance(encoder, Unused)]
    frame = party._require([encoder.name for encoder in used], "by the model")
    columns = {}
    for encoder in used:
        read = as_text if isinstance(encoder, Categories) else as_numbers
        columns[encoder.name] = cells = read_once(read, party, encoder.name, frame[encoder.name])
        if change := change_since_training(encoder, cells):
            text = f"{party.name}: column {encoder.name!r} {change}"
            warnings.warn(text, DataWarning, stacklevel=2)
    return columns
