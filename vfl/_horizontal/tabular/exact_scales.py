"""Without DP: counts, means and variances that equal the pooled table's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from vfl._data.columns import Cells
from vfl._data.encoding import CodedNumbers, Encoder, Numbers, is_among, is_constant
from vfl._data.profiles import ColumnProfile, Range, Sizes
from vfl._horizontal.codec import Payload
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.rows import Column, Rows
from vfl_crypto.shares import Integers

Bounds = tuple[float, float] | None
_PLACES, _LIMB_BITS, _LIMBS = 700, 52, 27
"""Whole numbers in limbs hold a sum of squares exactly, from 1e-200 to 1e200 a row."""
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


class Counts(Payload):
    """Rows: in all; missing, off the mode or with each code, by column; and in each category."""

    numbers: list[tuple[str, list[float]]]
    values: list[tuple[Column, list[str]]]


class Moments(Payload):
    """Each number's count, sum and sum of squares, within its bounds and without its codes.

    Before them, the same of the logarithm of its magnitude, and whether many cells are negative.
    """

    numbers: list[tuple[str, Bounds, list[float]]]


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


def answer_counts(rows: Rows, question: Counts) -> Integers:
    counts = [rows.count]
    for name, codes in question.numbers:
        cells = rows.numbers(name)
        ordinary, unusual = _ordinary(cells, codes), 0
        if len(ordinary) and not is_constant(ordinary):
            unusual = pd.Series(ordinary).value_counts().to_numpy()[1:].sum()
        counts += [np.isnan(cells).sum(), unusual, *(is_among(cells, [c]).sum() for c in codes)]
    for column, values in question.values:
        counts += pd.Series(rows.text(column)).value_counts().reindex(values, fill_value=0).tolist()
    return np.array(counts, np.int64)


def answer_moments(rows: Rows, question: Moments) -> Integers:
    limbs = []
    for name, bounds, codes in question.numbers:
        cells = _ordinary(rows.numbers(name), codes)
        logs = np.rint(_STEPS * np.log2(np.abs(cells[cells != 0]))).astype(np.int64)
        signed = (cells < 0).sum() >= min(rows.party._floors.rows_per_value, max(1, len(cells) / 4))
        limbs += [signed, len(logs), logs.sum(), logs @ logs]
        present = np.clip(cells, *(bounds or (-np.inf, np.inf)))
        count = len(present)
        # Squares are taken about the party's own mean, where floats lose nothing.
        mean = float(present.mean() if count and np.ptp(present) else present[:1].sum())
        squares = Fraction(float(np.square(present - mean).sum())) + count * Fraction(mean) ** 2
        limbs += [count, *_to_limbs(count * Fraction(mean)), *_to_limbs(squares)]
    return np.array(limbs, np.int64)


def pooled_moments(coordinator: Coordinator, question: Moments) -> list[Pooled]:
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
