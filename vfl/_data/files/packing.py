"""Gathers a column's cells as they are read, and holds no strings while all are plain numbers.

A plain number is one that no rule for cells would refuse, or take for a code or a rounded id. It
has no padding, plus sign, leading zero or comma, and is small enough to be exact if it is whole.
"""

import array
import operator
import re
from collections.abc import Sequence

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._data.files.grids import GAP_WORDS, StoredNumber, stored_number
from vfl._data.files.number_cells import NumberCells, shortest_texts

_EXACT_BELOW = 2**53
_LONGEST = 32
# -0 is left out, since it is an integer that is not written as its value is.
_PLAIN = re.compile(r"(?!-0$)-?(?:0|[1-9]\d*)(?:\.\d+E\d+|(?:\.\d+)?(?:e[-+]\d+|E-\d+)?)", re.ASCII)
_GAPS = {"NaN", *(cased for word in GAP_WORDS for cased in (word, word.upper(), word.title()))}
_JSON_NUMBERS = msgspec.json.Decoder(list[float | None])


class Packer:
    """`stored` is for cells that the file holds as numbers."""

    def __init__(self, *, stored: bool = False) -> None:
        self._stored = stored
        self._values = array.array("d")
        self._odd = bytearray()
        """1 for each cell that is not its value's shortest text."""
        self._spellings = [np.empty(0, "S1")]
        self._strings: list[str] = []

    def extend(self, cells: Sequence[str]) -> None:
        if not self._strings:
            if self._pack(cells):
                return
            self._strings = list(self._packed())
            self._values, self._odd, self._spellings = array.array("d"), bytearray(), []
        self._strings += (cell and StoredNumber(cell) for cell in cells) if self._stored else cells

    def column(self) -> pd.Series:
        return pd.Series(self._packed()) if self._values else pd.Series(self._strings, dtype=object)

    def _pack(self, cells: Sequence[str]) -> bool:
        values = _guessed_values(cells)
        if values is None or (np.abs(values) >= _EXACT_BELOW).any():
            return False
        # A cell that is a value's shortest text is plain, and has that value.
        odd = bytes(map(operator.ne, cells, shortest_texts(values)))
        rows = np.flatnonzero(np.frombuffer(odd, bool))
        spellings = [cells[at] for at in rows.tolist()]
        if not all(s in _GAPS or (len(s) <= _LONGEST and _PLAIN.fullmatch(s)) for s in spellings):
            return False
        values[rows] = [np.nan if s in _GAPS else float(s) for s in spellings]
        self._values.frombytes(values.tobytes())
        self._odd += odd
        self._spellings.append(np.array(spellings, "S"))
        return True

    def _packed(self) -> NumberCells:
        spellings = np.concatenate(self._spellings)
        codes = np.zeros(len(self._odd), np.min_scalar_type(len(spellings)))
        codes[np.frombuffer(self._odd, bool)] = np.arange(1, len(spellings) + 1)
        return NumberCells(np.frombuffer(self._values), codes, spellings, stored=self._stored)


def _guessed_values(cells: Sequence[str]) -> NDArray[np.float64] | None:
    """Plain numbers are JSON, which msgspec reads several times as fast as `float` does."""
    text = ",".join(["null" if cell in _GAPS else cell for cell in cells])
    try:
        values = _JSON_NUMBERS.decode(f"[{text}]")
    except (msgspec.DecodeError, UnicodeError):
        return None
    return np.array(values, np.float64) if len(values) == len(cells) else None


def stored_floats(values: NDArray[np.float64], exact_below: int) -> pd.Series:
    """The cells that `stored_number` gives."""
    if (np.abs(values) >= exact_below).any():
        return pd.Series([stored_number(v, exact_below) for v in values.tolist()], dtype=object)
    codes = np.zeros(len(values), np.uint8)
    # Adding zero takes the sign from -0.0.
    return pd.Series(NumberCells(values + 0.0, codes, np.empty(0, "S1"), stored=True))
