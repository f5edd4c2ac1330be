"""Recognises what a column's cells hold: numbers, units, dates, codes, words or missing values.

The file reader and `columns` share these rules, so a file and a DataFrame are read alike.
"""

import enum
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._base.errors import InputError
from vfl._data.dtypes import canonical, in_numpy, scalars
from vfl._data.ids import folded, normalise
from vfl._data.number_cells import MISSING_MARKERS, NumberCells, number_cells
from vfl._data.number_styles import CURRENCY_SIGNS, Styles, noted, styles_of, usual_mark

FEW_VALUES = 20
_MOST_UNITS = 5
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf|infinity)", re.I | re.A)
_FORMATTED_NUMBER = (
    rf"[-+\u2212(\s']*(?:(?:[A-Z]{{1,3}}\$|[{CURRENCY_SIGNS}])[-+\u2212(\s']*)*"
    rf"\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-%){CURRENCY_SIGNS}\s]*"
)
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
# With no space after it and no decimals, a prefix is more likely part of a code.
_UNIT_FIRST = r"[^\W\d]{1,3}(?:\.? |\.?(?=-?[\d.,]*[.,]\d))"
_WITH_UNIT = rf"(?:{_UNIT_FIRST})?[-+<>~]?\d[\d.,]*(?: ?(?:[^\W\d]|[/°]){{1,12}}\.?)?"
_DAY, _MONTH, _YEAR = r"(?:[0-2]?\d|3[01])", r"(?:0?\d|1[0-2])", r"(?:\d\d){1,2}"
_MONTH_NAME = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_FULL_YEAR = r"(?:19|20)\d\d"
_WEEKDAY = r"(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
# With no day beside it the name must be exact, or "Decile 10" would be a month.
_EXACT_MONTH_NAME = (
    r"(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)"
)
_DAYS = [
    rf"{_YEAR}[-/.](?:{_MONTH}|{_MONTH_NAME})[-/.]{_DAY}",
    rf"(?:{_DAY}[-/.] ?{_MONTH}|{_MONTH}[-/.]{_DAY})[-/.] ?{_YEAR}",
    rf"{_DAY}(?:st|nd|rd|th)?[-/. ]*{_MONTH_NAME}[-/, ]*{_YEAR}",
    rf"{_MONTH_NAME}[-/ ]{_DAY}(?:st|nd|rd|th)?,?[-/ ](?:[\d:]{{8}} )?{_YEAR}",
    rf"{_FULL_YEAR}[年년] ?{_MONTH}[月월] ?{_DAY}[日일]",
    rf"{_FULL_YEAR}[01]\d[0-3]\d(?=[T ]\d\d:?\d\d)",
]
_MONTHS = [
    rf"{_FULL_YEAR}[-/]{_MONTH}",
    rf"{_MONTH}[-/]{_FULL_YEAR}",
    rf"{_EXACT_MONTH_NAME}[-/ ]?{_YEAR}",
    rf"(?:{_DAY}|{_YEAR})[-/ ]{_EXACT_MONTH_NAME}",
]
_DATE = rf"(?:{_WEEKDAY})?(?:{'|'.join(_DAYS)})(?:[T ,:].*)?|{'|'.join(_MONTHS)}"
_DATE_NAME = re.compile(r"(?i:(?<![a-z])(?:date|day|dt|dob)(?![a-z]))|[a-z]Date")


class Contents(enum.Enum):
    """What most cells of a text column are."""

    WORDS = enum.auto()
    DATES = enum.auto()
    CODES = enum.auto()
    """Digits, some with leading zeros."""
    NUMBERS = enum.auto()
    MIXED = enum.auto()
    """Numbers, and some words."""
    FORMATTED = enum.auto()
    """Numbers, some with signs or separators that are not read."""


def contents_of(counts: pd.Series) -> Contents:
    """From the number of cells that hold each value, without the missing ones."""
    values, half = counts.index.astype(object), counts.sum() / 2
    parsed = ~np.isnan(parse_numbers(values))
    if len(values) and parsed.all():
        codes = values.str.isdigit().all() and values.str.match("0.").any()
        return Contents.CODES if codes else Contents.NUMBERS
    if counts[values.str.fullmatch(_DATE)].sum() > half:
        return Contents.DATES
    formatted = ~parsed & values.str.fullmatch(_FORMATTED_NUMBER)
    if counts[parsed | formatted].sum() <= half:
        return Contents.WORDS
    return Contents.FORMATTED if formatted.any() else Contents.MIXED


def parse_numbers(words: Iterable[str]) -> NDArray[np.float64]:
    """NaN for a word. `pandas.to_numeric` can be off in the last digit."""
    numbers = [float(w) if _NUMBER.fullmatch(w) else _TRUTH.get(w.lower(), np.nan) for w in words]
    return np.array(numbers, np.float64)


def is_quantity(text: str) -> bool:
    """The code 00 is not the number 0."""
    return bool(_NUMBER.fullmatch(text)) and not re.match(r"0\d", text)


def value_counts(text: NDArray[Any] | pd.Series) -> pd.Series:
    """Without the missing values."""
    counts = pd.Series(text, dtype=object).value_counts()
    return counts[[value.lower() not in MISSING_MARKERS for value in counts.index]]


def styled_numbers(column: pd.Series, contents: Contents) -> Styles | None:
    """For a column that is mostly numbers like $1,234.00, (123), 12.5% or 12 km."""
    if contents in (Contents.NUMBERS, Contents.CODES, Contents.DATES):
        return None
    if not (styles := formatted_styles(column)) or not styles.are_most:
        return None
    # A few terms like "36 months" serve well as categories, and "12 Elm" is no quantity.
    words = {word for _, word in styles.units if word}
    if words and (len(styles.numbers) <= FEW_VALUES or len(words) > _MOST_UNITS):
        return None
    return styles


def formatted_styles(column: pd.Series) -> Styles | None:
    """None unless some number is written otherwise than like -1234.5."""
    styles = styles_of(column)
    return None if styles is None or styles.are_plain() else styles


def unit_of(column: pd.Series) -> str:
    """The currency, percent sign or word that a column's numbers were written with."""
    if column.dtype.kind in "iuf":
        return str(noted(column, "units") or "")
    styles = None if number_cells(column) is not None else styles_of(in_numpy(column))
    return styles.unit if styles else ""


def rows_with_a_unit(column: pd.Series) -> int:
    if column.dtype.kind in "iuf":
        return int(noted(column, "rows_with_units") or 0)
    styles = styles_of(in_numpy(column))
    return styles.rows_with_a_unit() if styles else 0


def likeness(value: str) -> str:
    """The same for values that differ only in case, spacing, letter width or a final point."""
    return folded(unicodedata.normalize("NFKC", value)).removesuffix(".")


def have_units(values: pd.Index) -> bool:
    """Whether many distinct words are nearly all numbers with a unit, such as "12 km"."""
    with_units = values.astype(object).str.fullmatch(_WITH_UNIT).sum()
    return bool(with_units > max(FEW_VALUES, 0.9 * len(values)))


def are_dates(name: str, numbers: Matrix) -> bool:
    """Dates like 20240131, or a spreadsheet's day numbers if the name or their range says so."""
    if not len(numbers):
        return False
    low, high = numbers.min(), numbers.max()
    if 19_000_000 < low <= high < 21_000_000:
        return bool((np.isin(numbers % 100, range(1, 32)) & (numbers % 10_000 < 1232)).all())
    if 10_000 < low <= high < 60_000 and _DATE_NAME.search(name):
        return True
    # Few quantities stay between the day numbers of 1990 and 2035.
    are_serials = 32_874 <= low <= high < 49_310 and (numbers % 1 == 0).all()
    return bool(are_serials and len(np.unique(numbers)) > FEW_VALUES)


def cell_text(value: object) -> str:
    """One spelling for each value, whatever its type."""
    value = canonical(value)
    # A missing value turns integer codes into floats, and in a file too 2.0 must still be "2".
    if isinstance(value, float) and (value.is_integer() or np.isnan(value)):
        return "" if np.isnan(value) else str(int(value))
    text = normalise(str(value)).replace("\N{NO-BREAK SPACE}", " ")
    return text.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(text) else text


def without_markers(column: pd.Series, words: Sequence[str]) -> pd.Series:
    """Empty the cells that hold a marker from `gap=`. Numbers match by value, words in any case."""
    if not words or not (matches := marker_rows(column, words)).any():
        return column
    if isinstance(column.array, NumberCells):
        emptied = column.array.emptied(np.flatnonzero(matches))
        return pd.Series(emptied, column.index, name=column.name)
    return in_numpy(column).mask(matches)


def marker_rows(column: pd.Series, words: Sequence[str]) -> NDArray[np.bool_]:
    spelled = {cell_text(word).lower() for word in words}
    values = [float(word) for word in spelled if is_quantity(word)]
    if isinstance(column.array, NumberCells):
        return np.isin(column.array.values, values)
    column = in_numpy(column)
    if column.dtype.kind in "iu" or column.dtype == np.float64:
        return np.isin(column.to_numpy(np.float64, na_value=np.nan), values)
    forms = [column]
    if (
        values
        and (styles := formatted_styles(column))
        and (mark := styles.mark(usual_mark(column)))
    ):
        forms.append(styles.rewritten(mark))
    matches = np.zeros(len(column), bool)
    for form in forms:
        codes, cells = pd.factorize(form)
        # Bytes that are no text match no word, and are refused when the column is read.
        texts = (c.decode(errors="replace") if isinstance(c, bytes) else c for c in scalars(cells))
        found = [
            text in spelled or (is_quantity(text) and float(text) in values)
            for text in (cell_text(text).lower() for text in texts)
        ]
        matches |= np.array([*found, False])[codes]
    return matches


def ambiguous_mark(source: object, name: str) -> InputError:
    return InputError(
        f"{source}: column {name!r} has numbers like 1.234 or 1,234, and nothing shows whether "
        f"that mark is for decimals or thousands. Give the decimal mark with {option('decimal')}, "
        "or write the numbers like 1234.5."
    )


def option(name: str) -> str:
    """An option as a message names it, for the commands and Python alike."""
    return f"--{name.replace('_', '-')} ({name}= in read_table)"
