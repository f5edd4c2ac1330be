"""Reads a party's columns as numbers or as text, and refuses what is neither."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._errors import DataWarning, InputError
from vfl._ids import normalise
from vfl._party import Party

Cells = NDArray[Any]
"""Floats with NaN for a gap, or `str` objects with "" for a gap."""

GAP_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."})
"""What stands for a gap among numbers, in lower case. Among words only an empty cell does."""

_LARGEST = 1e100
_FEW_VALUES = 20
_PLAIN_NUMBERS = "Write numbers like -1234.5, with no separator or unit, and leave gaps empty."
_TRUTH = {"true": "1", "false": "0"}
_FORMATTED_NUMBER = r"[-+\u2212($€£¥\s']*\d[\d.,'\u2019\s]*(?:[eE][-+]?\d+)?[-%)$€£¥\s]*"
_WHOLE_FLOAT = re.compile(r"-?\d+\.0")
_DATE = r"\d{1,4}[-/]\d\d?[-/]\d{1,4}(?:[T ].*)?"
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_TEXT_KINDS = {"string", "mixed", "mixed-integer"}


def gaps_in(cells: Cells) -> NDArray[np.bool_]:
    return np.asarray(cells == "" if cells.dtype == object else np.isnan(cells))


def read_features(party: Party, but: str | None = None) -> dict[str, Cells]:
    frame = party._frame()
    names = [name for name in party._feature_names() if name != but]
    return {name: read_column(party, name, frame[name]) for name in names}


def read_column(party: Party, name: str, column: pd.Series) -> Cells:
    """Read a column whose kind is not yet known."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return as_text(party, name, column)
    if _kind(party, name, column) in _NUMBER_KINDS:
        return as_numbers(party, name, column)
    text = as_text(party, name, column)
    counts = pd.Series(text).value_counts()
    counts = counts[~counts.index.str.lower().isin(GAP_WORDS)]
    parsed = ~np.isnan(_parse(counts.index))
    formatted = ~parsed & counts.index.str.fullmatch(_FORMATTED_NUMBER)
    if counts[parsed | formatted].sum() <= counts.sum() / 2:
        if len(counts) and counts.index.str.fullmatch(_DATE).all():
            _notice(
                party, name, "holds dates, and is read as categories. Numbers may serve better."
            )
        return text
    if counts.index.str.isdigit().all() and counts.index.str.match("0.").any():
        if party._cells_are_untyped or len(counts) > _FEW_VALUES:
            _notice(party, name, "has leading zeros, as codes do, and is read as categories.")
        return text
    if parsed.all() and party._cells_are_untyped:
        return as_numbers(party, name, column)
    if len(counts) <= _FEW_VALUES and not formatted.any():
        if not parsed.all():
            _notice(party, name, "mixes numbers and words, and is read as categories.")
        return text
    numbers = as_numbers(party, name, column)
    _notice(party, name, "is text made of digits, and is read as numbers. For codes, use category.")
    return numbers


def as_numbers(party: Party, name: str, column: pd.Series) -> Cells:
    if _kind(party, name, column) in _NUMBER_KINDS:
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, values = pd.factorize(as_text(party, name, column))
        words = pd.Index(values, dtype=object)
        parsed = _parse(words)
        numbers = parsed[codes]
        stray = (np.isnan(parsed) & ~words.str.lower().isin(GAP_WORDS))[codes]
        _refuse(party, name, stray, "are not plain numbers", _PLAIN_NUMBERS)
    huge = np.abs(numbers) > _LARGEST
    _refuse(party, name, huge, "are infinite or beyond 1e100", "Correct them or make them gaps.")
    return numbers


def as_text(party: Party, name: str, column: pd.Series) -> Cells:
    try:
        codes, values = pd.factorize(column)
    except TypeError:
        raise _unusable(party, name, "lists or other containers") from None
    # A gap's code is -1, which picks the last entry.
    return np.array([*map(_text, values), ""], object)[codes]


def _text(value: object) -> str:
    # A gap turns a column of integer codes into floats, and in a file too 2.0 must still be "2".
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = normalise(str(value)).replace("\N{NO-BREAK SPACE}", " ")
    return text.removesuffix(".0") if _WHOLE_FLOAT.fullmatch(text) else text


def _parse(words: pd.Index) -> NDArray[np.float64]:
    spelled = pd.Series([_TRUTH.get(word.lower(), word) for word in words], dtype=object)
    return pd.to_numeric(spelled, errors="coerce").to_numpy(np.float64)


def _kind(party: Party, name: str, column: pd.Series) -> str:
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind not in _NUMBER_KINDS | _TEXT_KINDS | {"categorical"}:
        raise _unusable(party, name, f"{kind} values")
    return kind


def _unusable(party: Party, name: str, what: str) -> InputError:
    return InputError(
        f"{party.name}: column {name!r} holds {what}. Turn it into numbers (an age in days, say) "
        "or text, or drop it."
    )


def _refuse(party: Party, name: str, bad: NDArray[np.bool_], fault: str, remedy: str) -> None:
    if bad.any():
        raise InputError(
            f"{party.name}: column {name!r} holds numbers, but {bad.sum():,} cell(s) {fault}, the "
            f"first in data row {bad.argmax() + 1:,}. {remedy}"
        )


def _notice(party: Party, name: str, text: str) -> None:
    warnings.warn(f"{party.name}: column {name!r} {text}", DataWarning, stacklevel=2)
