"""Find the categories and classes that the parties hold, by sums alone.

First each value is counted in a cell, chosen by its length and a hash. Then, for the cells that are
well filled, each value votes for its own nibbles, position by position, which spells it out.

Without DP, a party puts forward only values that it has in `rows_per_value` rows, and the
rounds repeat until no two share a cell. With DP, every row votes, both sums are noisy, and only
values that stand out of the noise are found.
"""

import hashlib
import math
from collections.abc import Hashable, Iterator
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._data.labels import MAX_CLASSES
from vfl._horizontal.tabular.rows import MAX_FEATURES, MAX_VALUE_BYTES, Column, Rows
from vfl._horizontal.tabular.statistics import Question, Statistics
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_LENGTHS = MAX_VALUE_BYTES.bit_length()
"""Values are padded to 1, 2, 4 and so on bytes."""
_PADDING = b"\xff"
_MOST_BUCKETS, _MOST_ROUNDS = 512, 60
_MOST_CELLS = MAX_FEATURES + MAX_CLASSES


class Tally(Question):
    """With `cells`, spell the values in those cells. Without, count the values in every cell."""

    columns: Annotated[list[Column], msgspec.Meta(max_length=MAX_FEATURES + 1)]
    known: list[list[str]]
    salt: Annotated[int, msgspec.Meta(ge=0, lt=_MOST_ROUNDS)]
    buckets: Annotated[int, msgspec.Meta(ge=1, le=_MOST_BUCKETS)]
    cells: Annotated[list[int], msgspec.Meta(max_length=_MOST_CELLS)] | None = None
    codes: bool = False
    """Whether the columns are numbers, whose values are the codes that a party finds in them."""

    @property
    def cell_count(self) -> int:
        return len(self.columns) * _LENGTHS * self.buckets

    def cell_of(self, column: int, value: bytes) -> int:
        length = max(0, len(value) - 1).bit_length()
        hashed = int.from_bytes(hashlib.sha256(bytes([self.salt]) + value).digest())
        # Single bytes, such as the labels 0 and 1, never share a cell.
        bucket = value[0] if len(value) == 1 and self.buckets > 255 else hashed % self.buckets
        return (column * _LENGTHS + length) * self.buckets + bucket

    def nibbles(self, cell: int) -> int:
        return 2 << cell // self.buckets % _LENGTHS

    def starts(self) -> list[int]:
        """Where each cell's votes begin, and where the last one's end."""
        return np.cumsum([0, *(16 * self.nibbles(cell) for cell in self.cells or [])]).tolist()  # type: ignore[no-any-return]

    def weight(self, column: int) -> float:
        """Of a row's votes, whose squares add up to 1. The label gets half."""
        others = sum(name is not None for name in self.columns)
        if self.columns[column] is None:
            return math.sqrt((0.5 if others else 1) / (len(self.columns) - others))
        return math.sqrt((0.5 if others < len(self.columns) else 1) / others)

    def exact(self, rows: Rows) -> Integers:
        return _votes(rows, self, every_row=False).astype(np.int64)

    def bounded(self, rows: Rows) -> Matrix:
        return super().bounded(rows) if self.codes else _votes(rows, self, every_row=True)


def _votes(rows: Rows, question: Tally, *, every_row: bool) -> Matrix:
    require(
        len(question.known) == len(question.columns),
        "a count of categories with lists of different lengths",
    )
    starts = dict(zip(question.cells or [], question.starts(), strict=False))
    votes = np.zeros(question.cell_count if question.cells is None else question.starts()[-1])
    for column, value, count in _values(rows, question, every_row=every_row):
        cell, weight = question.cell_of(column, value), count * question.weight(column)
        if question.cells is None:
            votes[cell] += weight if every_row else 1
        elif cell in starts:
            places = question.nibbles(cell)
            digits = [int(digit, 16) for digit in value.ljust(places // 2, _PADDING).hex()]
            chosen = starts[cell] + 16 * np.arange(places) + digits
            votes[chosen] += weight / math.sqrt(places) if every_row else 1
    return votes


def find_values(
    statistics: Statistics, columns: list[Column], *, codes: bool = False
) -> dict[Column, list[str]]:
    """With DP, the commonest come first."""
    known: list[list[str]] = [[] for _ in columns]
    for salt in range(_MOST_ROUNDS if columns else 0):
        buckets = _MOST_BUCKETS if statistics.private else min(_MOST_BUCKETS, 8 << 2 * salt)
        question = Tally(columns, known, salt, buckets, codes=codes)
        counts, noise = statistics.total(question, question.cell_count, share=0.06)
        cells = np.flatnonzero(counts > 4.5 * noise)
        if len(cells) + sum(map(len, known)) > _MOST_CELLS:
            raise InputError(
                f"The categorical columns have over {MAX_FEATURES:,} common values in all, and "
                "each needs a feature. Leave out columns that are ids or free text.",
                for_peers="The categorical columns have too many common values.",
            )
        if not len(cells):
            break
        question.cells = cells[np.argsort(-counts[cells], kind="stable")].tolist()
        votes, _ = statistics.total(question, question.starts()[-1], share=0.08)
        spelled = list(_spelled(question, votes, unanimous=not statistics.private))
        for column, value in spelled:
            known[column].append(value)
        if statistics.private or len(spelled) == len(cells):
            break
    return dict(zip(columns, known, strict=True))


def _values(rows: Rows, question: Tally, *, every_row: bool) -> Iterator[tuple[int, bytes, int]]:
    for at, column in enumerate(question.columns):
        fewest = 1 if every_row or column is None else rows.party._floors.rows_per_value
        known = set(question.known[at])
        counts: dict[Hashable, int]
        if question.codes:
            counts = {f"{code:.17g}": fewest for code in rows.codes(str(column))}
        else:
            counts = pd.Series(rows.text(column)).value_counts().to_dict()
        for value, count in counts.items():
            data = str(value).encode(errors="replace")
            if count >= fewest and value not in known and len(data) <= MAX_VALUE_BYTES:
                yield at, data, count


def _spelled(question: Tally, votes: Matrix, *, unanimous: bool) -> Iterator[tuple[int, str]]:
    for cell, block in zip(
        question.cells or [], np.split(votes, question.starts()[1:-1]), strict=True
    ):
        places = block.reshape(-1, 16)
        value = bytes.fromhex("".join(f"{digit:x}" for digit in places.argmax(axis=1)))
        value, column = value.rstrip(_PADDING), cell // (_LENGTHS * question.buckets)
        text = value.decode(errors="replace")
        clear = not unanimous or np.count_nonzero(places) == len(places)
        if clear and text.encode() == value and question.cell_of(column, value) == cell:
            yield column, text
