"""A column of plain numbers, held as floats, that still gives each cell's text as it was."""

from collections.abc import Iterator
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from vfl._data.files.grids import StoredNumber

BATCH = 2048
"""How many of a column's cells are strings at one time."""


def shortest_texts(values: NDArray[np.float64]) -> list[str]:
    """`repr` with no final ".0", and "" for NaN. msgspec finds the same digits much faster."""
    joined = msgspec.json.encode(values.tolist())[1:-1] + b","
    texts = joined.replace(b".0,", b",").replace(b"null", b"").decode().split(",")[: len(values)]
    for at in np.flatnonzero((values != 0) & (np.abs(values) < 1e-4)).tolist():
        texts[at] = repr(float(values[at]))  # The two write exponents differently.
    return texts


class _NumberCellsDtype(ExtensionDtype):
    name = "number cells"
    type = str

    @classmethod
    def construct_array_type(cls) -> Any:
        return NumberCells


class NumberCells(ExtensionArray):
    """To pandas these are strings that can be selected and read, but not changed.

    `astype(object)` gives an ordinary column. `packing` says which cells count as plain.
    """

    def __init__(
        self,
        values: NDArray[np.float64],
        codes: NDArray[np.unsignedinteger[Any]],
        spellings: NDArray[np.bytes_],
        *,
        stored: bool,
    ) -> None:
        self.values = values
        """NaN for a gap."""
        self._codes, self._spellings = codes, spellings
        """A code is 0 if the cell is its value's shortest text, and else counts to its spelling."""
        self.stored = stored
        """Whether the cells are `StoredNumber`s."""

    def has_numbers(self) -> bool:
        return not np.isnan(self.values).all()

    def are_integers(self) -> bool:
        """Whether every cell is written as one, which 2.0 and a gap are not."""
        return not self._codes.any() and bool((self.values % 1 == 0).all())

    def emptied(self, rows: NDArray[np.intp]) -> Self:
        values, codes = self.values.copy(), self._codes.copy()
        values[rows], codes[rows] = np.nan, 0
        return type(self)(values, codes, self._spellings, stored=self.stored)

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), BATCH):
            texts = shortest_texts(self.values[start : start + BATCH])
            codes = self._codes[start : start + BATCH]
            for at in np.flatnonzero(codes).tolist():
                texts[at] = self._spellings[codes[at] - 1].decode()
            yield from (text and StoredNumber(text) for text in texts) if self.stored else texts

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.fromiter(self, object, len(self))

    def __getitem__(self, rows: Any) -> Any:
        if pd.api.types.is_integer(rows):
            return next(iter(self[[rows]]))
        return type(self)(self.values[rows], self._codes[rows], self._spellings, stored=self.stored)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, indexer: Any, *, allow_fill: bool = False, fill_value: Any = None) -> Any:
        taken = self[indexer]
        return taken.emptied(np.flatnonzero(np.less(indexer, 0))) if allow_fill else taken

    def copy(self) -> Self:
        return self[:]  # type: ignore[no-any-return]

    def isna(self) -> NDArray[np.bool_]:
        return np.zeros(len(self), bool)

    @property
    def dtype(self) -> ExtensionDtype:
        return _NumberCellsDtype()

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self._codes.nbytes + self._spellings.nbytes


def number_cells(column: pd.Series) -> NumberCells | None:
    """None for a column of strings, and for one with only gaps, which may count as words."""
    cells: object = column.array
    return cells if isinstance(cells, NumberCells) and cells.has_numbers() else None
