"""Without DP: special codes, and counts, means and variances that equal the pooled table's."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError, PrivacyFloorError, PrivacyWarning, listing
from vfl._base.floors import Floors
from vfl._data.columns import Cells
from vfl._data.contents import parse_numbers
from vfl._data.encoding import Categories, CodedNumbers, Encoder, Numbers, is_among, is_constant
from vfl._data.profiles import ColumnProfile, Range, Sizes
from vfl._data.special_values import special_values
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.categories import find_values
from vfl._horizontal.tabular.rows import MAX_FEATURES, Bounds, Column, Rows
from vfl._horizontal.tabular.statistics import Question, Statistics
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_PLACES, _LIMB_BITS, _LIMBS = 700, 52, 27
"""Whole numbers in limbs hold a sum of squares exactly, from 1e-200 to 1e200 a row."""
_ENOUGH_TO_OBJECT = 3
_STEPS = 4
"""To each doubling, in the logarithm of a cell's magnitude."""


@dataclass(frozen=True, repr=False)
class Scaled:
    """An encoder, with the centre and scale of its first feature."""

    encoder: Encoder
    center: float = 0.0
    scale: float = 1.0
    profile: ColumnProfile | None = None
    may_mix_codings: bool = False
    """Whether it may be a number whose only values are 0, 1 and 2, or -1, 0 and 1."""


class Codes(Question):
    """For each number: whether the party finds a code in it, and objects to each of these.

    A party proposes the codes in its own column, such as -999 for "unknown", and any other can
    object that its ordinary values reach that far.
    """

    numbers: Annotated[list[tuple[str, list[float]]], msgspec.Meta(max_length=MAX_FEATURES)]

    def exact(self, rows: Rows) -> Integers:
        votes = []
        for name, proposed in self.numbers:
            votes += [bool(rows.codes(name)), *_objections(rows.numbers(name), proposed)]
        return np.array(votes, np.int64)


class Counts(Question):
    """Rows: in all; missing, off the mode or with each code, by column; and in each category."""

    numbers: list[tuple[str, list[float]]]
    values: list[tuple[Column, list[str]]]

    def exact(self, rows: Rows) -> Integers:
        counts = [rows.count]
        for name, codes in self.numbers:
            cells = rows.numbers(name)
            ordinary, unusual = _ordinary(cells, codes), 0
            if len(ordinary) and not is_constant(ordinary):
                unusual = pd.Series(ordinary).value_counts().to_numpy()[1:].sum()
            counts += [np.isnan(cells).sum(), unusual, *(is_among(cells, [c]).sum() for c in codes)]
        for column, values in self.values:
            counts += (
                pd.Series(rows.text(column)).value_counts().reindex(values, fill_value=0).tolist()
            )
        return np.array(counts, np.int64)


class Moments(Question):
    """Each number's count, sum and sum of squares, within its bounds and without its codes.

    Before them, the same of the logarithm of its magnitude, and whether many cells are negative.
    """

    numbers: list[tuple[str, Bounds, list[float]]]

    def exact(self, rows: Rows) -> Integers:
        limbs = []
        for name, bounds, codes in self.numbers:
            cells = _ordinary(rows.numbers(name), codes)
            logs = np.rint(_STEPS * np.log2(np.abs(cells[cells != 0]))).astype(np.int64)
            signed = (cells < 0).sum() >= min(
                rows.party._floors.rows_per_value, max(1, len(cells) / 4)
            )
            limbs += [signed, len(logs), logs.sum(), logs @ logs]
            present = np.clip(cells, *(bounds or (-np.inf, np.inf)))
            count = len(present)
            # Squares are taken about the party's own mean, where floats lose nothing.
            mean = float(present.mean() if count and np.ptp(present) else present[:1].sum())
            squares = Fraction(float(np.square(present - mean).sum())) + count * Fraction(mean) ** 2
            limbs += [count, *_to_limbs(count * Fraction(mean)), *_to_limbs(squares)]
        return np.array(limbs, np.int64)


@dataclass(frozen=True, repr=False)
class Pooled:
    count: int
    mean: float
    squares: float
    """About the mean."""
    signed: bool
    nonzero: int
    typical: float
    """The geometric mean of the magnitudes that are not zero."""
    ratio: float
    """Their geometric standard deviation."""

    def profile(self, missing: float, *, bounded: bool) -> ColumnProfile:
        """From the moments alone, as the least and the greatest value are single rows' cells."""
        profile, deviation = ColumnProfile(missing), math.sqrt(self.squares / self.count)
        largest = math.inf if bounded else abs(self.mean) + 30 * deviation
        if self.nonzero:
            large = min(self.typical * self.ratio**3, largest)
            profile.sizes = Sizes(self.typical / self.ratio**2, self.typical, large)
        if bounded:  # Whatever lies beyond the user's bounds is clipped.
            return profile
        # No row is further from the mean than the root of `squares`. Heavy tails get more room.
        size = math.sqrt((self.squares + self.count * self.mean**2) / max(1, self.nonzero))
        tails = max(2, size / self.typical) * math.sqrt(self.squares)
        reach = max(tails, 100 * deviation) or 10 * (abs(self.mean) or 1)
        usual = max(5 * deviation, min(self.typical * self.ratio**4, largest) - abs(self.mean))
        low = self.mean - usual if self.signed else 0.0
        profile.range = Range(low, self.mean + usual, self.mean - reach, self.mean + reach)
        for ends in [(0, 1), (1, 2), (-1, 1)]:
            if math.isclose(self.most_variance(*ends), deviation**2, rel_tol=1e-9) and deviation:
                profile.levels = two_levels(ends)
        return profile

    def may_mix_codings(self) -> bool:
        variance = self.squares / self.count
        whole = math.isclose(total := self.mean * self.count, round(total), abs_tol=1e-6)
        between = variance < self.most_variance(*((-1, 1) if self.signed else (0, 2)))
        return (
            whole
            and between
            and self.nonzero < self.count
            and self.mean * (1 - self.mean) < variance - 1e-9
        )

    def most_variance(self, low: float, high: float) -> float:
        """Of values between those, which is reached if they take no other."""
        return (self.mean - low) * (high - self.mean)


def two_levels(values: Iterable[float]) -> list[float] | None:
    """Those of a binary column that is written in numbers."""
    levels = sorted(map(float, values))
    return levels if len(levels) == 2 and {*levels} <= {-1, 0, 1, 2} else None


def numbers_encoder(
    name: str, fill: float, indicator: bool, clip: Bounds, special: list[float], rare: list[float]
) -> Numbers:
    if special or rare:
        return CodedNumbers(name, fill, indicator, clip, special=special, as_missing=rare)
    return Numbers(name, fill, indicator, clip)


def exact_scales(
    statistics: Statistics,
    numbers: dict[str, Bounds],
    values: dict[Column, list[str]],
    floors: Floors,
) -> tuple[dict[str, Scaled], float]:
    """Also return the number of rows."""
    agreed = _agree_codes(statistics, [*numbers])
    codes = {name: agreed.get(name, []) for name in numbers}
    asked = {c: v if c is None or "" in v else [*v, ""] for c, v in values.items()}
    size = 1 + 2 * len(numbers) + sum(map(len, codes.values())) + sum(map(len, asked.values()))
    question = Counts(list(codes.items()), list(asked.items()))
    counts = iter(statistics.coordinator.total(question, size).values.tolist())
    rows, fewest = next(counts), floors.rows_per_value
    if rows < floors.min_rows:
        message = (
            f"The parties have {rows:,} rows in all, and sums over so few could reveal single "
            f"rows. The privacy floor is {floors.min_rows:,} (min_rows). Use more rows."
        )
        raise PrivacyFloorError(message, for_peers=message)
    cells = {
        name: (next(counts), next(counts), {code: next(counts) for code in codes[name]})
        for name in numbers
    }
    # The curvature of a feature that few rows have is those rows' other features.
    sparse = [name for name, (_, unusual, _) in cells.items() if 0 < unusual < fewest]

    scaled: dict[str, Scaled] = {}
    for column, levels in values.items():
        by_level = {level: next(counts) for level in asked[column]}
        if column is None:
            _check_classes(by_level, rows, fewest)
            rarer = min(by_level.values())
            continue
        common = sorted(
            (v for v in levels if by_level[v] >= fewest), key=lambda v: (-by_level[v], v)
        )
        other = rows - sum(map(by_level.__getitem__, common)) >= fewest
        if len(common) + other > 1:
            unknown = rows - sum(by_level[level] for level in {*common, ""})
            profile = ColumnProfile(round(by_level[""] / rows, 2), round(unknown / rows, 2))
            scaled[column] = Scaled(Categories(column, common, other), profile=profile)
        elif not common:
            sparse.append(column)

    used = [(name, numbers[name], codes[name]) for name in numbers if name not in sparse]
    moments = _pooled_moments(statistics.coordinator, Moments(used))
    for (name, bounds, _), pooled in zip(used, moments, strict=True):
        if number := _exact_number(name, bounds, pooled, *cells[name], rows, fewest):
            scaled[name] = number
    _check_width([column.encoder for column in scaled.values()], rows, rarer, floors)
    if sparse:
        text = (
            f"Left out {listing(sparse)}: fewer than {fewest} rows share a value or differ from "
            "the rest (rows_per_value), so the sums could reveal those rows."
        )
        warnings.warn(text, PrivacyWarning, stacklevel=1)
    return scaled, rows


def _exact_number(
    name: str,
    bounds: Bounds,
    pooled: Pooled,
    missing: int,
    unusual: int,
    codes: dict[float, int],
    rows: int,
    fewest: int,
) -> Scaled | None:
    """A missing value or a code is imputed with the mean, so the deviation is over all rows."""
    mean, deviation = pooled.mean, math.sqrt(pooled.squares / rows)
    # Each party finds it constant, and only rounding tells their constants apart.
    constant = not deviation or (not unusual and deviation < 1e-6 * abs(mean) + 1e-9)
    special = [code for code, count in codes.items() if fewest <= count <= rows - fewest]
    rare = [code for code in codes if code not in special]
    indicator = fewest <= missing + sum(codes[code] for code in rare) <= rows - fewest
    if not pooled.count or (constant and not (indicator or special)):
        return None
    clip = (mean, mean) if constant else bounds
    return Scaled(
        numbers_encoder(name, mean, indicator, clip, special, rare),
        mean,
        1 if constant else deviation,
        pooled.profile(round(missing / rows, 2), bounded=bool(bounds)),
        pooled.may_mix_codings(),
    )


def _check_width(encoders: list[Encoder], rows: int, rarer: int, floors: Floors) -> None:
    # One category's feature follows from the others.
    columns = sum(len(e.features()) - isinstance(e, Categories) for e in encoders)
    for count, which, floor in [
        (rows, "rows", "rows_per_column"),
        (rarer, "rows of the rarest class", "rarer_per_column"),
    ]:
        if count < (each := getattr(floors, floor)) * columns:
            message = (
                f"The parties have {count:,} {which} in all, too few for {columns} columns after "
                f"encoding: the sums could be solved for single rows. The privacy floor is {each} "
                f"for each column ({floor}). Use {each * columns:,} {which}, fewer columns, or a "
                "privacy budget."
            )
            raise PrivacyFloorError(message, for_peers=message)


def _check_classes(counts: dict[str, int], rows: int, fewest: int) -> None:
    if strays := rows - sum(counts.values()):
        raise InputError(
            f"{strays:,} row(s) have a label that is not among the classes. List every class in "
            "classes, or remove those rows."
        )
    if min(counts.values()) < fewest:
        message = (
            f"A class has fewer than {fewest} rows in all (rows_per_value), so the sums could "
            "reveal those rows. Merge it into another class, or remove its rows."
        )
        raise PrivacyFloorError(message, for_peers=message)


def _agree_codes(statistics: Statistics, numbers: list[str]) -> dict[str, list[float]]:
    def votes(proposed: dict[str, list[float]]) -> list[Matrix]:
        sizes = [1 + len(codes) for codes in proposed.values()]
        total, _ = statistics.total(Codes(list(proposed.items())), sum(sizes))
        return np.split(total, np.cumsum(sizes)[:-1])

    found = votes({name: [] for name in numbers}) if numbers else []
    if not (coded := [name for name, [parties] in zip(numbers, found, strict=True) if parties]):
        return {}
    spelled = find_values(statistics, [*coded], codes=True)
    proposed = {name: sorted(map(_code, spelled[name])) for name in coded}
    return {
        name: [code for code, against in zip(codes, counts[1:], strict=True) if not against]
        for (name, codes), counts in zip(proposed.items(), votes(proposed), strict=True)
    }


def _code(spelled: str) -> float:
    [code] = parse_numbers([spelled]).tolist()
    require(np.isfinite(code), "a code that is no number")
    return float(code)


def _objections(cells: Cells, proposed: list[float]) -> list[bool]:
    ordinary = _ordinary(cells, proposed)
    if not proposed or len(np.unique(ordinary)) < _ENOUGH_TO_OBJECT:
        return [bool(len(ordinary)) and ordinary.min() < c < ordinary.max() for c in proposed]
    special = special_values(np.r_[ordinary, proposed, proposed])
    return [code not in special for code in proposed]


def _pooled_moments(coordinator: Coordinator, question: Moments) -> list[Pooled]:
    if not (columns := len(question.numbers)):
        return []
    totals, moments = coordinator.total(question, columns * (5 + 2 * _LIMBS)).values, []
    for signed, nonzero, logs, log_squares, count, *limbs in totals.reshape(columns, -1).tolist():
        total, squares = _from_limbs(limbs[:_LIMBS]), _from_limbs(limbs[_LIMBS:])
        mean, log = total / max(1, count), logs / max(1, nonzero)
        about_mean = float(squares - total * mean)
        log_deviation = math.sqrt(max(0, log_squares / max(1, nonzero) - log**2))
        # With half a step more, for the rounding. Past 2^32, a ratio limits nothing.
        sizes = 2 ** (log / _STEPS), 2 ** min(32, (log_deviation + 0.5) / _STEPS)
        about_mean *= about_mean > 1e-200 * count
        moments.append(Pooled(count, float(mean), about_mean, signed > 0, nonzero, *sizes))
    return moments


def _ordinary(cells: Cells, codes: list[float]) -> Cells:
    return np.asarray(cells[~np.isnan(cells) & ~is_among(cells, codes)])


def _to_limbs(value: Fraction) -> list[int]:
    """Each limb is signed, so that a negative value leaves the high ones at zero."""
    rest, limbs = round(value * 2**_PLACES), []
    for _ in range(_LIMBS):
        rest, limb = divmod(rest + (1 << _LIMB_BITS - 1), 1 << _LIMB_BITS)
        limbs.append(limb - (1 << _LIMB_BITS - 1))
    return limbs


def _from_limbs(limbs: list[int]) -> Fraction:
    return Fraction(sum(limb << _LIMB_BITS * at for at, limb in enumerate(limbs)), 2**_PLACES)
