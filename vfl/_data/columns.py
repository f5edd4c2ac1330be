"""Reads a party's columns as numbers or as text, and refuses what is neither."""

import enum
import functools
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._base.errors import DataWarning, InputError
from vfl._data.dtypes import canonical, in_numpy, scalars
from vfl._data.files.grids import GAP_WORDS
from vfl._data.files.number_cells import NumberCells, number_cells
from vfl._data.files.number_styles import CURRENCY_SIGNS, Styles, noted, styles_of, usual_mark
from vfl._data.files.options import option
from vfl._data.ids import normalise
from vfl._data.names import folded, respelled
from vfl._data.party import Party

Cells = NDArray[Any]
"""Floats or `str` objects. A missing value is NaN among floats, and "" among strings."""

_LARGEST = 1e100
_FEW_VALUES = 20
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
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEXT_KINDS = {"string", "bytes", "mixed", "mixed-integer"}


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


def gaps_in(cells: Cells) -> NDArray[np.bool_]:
    return np.asarray(cells == "" if cells.dtype == object else np.isnan(cells))


def without_gap_words(column: pd.Series, words: Sequence[str]) -> pd.Series:
    """Make the cells that `gap=` names missing. Numbers match by value, and words in any case."""
    if not words or not (matches := gap_word_rows(column, words)).any():
        return column
    if isinstance(column.array, NumberCells):
        emptied = column.array.emptied(np.flatnonzero(matches))
        return pd.Series(emptied, column.index, name=column.name)
    return in_numpy(column).mask(matches)


def gap_word_rows(column: pd.Series, words: Sequence[str]) -> NDArray[np.bool_]:
    spelled = {_text(word).lower() for word in words}
    values = [float(word) for word in spelled if _is_quantity(word)]
    if isinstance(column.array, NumberCells):
        return np.isin(column.array.values, values)
    column = in_numpy(column)
    if column.dtype.kind in "iu" or column.dtype == np.float64:
        return np.isin(column.to_numpy(np.float64, na_value=np.nan), values)
    forms = [column]
    if values and (styles := _styled(column)) and (mark := styles.mark(usual_mark(column))):
        forms.append(styles.rewritten(mark))
    matches = np.zeros(len(column), bool)
    for form in forms:
        codes, cells = pd.factorize(form)
        # Bytes that are no text match no word, and are refused when the column is read.
        texts = (c.decode(errors="replace") if isinstance(c, bytes) else c for c in scalars(cells))
        found = [
            text in spelled or (_is_quantity(text) and float(text) in values)
            for text in (_text(text).lower() for text in texts)
        ]
        matches |= np.array([*found, False])[codes]
    return matches


def _is_quantity(text: str) -> bool:
    """The code 00 is not the number 0."""
    return bool(_NUMBER.fullmatch(text)) and not re.match(r"0\d", text)


def read_features(party: Party, but: str | None = None) -> dict[str, Cells]:
    frame = party._frame()
    names = party._feature_names()
    if but is not None:
        names = [
            n for n, spelled in zip(names, respelled(names, [but]), strict=True) if spelled != but
        ]
    return {name: read_once(read_column, party, name, frame[name]) for name in names}


def read_once(
    read: Callable[[Party, str, pd.Series], Cells], party: Party, name: str, column: pd.Series
) -> Cells:
    return party._once((read, name), functools.partial(read, party, name, column))


def read_column(party: Party, name: str, column: pd.Series) -> Cells:
    """Read a column whose kind is not yet known."""
    column = _readable(party, name, column)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return as_text(party, name, column)
    if _kind(party, name, column) in _NUMBER_KINDS:
        return _checked_for_dates(party, name, as_numbers(party, name, column))
    text = as_text(party, name, column)
    counts = value_counts(text)
    contents, few = contents_of(counts), len(counts) <= _FEW_VALUES
    if styles := styled_numbers(column, contents):
        # A few numbers and a word, such as "$50+", are bands.
        words = set(counts.index) - set(map(_text, styles.numbers)) if few else set()
        if not np.isnan(parse_numbers(words)).any():
            return _checked_for_size(party, name, _parsed(party, name, column, styles))
        contents = Contents.MIXED
    if contents is Contents.WORDS:
        with_units = 0 if few else counts.index.astype(object).str.fullmatch(_WITH_UNIT).sum()
        if with_units > max(_FEW_VALUES, 0.9 * len(counts)):
            fault = "holds numbers with units or words, and is read as categories."
            warn_of_column(
                party, name, f"{fault} Remove those to use it as numbers. {_remedies(party)}"
            )
        check_spellings(party, name, counts.index.tolist())
        return text
    if contents is Contents.DATES:
        return _dates(party, name, text, few=few)
    if contents is Contents.CODES:
        # Codes have one length. A lone 07 among quantities is more likely a slip.
        if party._cells_are_untyped or not few or counts.index.str.len().nunique() > 1:
            fault = "has leading zeros, as codes do, and is read as categories."
            warn_of_column(party, name, f"{fault} If it holds quantities, remove the zeros.")
        return text
    if contents is Contents.NUMBERS and party._cells_are_untyped:
        return _checked_for_dates(party, name, as_numbers(party, name, column))
    if few and contents is Contents.MIXED:
        remedy = _remedies(party)
        warn_of_column(party, name, f"mixes numbers and words, and is read as categories. {remedy}")
        return text
    if few and contents is Contents.NUMBERS and not _is_text_by_accident(column):
        return text
    numbers = as_numbers(party, name, column)
    fault = "is text made of digits, and is read as numbers."
    warn_of_column(party, name, f"{fault} If they are codes, give the column dtype category.")
    return numbers


def value_counts(text: Cells | pd.Series) -> pd.Series:
    """Without the missing values."""
    counts = pd.Series(text, dtype=object).value_counts()
    return counts[[value.lower() not in GAP_WORDS for value in counts.index]]


def styled_numbers(column: pd.Series, contents: Contents) -> Styles | None:
    """For a column that is mostly numbers like $1,234.00, (123), 12.5% or 12 km."""
    if contents in (Contents.NUMBERS, Contents.CODES, Contents.DATES):
        return None
    if not (styles := _styled(column)) or not styles.are_most:
        return None
    # A few terms like "36 months" serve well as categories, and "12 Elm" is no quantity.
    words = {word for _, word in styles.units if word}
    if words and (len(styles.numbers) <= _FEW_VALUES or len(words) > _MOST_UNITS):
        return None
    return styles


def _styled(column: pd.Series) -> Styles | None:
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


def _is_text_by_accident(column: pd.Series) -> bool:
    """One "?", or one number typed as text, makes pandas hold a column of numbers as text."""
    return any(
        not isinstance(cell, str) or cell.strip().lower() in GAP_WORDS
        for cell in column.dropna().unique()
    )


def likeness(value: str) -> str:
    """The same for values that differ only in case, spacing, letter width or a final point."""
    return folded(unicodedata.normalize("NFKC", value)).removesuffix(".")


def check_spellings(party: Party, name: str, values: list[str]) -> None:
    # Codes of one letter often differ by case on purpose.
    words = [value for value in values if len(value) > 1]
    if alike := len(words) - len(set(map(likeness, words))):
        warn_of_column(
            party,
            name,
            f"has {alike:,} value(s) that differ from another only in case, spacing or a final "
            "point. Each spelling counts as a value of its own. If they mean the same, write them "
            "the same way.",
        )


def check_stray_classes(party: Party, name: str, text: pd.Series) -> None:
    if contents_of(text.value_counts()) is Contents.MIXED:
        words = np.isnan(parse_numbers(text))
        first = party._row_name(int(words.argmax()))
        fault = f"holds numbers, but {words.sum():,} cell(s) are words, the first in {first}."
        warn_of_column(party, name, f"{fault} Each word counts as a class. Correct any mistakes.")


def _checked_for_dates(party: Party, name: str, numbers: Cells) -> Cells:
    """Dates like 20240131, or a spreadsheet's day numbers if the name or their range says so."""
    present = numbers[~np.isnan(numbers)]
    if len(present):
        low, high = present.min(), present.max()
        serials = 10_000 < low <= high < 60_000 and _DATE_NAME.search(name)
        # Few quantities stay between the day numbers of 1990 and 2035.
        serials = serials or (32_874 <= low <= high < 49_310 and _are_many_and_whole(present))
        if serials or (19_000_000 < low <= high < 21_000_000 and _are_calendar_days(present)):
            text = (
                "looks like dates, and is read as plain numbers. An age in days may serve better."
            )
            warn_of_column(party, name, text)
    return numbers


def _are_many_and_whole(numbers: Cells) -> bool:
    return bool((numbers % 1 == 0).all()) and len(np.unique(numbers)) > _FEW_VALUES


def _are_calendar_days(numbers: Cells) -> bool:
    return bool((np.isin(numbers % 100, range(1, 32)) & (numbers % 10_000 < 1232)).all())


def _dates(party: Party, name: str, text: Cells, *, few: bool) -> Cells:
    if few:
        fault = "holds dates, and is read as categories, so later dates will be unknown values."
        warn_of_column(party, name, f"{fault} An age in days may serve better.")
        return text
    # A weight for each day would fit noise, and no later row would share a day with training.
    keep = "--text" if party._cells_are_untyped else "dtype category"
    warn_of_column(
        party,
        name,
        "holds dates, so the model ignores it. Convert it to numbers (an age in days, say) or "
        f"drop it. With {keep}, each date is a category.",
    )
    return np.full(len(text), np.nan)


def as_numbers(party: Party, name: str, column: pd.Series) -> Cells:
    column = _readable(party, name, column)
    if (plain := number_cells(column)) is not None:
        numbers = plain.values.copy()
    elif _kind(party, name, column) in _NUMBER_KINDS:
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    else:
        numbers = _parsed(party, name, column)
    return _checked_for_size(party, name, numbers)


def _parsed(party: Party, name: str, column: pd.Series, styles: Styles | None = None) -> Cells:
    if styles is not None:
        column = _rewritten(party, name, styles)
    codes, values = pd.factorize(as_text(party, name, column))
    words = pd.Index(values, dtype=object)
    parsed = parse_numbers(words)
    stray = (np.isnan(parsed) & ~words.str.lower().isin(GAP_WORDS))[codes]
    if stray.any() and styles is None and (styles := _styled(column)):
        return _parsed(party, name, column, styles)
    remedy = f"Write numbers like -1234.5. {_remedies(party)}"
    _refuse(party, name, stray, "are not plain numbers", remedy)
    return parsed[codes]


def _rewritten(party: Party, name: str, styles: Styles) -> pd.Series:
    fault = "have another currency or unit than the rest"
    remedy = f"Convert them all to one unit. {_remedies(party)}"
    _refuse(party, name, styles.rows_in_another_unit(), fault, remedy)
    if mark := styles.mark(usual_mark(styles.column)):
        return styles.rewritten(mark)
    fault = "have a decimal comma where others have a decimal point"
    _refuse(party, name, styles.rows_with_a_decimal_comma(), fault, "Use one decimal mark.")
    raise ambiguous_mark(party.name, name)


def ambiguous_mark(source: object, name: str) -> InputError:
    return InputError(
        f"{source}: column {name!r} has numbers like 1.234 or 1,234, and nothing shows whether "
        f"that mark is for decimals or thousands. Give the decimal mark with {option('decimal')}, "
        "or write the numbers like 1234.5."
    )


def _checked_for_size(party: Party, name: str, numbers: Cells) -> Cells:
    huge = np.abs(numbers) > _LARGEST
    remedy = "Correct them, or replace them with missing values."
    _refuse(party, name, huge, "are infinite or beyond 1e100", remedy)
    return numbers


def as_text(party: Party, name: str, column: pd.Series) -> Cells:
    if isinstance(column.array, NumberCells):
        column = column.astype(object)
    try:
        codes, values = pd.factorize(in_numpy(column))
        texts = [*map(_text, scalars(values))]
    except TypeError:
        raise _unusable(party, name, "lists or other containers") from None
    except UnicodeDecodeError:
        raise _unusable(party, name, "bytes that are not UTF-8 text") from None
    # A missing value's code is -1, which picks the last entry.
    return np.array([*texts, ""], object)[codes]


def as_levels(party: Party, name: str, column: pd.Series, levels: Sequence[str]) -> Cells:
    """As text, but in a model's own spelling: its level "$5" may have been read as the number 5."""
    text = as_text(party, name, column)
    codes, values = pd.factorize(text)
    if not (unknown := set(values) - {"", *levels}):
        return text
    spelled = {_text(level): level for level in levels}
    if all(map(_is_quantity, unknown)):
        plain = pd.Series(levels, dtype=object)
        if (styles := _styled(plain)) and (mark := styles.mark(usual_mark(column) or ".")):
            plain = styles.rewritten(mark)
        by_value = {
            canonical(float(number)): level
            for number, level in zip(plain, levels, strict=True)
            # Among plain levels "1.10" is not "1.1", but a widened float32 is its short form.
            if _is_quantity(number) and (styles or canonical(float(level)) != float(level))
        }
        spelled |= {v: by_value[float(v)] for v in unknown if float(v) in by_value}
    return np.array([spelled.get(v, v) if v in unknown else v for v in values], object)[codes]


def _text(value: object) -> str:
    value = canonical(value)
    # A missing value turns integer codes into floats, and in a file too 2.0 must still be "2".
    if isinstance(value, float) and (value.is_integer() or np.isnan(value)):
        return "" if np.isnan(value) else str(int(value))
    text = normalise(str(value)).replace("\N{NO-BREAK SPACE}", " ")
    return text.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(text) else text


def _readable(party: Party, name: str, column: pd.Series) -> pd.Series:
    """In NumPy, and with text in place of bytes."""
    column = in_numpy(column)
    if column.dtype != object or pd.api.types.infer_dtype(column) != "bytes":
        return column
    return column.where(column.isna(), as_text(party, name, column))


def _remedies(party: Party) -> str:
    if party._cells_are_untyped:
        return (
            "Use --gap WORD if a word means a missing value, --text COLUMN for categories, or "
            "--drop COLUMN to leave it out."
        )
    return "In vfl.read_table, use gap= if a word means a missing value, or text= for categories."


def _kind(party: Party, name: str, column: pd.Series) -> str:
    if isinstance(column.array, NumberCells):
        return "floating" if column.array.has_numbers() else "string"
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind not in _NUMBER_KINDS | _TEXT_KINDS | {"categorical"}:
        raise _unusable(party, name, f"{kind} values")
    return kind


def _unusable(party: Party, name: str, what: str) -> InputError:
    return InputError(
        f"{party.name}: column {name!r} holds {what}, which a model cannot use. Convert it to "
        "numbers (an age in days, say) or text, or drop it."
    )


def _refuse(party: Party, name: str, bad: NDArray[np.bool_], fault: str, remedy: str) -> None:
    if bad.any():
        raise InputError(
            f"{party.name}: column {name!r} holds numbers, but {bad.sum():,} cell(s) {fault}, the "
            f"first in {party._row_name(int(bad.argmax()))}. {remedy}"
        )


def warn_of_column(party: Party, name: str, text: str) -> None:
    warnings.warn(f"{party.name}: column {name!r} {text}", DataWarning, stacklevel=2)
