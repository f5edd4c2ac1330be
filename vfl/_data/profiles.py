"""What a model's part remembers of its party's table, and the check of a later one against it."""

import decimal
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._base.arrays import Mask
from vfl._base.errors import InputError
from vfl._base.storage import Record
from vfl._data.columns import Cells, is_missing, warn_of_column
from vfl._data.contents import parse_numbers, unit_of
from vfl._data.encoding import Categories, CodedNumbers, Encoder, Numbers, Unused, read_columns
from vfl._data.number_styles import is_currency
from vfl._data.party import Party
from vfl._data.special_values import is_all_nines, special_values

_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_ENOUGH_TO_JUDGE = 20
_WIDTHS, _TAILS = 10, 100
_RESCALED = 5
_FEWEST_CODED = 5
_FOR_PEERS = (
    "Its table no longer fits the model: a column is not as it was in training. Its operator is "
    "told which, and must correct the table, or the model must be trained again."
)


class Range(msgspec.Struct, forbid_unknown_fields=True):
    """A column's ordinary values in training, and the limits past which a row gets no score."""

    low: float
    high: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: Cells) -> Self:
        """A long tail moves its limit out with it."""
        ends = np.quantile(values, [0, 0.1, 0.9, 1]).tolist()
        low, tenth, ninetieth, high = ends
        least = _WIDTHS * ((high - low) or abs(high) or 1)
        below, above = (max(least, _TAILS * tail) for tail in (tenth - low, high - ninetieth))
        # On a grid, since the least and the greatest value are single rows' cells.
        step = 10 ** np.floor(np.log10(least / 1000))
        down = (float(step * np.floor(value / step)) for value in (low, low - below))
        up = (float(step * np.ceil(value / step)) for value in (high, high + above))
        (low, lowest), (high, highest) = down, up
        return cls(low, high, lowest, highest)

    def excludes(self, values: Cells) -> Mask:
        """A code such as -999 that training never met is out of range however near it is."""
        margin = (self.high - self.low) / 2
        odd = (values < self.low - margin) | (values > self.high + margin)
        odd |= (values < 0) & (self.low >= 0)
        codes = special_values(values) if odd.sum() >= _FEWEST_CODED else []
        odd[odd] = (is_all_nines(values[odd]) & (values[odd] != 9)) | np.isin(values[odd], codes)
        return np.asarray(odd | (values < self.lowest) | (values > self.highest))


class Sizes(msgspec.Struct, forbid_unknown_fields=True):
    """The magnitudes of a column's values that are not zero, which a change of unit moves."""

    small: float
    typical: float
    large: float

    @classmethod
    def of(cls, values: Cells) -> Self | None:
        if len(sizes := np.abs(values[values != 0])) < _ENOUGH_TO_JUDGE:
            return None
        rounded = decimal.Context(2).create_decimal_from_float
        quantiles = np.quantile(sizes, [0.02, 0.5, 0.999], method="lower").tolist()
        return cls(*(float(rounded(size)) for size in quantiles))

    def change(self, values: Cells) -> str | None:
        """A batch of the richest or the poorest has an unusual median too, but no new extremes."""
        if len(sizes := np.abs(values[values != 0])) < _ENOUGH_TO_JUDGE:
            return None
        typical = float(np.median(sizes))
        if typical > _RESCALED * self.typical and np.mean(sizes > 3 * self.large) > 0.05:
            return f"{typical / self.typical:.3g} times as large as"
        if typical < min(self.typical / _RESCALED, self.small) and np.ptp(sizes):
            return f"{self.typical / typical:.3g} times smaller than"
        return None


class ColumnProfile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """`range` is of the training rows. The rest is of the whole table, so that it passes."""

    missing: _Fraction
    unknown: _Fraction = 0.0
    """The fraction of rows whose value is not one of the levels."""
    range: Range | None = None
    sizes: Sizes | None = None
    levels: list[float] | None = None
    """Those of a yes/no column that is written in numbers."""
    unit: str = ""
    """The currency, percent sign or word that its numbers were written with."""

    @classmethod
    def of(cls, encoder: Numbers | Categories, cells: Cells, rows: NDArray[np.intp]) -> Self:
        missing = round(float(is_missing(cells).mean()), 2)
        if isinstance(encoder, Categories):
            return cls(missing, round(float(_unknown(encoder.levels, cells).mean()), 2))
        values, trained = (v[~np.isnan(v)] for v in map(encoder.ordinary, (cells, cells[rows])))
        two_valued = np.isin(values, (-1, 0, 1, 2)).all() and len(np.unique(values)) == 2
        return cls(
            missing,
            range=Range.of(trained) if len(trained) else None,
            sizes=Sizes.of(values),
            levels=np.unique(values).tolist() if two_valued else None,
        )

    def out_of_range(self, encoder: Numbers | Categories, cells: Cells) -> Mask:
        if self.range is None or isinstance(encoder, Categories):
            return np.zeros(len(cells), bool)
        return self.range.excludes(encoder.ordinary(cells))

    def takes(self, unit: str) -> bool:
        """Numbers that had no unit may have been money, and if they were at most 1, fractions."""
        fraction = unit == "%" and self.range is not None and self.range.high <= 1.01
        return unit in ("", self.unit) or (not self.unit and (fraction or is_currency(unit)))

    def misfit(self, encoder: Numbers | Categories, cells: Cells) -> str | None:
        """Why a whole column cannot be the one that was trained on."""
        if len(cells) < _ENOUGH_TO_JUDGE:
            return None
        if (missing := is_missing(cells).mean()) > 0.9 and self.missing < 0.1:
            rates = f"{missing:.0%} of rows, against {self.missing:.0%} in training"
            return f"is missing in {rates}. Fill it"
        if isinstance(encoder, Numbers):
            cells = encoder.ordinary(cells)
            if self.sizes and (change := self.sizes.change(cells[~np.isnan(cells)])):
                return f"has values about {change} in training. Check its unit"
        elif encoder.other and (cells == cells[0]).all():
            return None  # A batch from one small branch, say.
        if levels := encoder.levels if isinstance(encoder, Categories) else self.levels:
            # Where many values were too rare for a level, many more may be in one batch.
            allowed = min(0.25 + 2 * self.unknown, max(0.99, self.unknown + 0.005))
            if (unknown := _unknown(levels, cells).mean()) > allowed:
                return (
                    f"has values that the model does not know in {unknown:.0%} of rows, against "
                    f"{self.unknown:.0%} in training. Check how they are written"
                )
        return None


class TableProfile(Record):
    """Empty in a part of format 1, whose tables cannot be checked."""

    missing_markers: list[str] = msgspec.field(default_factory=list, name="gap_words")
    decimal: str | None = None
    columns: dict[str, ColumnProfile] = msgspec.field(default_factory=dict)

    @classmethod
    def of(cls, party: Party, encoders: list[Encoder], rows: NDArray[np.intp]) -> Self:
        """`rows` are the training rows' positions in the table."""
        reading, columns = _Reading.of(party), read_columns(party, encoders)
        used = (encoder for encoder in encoders if not isinstance(encoder, Unused))
        profiles = {e.name: ColumnProfile.of(e, columns[e.name], rows) for e in used}
        for name, unit in _units(party, encoders).items():
            profiles[name].unit = unit
        return cls(reading.markers, reading.decimal, profiles)

    def expects_marker(self, word: str) -> bool:
        return word in self.missing_markers

    def read(self, party: Party, encoders: list[Encoder]) -> dict[str, Cells]:
        """The columns that the model needs, read as in training, whatever they now hold."""
        columns, reading = read_columns(party, encoders, self.missing_markers), _Reading.of(party)
        added = [word for word in reading.markers if not self.expects_marker(word)]
        units = _units(party, encoders)
        for encoder in encoders:
            if isinstance(encoder, Unused) or not (profile := self.columns.get(encoder.name)):
                continue
            if is_missing(columns[encoder.name]).any() and _were_values(added, encoder, profile):
                fault = "had a value in training that is now read as missing. Give the same --gap"
                raise _misfit(party, encoder, f"{fault} words (gap=) as then")
            if not profile.takes(units.get(encoder.name, "")):
                fault = "is written in another currency or unit than in training. Convert it"
                raise _misfit(party, encoder, f"{fault} before it is read")
            if self.decimal == "," and encoder.name in reading.assumed:
                fault = "had decimal commas in training, and can be read two ways. Give --decimal"
                raise _misfit(party, encoder, f"{fault} (decimal=)")
        return columns

    def read_to_score(self, party: Party, encoders: list[Encoder]) -> "Scorable":
        """Refuse a table that no longer fits the model, and find the rows that are out of range."""
        columns, outliers = self.read(party, encoders), {}
        for encoder in encoders:
            if isinstance(encoder, Unused):
                continue
            cells = columns[encoder.name]
            if profile := self.columns.get(encoder.name):
                if fault := profile.misfit(encoder, cells):
                    raise _misfit(party, encoder, fault)
                outside = profile.out_of_range(encoder, cells)
                if len(cells) >= _ENOUGH_TO_JUDGE and outside.mean() > 0.5:
                    fault = f"is far outside its range in training in {outside.mean():.0%} of rows"
                    raise _misfit(party, encoder, f"{fault}. Check its unit and its codes")
                if outside.any():
                    outliers[encoder.name] = outside
                    columns[encoder.name] = np.where(outside, np.nan, cells)
            if change := _mild_drift(encoder, cells):
                warn_of_column(party, encoder.name, change)
        return Scorable(party, columns, outliers)


class PooledProfile(TableProfile):
    """Of the tables of a horizontal job, which their parties may have read in different ways."""

    disputed_markers: list[str] = msgspec.field(default_factory=list, name="disputed_gap_words")
    """Missing at some parties, yet values that the model knows. A table may be read either way."""

    def with_markers(self, by_party: list[list[str]], encoders: list[Encoder]) -> Self:
        used = [e for e in encoders if not isinstance(e, Unused) and e.name in self.columns]
        words = {word for own in by_party for word in own}
        disputed = {
            word
            for word in words - words.intersection(*by_party)
            if any(_were_values([word], e, self.columns[e.name]) for e in used)
        }
        return msgspec.structs.replace(
            self, missing_markers=sorted(words - disputed), disputed_markers=sorted(disputed)
        )

    def expects_marker(self, word: str) -> bool:
        return word in self.missing_markers or word in self.disputed_markers


@dataclass(frozen=True, repr=False)
class Scorable:
    party: Party
    columns: dict[str, Cells]
    """A cell that is out of range is missing here, so that its row cannot overflow a sum."""
    outliers: dict[str, Mask]

    def out_of_range(self, rows: NDArray[np.intp]) -> Mask:
        """For each of those rows. The table's owner is told the columns."""
        found = np.zeros(len(rows), bool)
        for name, outside in self.outliers.items():
            if len(among := rows[outside[rows]]):
                found |= outside[rows]
                where = f"{len(among):,} row(s), the first in {self.party._row_name(among.min())}"
                fault = f"is far outside its range in training in {where}."
                warn_of_column(self.party, name, f"{fault} Check its unit and its special codes.")
        return found


class _Reading(msgspec.Struct):
    """What the file reader noted on a table."""

    markers: list[str] = msgspec.field(default_factory=list, name="gaps")
    decimal: str | None = None
    assumed: list[str] = []

    @classmethod
    def of(cls, party: Party) -> Self:
        return msgspec.convert(party.table.attrs.get("vfl", {}), cls)


def _units(party: Party, encoders: list[Encoder]) -> dict[str, str]:
    names = tuple(encoder.name for encoder in encoders if isinstance(encoder, Numbers))

    def read() -> dict[str, str]:
        frame = party._require(names, "by the model")
        return {name: unit_of(frame[name]) for name in names}

    return party._once(("units", names), read)


def _were_values(words: list[str], encoder: Numbers | Categories, profile: ColumnProfile) -> bool:
    if isinstance(encoder, Categories):
        return any(level and level.lower() in words for level in encoder.levels)
    numbers, seen = parse_numbers(words), profile.range
    if isinstance(encoder, CodedNumbers) and np.isin(numbers, encoder.special).any():
        return True
    ends = (seen.low, seen.high) if seen else encoder.clip
    return ends is not None and bool(((ends[0] <= numbers) & (numbers <= ends[1])).any())


def _unknown(levels: Sequence[object], cells: Cells) -> Mask:
    return np.asarray(~is_missing(cells) & ~pd.Index(cells, dtype=cells.dtype).isin(levels))


def _mild_drift(encoder: Numbers | Categories, cells: Cells) -> str | None:
    """What an ordinary batch may show too, and so is no reason to refuse it."""
    present = int((~is_missing(cells)).sum())
    if len(cells) >= _ENOUGH_TO_JUDGE and not present:
        return "has no values, so every row is scored as if it were missing. Check the table."
    if isinstance(encoder, Categories) and present:
        unknown = int(_unknown(encoder.levels, cells).sum())
        # Unknown values were under 5% of the training rows, or they would have a level.
        if unknown == present >= _ENOUGH_TO_JUDGE or (
            not encoder.other and unknown > 0.05 * len(cells)
        ):
            level = "as 'other'" if encoder.other else "as its most common value"
            rows = f"{unknown:,} of the table's rows"
            fault = f"has values unknown from training in {rows}, which count {level}."
            return f"{fault} Check how they are written."
    return None


def _misfit(party: Party, encoder: Encoder, fault: str) -> InputError:
    return InputError(
        f"{party.name}: the table no longer fits the model. Column {encoder.name!r} {fault}, or "
        "train the model again.",
        for_peers=_FOR_PEERS,
    )
