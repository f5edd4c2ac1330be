"""Finds the rows in which a spreadsheet sums up the others."""

import dataclasses
import re
import warnings
from collections.abc import Sequence

import pandas as pd

from vfl._base.errors import DataWarning
from vfl._data.files.sheets import Sheet
from vfl._data.number_cells import number_cells

_TOTAL = (
    "totals?|totale|totaal|total général|(?:gesamt)?summe|gesamt(?:ergebnis)?|итого|合[计計]|总计"
)
_STATISTIC = (
    rf"{_TOTAL}|sum|averages?|avg|mean|median|count|minimum|maximum|std\.? ?dev|standard deviation"
    "|mittelwert|moyenne|promedio|平均值?"
)
_ENDING = r"\.?(?: \(.*\))? ?:?"
_SUMMARY = re.compile(rf"(?:(?:grand|overall|sub)[- ]?)?(?:{_STATISTIC}){_ENDING}", re.IGNORECASE)
_CAPTION = re.compile(rf"(?=.{{5}}){_SUMMARY.pattern}(?: .*)?", re.IGNORECASE)
"""A word as short as "sum" may happen to be a code."""
_CODE = re.compile(r"\S*\d\S*")
_SUBTOTAL = re.compile(rf"(?:grand|sub)[- ]?total{_ENDING}", re.IGNORECASE)
_MAY_BE_A_NAME = re.compile(rf"(?:min|max|std|n){_ENDING}", re.IGNORECASE)
_GRAND = re.compile(rf"grand (total|average|count){_ENDING}", re.IGNORECASE)


def without_totals(sheet: Sheet, ids: Sequence[str]) -> Sheet:
    """Two files' totals would match as one more person, with enormous values."""
    cells = sheet.cells
    if len(cells) < 2:
        return sheet
    keys = [column for name, column in cells.items() if name in ids]
    rows = _last_rows(cells, keys)
    # Excel ends with "Grand Total" where it has put "North Total" below each group.
    grand = [found[1].lower() for label in rows.values() if (found := _GRAND.fullmatch(label))]
    endings = tuple(f" {word}" for word in grand)
    for column in keys:
        if number_cells(column) is None:
            rows |= _among_ids([cell.strip() for cell in column.tolist()], endings)
    if not rows or len(rows) == len(cells):
        return sheet
    skipped = cells.index[sorted(rows)]
    more = f", as are {len(skipped) - 1:,} more such row(s)" * (len(skipped) > 1)
    text = f"{sheet.path}: row {skipped[0]:,} holds totals or averages, and is skipped{more}."
    warnings.warn(text, DataWarning, stacklevel=4)
    return dataclasses.replace(sheet, cells=cells.loc[~cells.index.isin(skipped)])


def _among_ids(ids: list[str], endings: tuple[str, ...]) -> dict[int, str]:
    """Where ids are names, "Total" may be one. Where they are codes, it is none wherever it is."""
    sample = ids[:: len(ids) // 100 + 1]
    codes = sum(bool(_CODE.fullmatch(cell)) for cell in sample) > len(sample) / 2
    label = _CAPTION if codes else _SUBTOTAL
    return {
        at: cell
        for at, cell in enumerate(ids)
        if label.fullmatch(cell) or (endings and cell.lower().endswith(endings))
    }


def _last_rows(cells: pd.DataFrame, keys: list[pd.Series]) -> dict[int, str]:
    """The labels of the summary rows at the end, by position."""
    rows: dict[int, str] = {}
    columns = [column for _, column in cells.items()]
    for at in range(len(cells) - 1, 0, -1):
        filled = [c for c in keys if c.iloc[at].strip()]
        filled = filled or [c for c in columns if c.iloc[at].strip()][:1]
        labels = [c.iloc[at].strip() for c in filled if _is_label(c, at)]
        if not labels:
            break
        rows[at] = labels[0]
    return rows if any(map(_SUMMARY.fullmatch, rows.values())) else {}


def _is_label(column: pd.Series, at: int) -> bool:
    """A word that other rows have too, such as the rating "Average", is a value."""
    cell = column.iloc[at]
    is_word = _SUMMARY.fullmatch(cell.strip()) or _MAY_BE_A_NAME.fullmatch(cell.strip())
    return bool(is_word and (_SUBTOTAL.fullmatch(cell.strip()) or (column == cell).sum() == 1))
