"""Readies a sheet's text for a model: no stray columns, plain numbers, and gaps left empty."""

import dataclasses
import re
import warnings
from collections.abc import Sequence

import pandas as pd

from vfl._columns import gap_word_rows, without_gap_words
from vfl._errors import DataWarning, InputError, listing
from vfl._ids import normalise
from vfl._tables.grids import StoredNumber
from vfl._tables.number_cells import number_cells
from vfl._tables.number_styles import plain_numbers
from vfl._tables.options import option
from vfl._tables.sheets import Sheet

_TOTAL = re.compile(r"\s*(?:(?:grand )?totals?|sum):?\s*", re.IGNORECASE)


def tidy(sheet: Sheet, ids: Sequence[str], as_written: Sequence[str] = ()) -> pd.DataFrame:
    """Ids are untouched. Columns that the user called text get dtype category.

    `attrs["vfl"]` tells a model how the table was read: the words for missing values, the decimal
    mark if the user or the file settled it, and the columns whose mark was only assumed.
    """
    sheet = _without_totals(sheet, ids).without_dropped(ids)
    sheet.check_ids(ids)
    cells = _named_columns(sheet)
    gaps = sorted({normalise(word).lower() for word in sheet.options.gap})
    text = [name for name in sheet.named(sheet.options.text) if name not in ids]
    others = [name for name in cells.columns if name not in ids]
    columns = {name: _stripped(cells[name], gaps) for name in others}
    free = {name: c for name, c in columns.items() if name not in text and name not in as_written}
    plain, decimal, assumed = plain_numbers(sheet, pd.DataFrame(free, cells.index))
    for name, column in plain.items():
        columns[name] = _stripped(column, gaps) if gaps else column
    for name in text:
        words = columns[name].astype(object).map(lambda cell: str(cell) or None)
        columns[name] = words.astype("category")
    columns |= {name: cells[name].astype(object) for name in cells.columns if name in ids}
    table = pd.DataFrame({name: columns[name] for name in cells.columns})
    table.attrs["vfl"] = {"gaps": gaps, "decimal": decimal, "assumed": assumed}
    return table


def _without_totals(sheet: Sheet, ids: Sequence[str]) -> Sheet:
    """Two files' totals would match as one more person, with enormous values."""
    cells = sheet.cells
    if len(cells) < 2:
        return sheet
    last = [column.iloc[-1] for _, column in cells.items()]
    first = [at for at, cell in enumerate(last) if cell.strip()][:1]
    keys = [at for at, name in enumerate(cells.columns) if name in ids and last[at]]
    for at in keys or first:
        if _TOTAL.fullmatch(last[at]) and _is_only_in_last_row(cells.iloc[:, at]):
            text = f"{sheet.path}: row {cells.index[-1]:,} holds totals, and is skipped."
            warnings.warn(text, DataWarning, stacklevel=4)
            return dataclasses.replace(sheet, cells=cells.iloc[:-1])
    return sheet


def _is_only_in_last_row(column: pd.Series) -> bool:
    return bool((column == column.iloc[-1]).sum() == 1)


def _named_columns(sheet: Sheet) -> pd.DataFrame:
    cells = sheet.cells
    keep = [name != "" or any(map(str.strip, column)) for name, column in cells.items()]
    unnamed = [at for at, name in enumerate(cells.columns) if keep[at] and name == ""]
    if unnamed[:1] == [0] and cells.iloc[:, 0].astype(object).str.strip().str.isdigit().all():
        text = f"{sheet.path}: the first column has no name, and is skipped as row numbers."
        warnings.warn(text, DataWarning, stacklevel=4)
        keep[unnamed.pop(0)] = False
    if unnamed:
        raise InputError(
            f"{sheet.path}: column {unnamed[0] + 1} has values but no name. Name it or remove it, "
            f"or if the names are in another row, give {option('header_row')}."
        )
    cells = cells.loc[:, keep]
    if cells.columns.has_duplicates:
        repeated = listing(cells.columns[cells.columns.duplicated()].unique())
        raise InputError(
            f"{sheet.path}: more than one column is named {repeated}. Rename one, or if the names "
            f"are in another row, give {option('header_row')}."
        )
    return cells


def _stripped(column: pd.Series, gaps: Sequence[str]) -> pd.Series:
    if number_cells(column) is not None:
        return without_gap_words(column, gaps)
    cells = [cell if type(cell) is StoredNumber else cell.strip() for cell in column.tolist()]
    stripped = pd.Series(cells, column.index, dtype=object)
    return stripped.mask(gap_word_rows(stripped, gaps), "") if gaps else stripped
