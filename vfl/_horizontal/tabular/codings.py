"""Refuse a column or a label that the parties write in two ways, such as 0/1 and 1/2.

Parties may well hold different values. So the pooled values must look like two codings of the same
thing, and then the parties must fall apart into those that use one and those that use the other.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError, listing
from vfl._data.contents import likeness, parse_numbers
from vfl._data.number_cells import MISSING_MARKERS
from vfl._horizontal.codec import Payload
from vfl._horizontal.tabular.rows import MAX_FEATURES, Column, Rows
from vfl._horizontal.tabular.statistics import Question, Statistics
from vfl_crypto.shares import Integers

_SHARE = 0.03
_NUMERIC_CODINGS = [(["0", "1"], ["1", "2"]), (["-1", "1"], ["0", "1"])]


class Suspects(Payload):
    """Two sets of values. A party uses one if it has `needed` of them."""

    column: Column
    first: list[str]
    second: list[str]
    needed: Annotated[int, msgspec.Meta(ge=1)]
    closed: bool = False
    """Whether any further value clears them, as it does a number."""


class Codings(Question):
    """For each pair: how many rows use the first, the second, and both at one party."""

    suspects: Annotated[list[Suspects], msgspec.Meta(min_length=1, max_length=4 * MAX_FEATURES)]

    @property
    def sensitivity(self) -> float:
        return math.sqrt(2 * len(self.suspects))

    def exact(self, rows: Rows) -> Integers:
        """Only the number of parties is needed."""
        return (self._counts(rows) > 0).astype(np.int64)

    def bounded(self, rows: Rows) -> Matrix:
        return self._counts(rows) / self.sensitivity

    def _counts(self, rows: Rows) -> Matrix:
        """A row is in at most two of a pair's three counts, and moves each by at most 1."""
        counts = []
        for pair in self.suspects:
            held = pd.Series(rows.text(pair.column)).value_counts()
            first, second = (
                held.reindex(sorted({*v}), fill_value=0) for v in (pair.first, pair.second)
            )
            both = min(
                first.drop(pair.second, errors="ignore").sum(),
                second.drop(pair.first, errors="ignore").sum(),
            )
            if pair.closed:
                both += held.drop([*pair.first, *pair.second, ""], errors="ignore").sum()
            counts += [_use(first, pair.needed), _use(second, pair.needed), both]
        return np.array(counts, float)


def _use(counts: pd.Series, needed: int) -> int:
    """The rows to remove before fewer than `needed` values are left."""
    return int(np.sort(counts.to_numpy())[::-1][needed - 1 :].sum())


def check_codings(
    statistics: Statistics, values: dict[Column, list[str]], numbers: list[str], label: str
) -> None:
    """`numbers` are the columns that may hold only the values from -1 to 2."""
    suspects = [pair for column, found in values.items() for pair in _suspects(column, found)]
    suspects += [Suspects(name, *pair, 2, True) for name in numbers for pair in _NUMERIC_CODINGS]
    if not suspects:
        return
    question = Codings(suspects)
    totals, noise = statistics.total(question, 3 * len(suspects), _SHARE)
    if statistics.private:
        totals, noise = totals * question.sensitivity, noise * question.sensitivity
    for pair, (first, second, both) in zip(suspects, totals.reshape(-1, 3), strict=True):
        if min(first, second) > 6 * noise and both <= min(3.5 * noise, first / 3, second / 3):
            raise _two_codings(pair, label)


def check_numbers_against_words(name: str, values: list[str]) -> None:
    """For a column that is all numbers at one party, and has these common values."""
    numbers, words = _numbers_and_words(values)
    if words and not numbers:
        raise InputError(
            f"The parties code column {name!r} in two ways: some in numbers, and others as "
            f"{listing(words)}. Use one coding at every party. If these are all distinct "
            "categories, list them in categories (--category).",
            for_peers=f"The parties code column {name!r} in two ways.",
        )


def _suspects(column: Column, values: list[str]) -> Iterator[Suspects]:
    numbers, words = _numbers_and_words(values)
    if numbers and words and len(numbers) + len(words) > 2:
        yield Suspects(column, numbers, words, 1)
    yield from _respellings(column, words)
    if not words:
        for first, second in _NUMERIC_CODINGS:
            if {*numbers} == {*first, *second}:
                yield Suspects(column, first, second, 2)
    if column is None:
        scale = [str(step) for step in range(len(values))]
        if len(values) > 3 and {*values} == {*scale}:
            yield Suspects(column, scale[:-1], scale[1:], len(scale) - 1)
        for partner in values[1:] if len(values) == 4 else []:
            rest = [value for value in values[1:] if value != partner]
            yield Suspects(column, [values[0], partner], rest, 2)


def _respellings(column: Column, words: list[str]) -> Iterator[Suspects]:
    """Words that differ in case alone, or two or more beside their initials."""
    plain = {word: likeness(word.strip('"')) for word in words}
    alike = [
        [*group] for _, group in itertools.groupby(sorted(words, key=plain.__getitem__), plain.get)
    ]
    for first, second, *_ in [group for group in alike if len(group) > 1][:2]:
        yield Suspects(column, [first], [second], 1)
    initials = [word for word in words if len(plain[word]) == 1]
    whole = [word for word in words if len(plain[word]) > 1]
    if len(initials) > 1 and {plain[w] for w in initials} == {plain[w][0] for w in whole}:
        yield Suspects(column, initials, whole, 1)


def _numbers_and_words(values: list[str]) -> tuple[list[str], list[str]]:
    present = sorted(value for value in values if value.lower() not in MISSING_MARKERS)
    is_word = np.isnan(parse_numbers(present))
    return [*itertools.compress(present, ~is_word)], [*itertools.compress(present, is_word)]


def _two_codings(pair: Suspects, label: str) -> InputError:
    what, remedy = f"column {pair.column!r}", "list them in categories (--category)"
    if pair.column is None:
        what, remedy = f"the label {label!r}", "list them in classes (--class)"
    elif pair.closed:
        remedy = "give its bounds (--bounds)"
    first, second = ([value.strip('"') for value in values] for values in (pair.first, pair.second))
    return InputError(
        f"The parties code {what} in two ways: some as {listing(first)}, and others as "
        f"{listing(second)}. Use one coding at every party. If these are all distinct values, "
        f"{remedy}.",
        for_peers=f"The parties code {what} in two ways.",
    )
