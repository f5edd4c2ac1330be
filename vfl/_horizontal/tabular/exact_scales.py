"""With no budget: counts, means and variances that equal the pooled table's."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd

from vfl._horizontal.codec import Payload
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.rows import Column, Rows
from vfl_crypto.shares import Integers

Bounds = tuple[float, float] | None
_PLACES, _LIMB_BITS, _LIMBS = 700, 52, 27
"""Whole numbers in limbs hold a sum of squares exactly, from 1e-200 to 1e200 a row."""


class Counts(Payload):
    """The rows; each number's gaps and unusual cells; and the rows with each value."""

    numbers: list[str]
    values: list[tuple[Column, list[str]]]


class Moments(Payload):
    """Each number's count, sum and sum of squares, within its bounds."""

    numbers: list[tuple[str, Bounds]]


def answer_counts(rows: Rows, question: Counts) -> Integers:
    counts = [rows.count]
    for name in question.numbers:
        present = pd.Series(rows.numbers(name)).value_counts().to_numpy()
        counts += [rows.count - present.sum(), present[1:].sum()]
    for column, values in question.values:
        counts += pd.Series(rows.text(column)).value_counts().reindex(values, fill_value=0).tolist()
    return np.array(counts, np.int64)


def answer_moments(rows: Rows, question: Moments) -> Integers:
    limbs = []
    for name, bounds in question.numbers:
        cells = rows.numbers(name)
        present = np.clip(cells[~np.isnan(cells)], *(bounds or (-np.inf, np.inf)))
        count = len(present)
        # Squares are taken about the party's own mean, where floats lose nothing.
        mean = float(present.mean() if count and np.ptp(present) else present[:1].sum())
        squares = Fraction(float(np.square(present - mean).sum())) + count * Fraction(mean) ** 2
        limbs += [count, *_to_limbs(count * Fraction(mean)), *_to_limbs(squares)]
    return np.array(limbs, np.int64)


def pooled_moments(
    coordinator: Coordinator, numbers: list[tuple[str, Bounds]], rows: int
) -> list[tuple[float, float]]:
    """Each column's mean, and its standard deviation once its gaps hold that mean."""
    if not numbers:
        return []
    totals = coordinator.total(Moments(numbers), len(numbers) * (1 + 2 * _LIMBS)).values
    moments = []
    for count, *limbs in totals.reshape(len(numbers), -1).tolist():
        total, squares = _from_limbs(limbs[:_LIMBS]), _from_limbs(limbs[_LIMBS:])
        mean = total / max(1, count)
        variance = float((squares - total * mean) / rows)
        moments.append((float(mean), math.sqrt(variance) if variance > 1e-200 else 0.0))
    return moments


def _to_limbs(value: Fraction) -> list[int]:
    """Each limb is signed, so that a negative value leaves the high ones at zero."""
    rest, limbs = round(value * 2**_PLACES), []
    for _ in range(_LIMBS):
        rest, limb = divmod(rest + (1 << _LIMB_BITS - 1), 1 << _LIMB_BITS)
        limbs.append(limb - (1 << _LIMB_BITS - 1))
    return limbs


def _from_limbs(limbs: list[int]) -> Fraction:
    return Fraction(sum(limb << _LIMB_BITS * at for at, limb in enumerate(limbs)), 2**_PLACES)
