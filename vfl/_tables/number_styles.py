"""Rewrites numbers as 1234.5, whichever marks a file uses for decimals and thousands."""

import re
from dataclasses import dataclass

import pandas as pd

from vfl._columns import GAP_WORDS
from vfl._errors import InputError
from vfl._tables.grids import StoredNumber
from vfl._tables.number_cells import number_cells
from vfl._tables.options import option
from vfl._tables.sheets import Sheet

_SPACERS = " '\u2019\xa0\u202f\u2009"
_MARKED = re.compile(rf"[.,\u2212]|\d[{_SPACERS}]\d")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACERS}]\d{{3}})+"
    lakhs = rf"[1-9]\d?(?:[{thousands}]\d\d)+[{thousands}]\d{{3}}" if decimal == "." else grouped
    digits = rf"(?=[{decimal}]?\d)(?:\d*|{grouped}|{lakhs})(?:[{decimal}]\d+)?"
    return re.compile(rf"[-+\u2212]?{digits}(?:[eE][-+]?\d+)?", re.ASCII)


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _SPACERS),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACERS),
}


@dataclass(frozen=True, repr=False)
class _Column:
    marked: dict[str, set[str]]
    """For each decimal mark, the cells with any mark in them that it can read."""

    def shown(self) -> set[str]:
        """The marks that some cell needs."""
        return {mark for mark, other in (".,", ",.") if self.marked[mark] - self.marked[other]}

    def reads_two_ways(self) -> bool:
        return not self.shown() and any("." in c or "," in c for c in self.marked["."])


def plain_numbers(
    sheet: Sheet, cells: pd.DataFrame
) -> tuple[dict[str, pd.Series], str | None, list[str]]:
    """The columns that change, the file's decimal mark, and the columns whose mark is assumed.

    One clear number settles its column, or failing that the file.
    """
    columns = {str(name): found for name, column in cells.items() if (found := _survey(column))}
    shown = {mark for column in columns.values() for mark in column.shown()}
    # Where the comma is the decimal mark, files use another separator.
    fallback = "." if sheet.separator == "," and not shown else None
    settled = sheet.options.decimal or (shown.pop() if len(shown) == 1 else None)
    usual = settled or fallback
    assumed = [name for name, c in columns.items() if not settled and c.reads_two_ways()]
    plain = {}
    for name, column in columns.items():
        if usual is None and column.reads_two_ways():
            raise InputError(
                f"{sheet.path}: column {name!r} has numbers like 1.234 or 1,234, and nothing shows "
                f"whether that mark is for decimals or thousands. Give the decimal mark with "
                f"{option('decimal')}."
            )
        if len(marks := column.shown() or {usual or "."}) > 1:
            continue  # It is refused if a model needs it, with the first row that has a comma.
        mark = marks.pop()
        changes = {
            c: new for c in column.marked[mark] if (new := c.translate(_TO_PLAIN[mark])) != c
        }
        if changes:
            rewritten = [c if type(c) is StoredNumber else changes.get(c, c) for c in cells[name]]
            plain[name] = pd.Series(rewritten, cells.index, dtype=object)
    return plain, settled, assumed


def _survey(column: pd.Series) -> _Column | None:
    """None unless most cells are numbers, and some have marks."""
    if (numbers := number_cells(column)) is not None:
        if numbers.stored or numbers.are_integers():
            return None
        # A point reads them all and changes none, so one cell that needs it stands for the rest.
        for cell in numbers:
            if "." in cell and cell not in GAP_WORDS and not _NUMBER[","].fullmatch(cell):
                return _Column({".": {cell}, ",": set()})
    written = [cell for cell in column.tolist() if type(cell) is not StoredNumber]
    if not _MARKED.search("\n".join(written)):
        return None
    counts = pd.Series(written, dtype=object).value_counts()
    marked: dict[str, set[str]] = {".": set(), ",": set()}
    lead = len(column) - len(written)
    for cell, count in zip(counts.index.tolist(), counts.tolist(), strict=True):
        if cell.lower() not in GAP_WORDS:
            marks = [mark for mark, number in _NUMBER.items() if number.fullmatch(cell)]
            lead += count if marks else -count
            for mark in marks if _MARKED.search(cell) else ():
                marked[mark].add(cell)
    return _Column(marked) if lead > 0 and any(marked.values()) else None
