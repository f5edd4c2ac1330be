"""Reads numbers as people write them: grouped, in brackets, as percentages or with a unit.

This is the one rule for a file's columns and for a DataFrame's columns of text.
"""

import functools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._data.ids import folded
from vfl._data.number_cells import MISSING_MARKERS, StoredNumber, number_cells

CURRENCY_SIGNS = r"$¢£¥\u0e3f\u20a0-\u20c0"
# Other sets of three capitals, as in "SKU 12", are more often part of a code.
_CURRENCY_CODES = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|ISK|"
    "JPY|KES|KRW|KWD|KZT|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD|"
    "THB|TRY|TWD|UAH|USD|VND|ZAR"
)
_CURRENCY = rf"[A-Z]{{0,3}}\$|[{CURRENCY_SIGNS}元円원]|{_CURRENCY_CODES}|(?:kr|Rs|Rp)\.?|Fr\.|zł|Kč"
_SAME_CURRENCY = {"EUR": "€", "GBP": "£", "USD": "$", "US$": "$", "INR": "₹"}
_LETTER = r"(?:[^\W\d_]|[/°])"
# With no space before it, one letter or an ordinal's ending is part of a code, as in 12A.
_WORD = rf"(?:(?<= ){_LETTER}|(?(lead){_LETTER}|(?!st|nd|rd|th){_LETTER}{{2}})){_LETTER}{{0,11}}\.?"
_AROUND = re.compile(
    rf"([-+(]?) ?(?P<lead>{_CURRENCY}|%)? ?([-+(]?) ?0 ?([-)]?) ?"
    rf"(?:({_CURRENCY}|%)|({_WORD}))? ?([-)]?)"
)
_SIGNS = {" ": "", "+ ": "", "- ": "-", "( )": "-", " -": "-"}
"""From what stands before and after the digits."""
_DASHES = str.maketrans("\u2212\u2013\u2014", "---")
_NIL = re.compile(rf"({_CURRENCY})\s*-|-\s*({_CURRENCY})")
"""How accounting formats show zero. A dash with no currency is a missing value."""

_SPACERS = " '\u2019\xa0\u202f\u2009"
_CELL = re.compile(
    rf"(\D*?)((?:(?<![^\W\d])[.,])?[0-9](?:[0-9.,{_SPACERS}]*[0-9])?(?:[eE][-+]?[0-9]+)?)(\D*)"
)
_NOT_AN_INTEGER = re.compile(r"[^-+0-9\n]|-(?![0-9])")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACERS}]\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}" if decimal == "." else grouped
    return re.compile(rf"(?:\d*|{grouped}|{lakhs})(?:[{decimal}]\d+)?(?:[eE][-+]?\d+)?", re.ASCII)


_DIGITS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("", "", "," + _SPACERS),
    ",": str.maketrans(",", ".", "." + _SPACERS),
}


class _Form(NamedTuple):
    """What stands around a number's digits."""

    sign: str
    currency: str = ""
    """Or the percent sign."""
    word: str = ""


class _Number(NamedTuple):
    form: _Form
    digits: str
    marks: str
    """The decimal marks that can read it."""

    def plain(self, mark: str) -> str:
        scale = "e-2" if self.form.currency == "%" else ""
        return self.form.sign + self.digits.translate(_TO_PLAIN[mark]) + scale


@functools.lru_cache(256)
def _form(before: str, after: str) -> _Form | None:
    around = " ".join(f"{before}0{after}".translate(_DASHES).split())
    if not (found := _AROUND.fullmatch(around)):
        return None
    first, lead, second, third, trail, word, fourth = found.groups("")
    if (sign := _SIGNS.get(f"{first}{second} {third}{fourth}")) is None:
        return None
    word = word.casefold().removesuffix(".")
    singular = word.removesuffix("s") if len(word) > 2 else word
    currency = _SAME_CURRENCY.get(lead + trail, lead + trail)
    return _Form(sign or ("+" if around == "+0" else ""), currency, singular)


def _number(cell: str) -> _Number | None:
    if not (parts := _CELL.fullmatch(cell)):
        nil = _NIL.fullmatch(cell.strip().translate(_DASHES))
        return _number(f"0 {nil[1] or nil[2]}") if nil else None
    before, digits, after = parts.groups()
    if (form := _form(before, after)) is None or (form.currency == "%" and "e" in digits.lower()):
        return None
    marks = "".join(mark for mark, pattern in _DIGITS.items() if pattern.fullmatch(digits))
    return _Number(form, digits, marks) if marks else None


def is_number(cell: str) -> bool:
    """A word after the digits does not count, as it may be a column's name: "30 days"."""
    number = _number(cell)
    return number is not None and not number.form.word


def _is_written(cell: object) -> bool:
    """A stored number's point is surely a decimal point."""
    return isinstance(cell, str) and type(cell) is not StoredNumber


@dataclass(frozen=True, repr=False)
class Styles:
    """How the numbers of one column are written."""

    column: pd.Series
    numbers: dict[str, _Number]
    """By the cell's text."""
    are_most: bool
    """Whether most cells that have a value are numbers."""

    @functools.cached_property
    def shown(self) -> set[str]:
        """The decimal marks that some cell needs."""
        return {number.marks for number in self.numbers.values()} - {".,"}

    @functools.cached_property
    def units(self) -> set[tuple[str, str]]:
        return {number.form[1:] for number in self.numbers.values()} - {("", "")}

    @property
    def unit(self) -> str:
        return "".join(min(self.units, default=()))

    def rows_with_a_unit(self) -> int:
        cells = [cell for cell, number in self.numbers.items() if any(number.form[1:])]
        return int(self.column.isin(cells).sum())

    def is_odd_with_a_decimal_point(self) -> bool:
        """Few mean thousandths by €1.234, or over a thousand by 1,234%."""
        odd = "," if self.unit == "%" else "." if is_currency(self.unit) else None
        return odd is not None and any(odd in each for each in self._digits)

    @property
    def _digits(self) -> Iterator[str]:
        return (number.digits for number in self.numbers.values())

    def reads_two_ways(self) -> bool:
        return not self.shown and any("." in each or "," in each for each in self._digits)

    def are_plain(self) -> bool:
        same = (number.plain(".") == cell.strip() for cell, number in self.numbers.items())
        return "," not in self.shown and all(same)

    def mark(self, usual: str | None) -> str | None:
        """The column's decimal mark. `usual` settles a column that can be read two ways."""
        if self.reads_two_ways():
            return usual or self._customary_mark()
        return None if len(self.shown) > 1 else next(iter(self.shown), ".")

    def _customary_mark(self) -> str | None:
        """$1,234 is no fraction of a dollar, and 1.234% is not over a thousand percent."""
        with_commas = {"," in each for each in self._digits if not each.isdigit()}
        signs = {currency for currency, _ in self.units}
        if with_commas == {True} and signs and signs <= {"$", "£", "¥", "₹"}:
            return "."
        return "." if with_commas == {False} and signs == {"%"} else None

    def rewritten(self, mark: str) -> pd.Series:
        """With each number written like -1234.5."""
        plain = {cell: number.plain(mark) for cell, number in self.numbers.items()}
        cells = [plain.get(c, c) if _is_written(c) else c for c in self.column.tolist()]
        return pd.Series(cells, self.column.index, dtype=object)

    def rows_with_a_decimal_comma(self) -> NDArray[np.bool_]:
        commas = [cell for cell, number in self.numbers.items() if number.marks == ","]
        return self.column.isin(commas).to_numpy(bool)

    def rows_in_another_unit(self) -> NDArray[np.bool_]:
        """Than the commonest. Zero needs no unit, and a sum of money need not repeat it."""
        units = [self._unit_of(cell) for cell in self.column.tolist()] if self.units else []
        counts = Counter(unit for unit in units if unit)
        if len(counts) < 2:
            return np.zeros(len(self.column), bool)
        [(usual, _)] = counts.most_common(1)
        return np.array([unit not in (None, usual) for unit in units])

    def _unit_of(self, cell: Any) -> tuple[str, str] | None:
        if _is_written(cell):
            if (number := self.numbers.get(str(cell))) is None:
                return None
            if any(unit := number.form[1:]):
                return unit
            zero = not number.digits.strip("0.,")
        else:
            zero = bool(pd.isna(cell)) or cell in (0, "0")
        return None if zero or self._is_money else ("", "")

    @functools.cached_property
    def _is_money(self) -> bool:
        return all(currency != "%" and not word for currency, word in self.units)


def styles_of(column: pd.Series) -> Styles | None:
    """None if no cell of text holds a number, or all hold plain integers."""
    if (packed := number_cells(column)) is not None:
        if packed.stored or packed.are_integers():
            return None
        # A point reads them all and changes none, so one cell that needs it stands for the rest.
        for cell in packed:
            if "." in cell and (number := _number(cell)) and number.marks == ".":
                return Styles(column, {cell: number}, are_most=True)
    present = column.dropna().tolist()
    written = Counter(filter(_is_written, present))
    if not _NOT_AN_INTEGER.search("\n".join(written)):
        return None
    numbers, words = {}, 0
    for cell, count in written.items():
        if number := _number(cell):
            numbers[cell] = number
        else:
            # A missing value takes no side, and a word counts against the numbers.
            words += count if cell.strip().lower() in MISSING_MARKERS else 2 * count
    return Styles(column, numbers, are_most=len(present) > words) if numbers else None


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def usual_mark(column: pd.Series) -> str | None:
    """The decimal mark of the file that a column came from."""
    decimal = column.attrs.get("vfl", {}).get("decimal")
    return decimal or ("." if noted(column, "assumed") else None)


def rows_with_decimal_commas(table: pd.DataFrame) -> int:
    """In the file that it came from. All count if the user gave that mark."""
    return int(table.attrs.get("vfl", {}).get("rows_with_commas", 0))


def noted(column: pd.Series, topic: str) -> Any:
    """What the file reader recorded of this column, in a list of names or a mapping from them."""
    notes = column.attrs.get("vfl", {}).get(topic, ())
    name = next((name for name in notes if folded(name) == folded(str(column.name))), None)
    return notes.get(name) if isinstance(notes, dict) else name
