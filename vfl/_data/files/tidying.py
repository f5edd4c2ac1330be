"""Cleans a sheet's text for a model: no stray columns, plain numbers, missing values empty."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vfl._base.errors import DataWarning, InputError, listing
from vfl._data.contents import ambiguous_mark, marker_rows, option, without_markers
from vfl._data.files.sheets import Sheet
from vfl._data.files.totals import without_totals
from vfl._data.ids import normalise
from vfl._data.number_cells import StoredNumber, number_cells
from vfl._data.number_styles import Styles, styles_of


def tidy(sheet: Sheet, ids: Sequence[str], as_written: Sequence[str] = ()) -> pd.DataFrame:
    """Ids are untouched. Columns that the user called text get dtype category.

    `attrs["vfl"]` tells a model how the table was read: the words for missing values, the decimal
    mark if the user or the file settled it, and the columns whose mark was only assumed.
    """
    sheet = without_totals(sheet, ids).without_dropped(ids)
    sheet.check_cells(ids)
    cells = _named_columns(sheet)
    markers = sorted({normalise(word).lower() for word in sheet.options.gap})
    text = [name for name in sheet.named(sheet.options.text) if name not in ids]
    columns = {name: _stripped(cells[name], markers) for name in cells.columns if name not in ids}
    free = {name: c for name, c in columns.items() if name not in text and name not in as_written}
    styled = {name: s for name, c in free.items() if (s := styles_of(c)) and s.are_most}
    decimal, assumed = _decimal_mark(sheet, styled)
    for name, styles in styled.items():
        if mark := styles.mark("." if name in assumed else decimal):
            columns[name] = _in_plain_digits(styles, mark, markers)
        elif styles.reads_two_ways() and not styles.units:
            raise ambiguous_mark(sheet.path, name)
    for name in text:
        words = columns[name].astype(object).map(lambda cell: str(cell) or None)
        columns[name] = words.astype("category")
    columns |= {name: cells[name].astype(object) for name in cells.columns if name in ids}
    table = pd.DataFrame({name: columns[name] for name in cells.columns})
    table.attrs["vfl"] = {"gaps": markers, "decimal": decimal, "assumed": assumed}
    if decimal == ",":
        commas = [s.rows_with_a_decimal_comma() for s in styled.values() if "," in s.shown]
        rows = len(table) if sheet.options.decimal else int(np.any(commas, axis=0).sum())
        table.attrs["vfl"]["rows_with_commas"] = rows
    return table


def _decimal_mark(sheet: Sheet, styled: dict[str, Styles]) -> tuple[str | None, list[str]]:
    """The file's mark if one is given or shown, and else the columns where a point is assumed."""
    # Text like "1,5 rooms" is weaker evidence than a number that stands alone.
    shown = {mark for styles in styled.values() if not styles.units for mark in styles.shown}
    shown = shown or {mark for styles in styled.values() for mark in styles.shown}
    if sheet.options.decimal or shown:
        return sheet.options.decimal or (shown.pop() if len(shown) == 1 else None), []
    # Where the comma is the decimal mark, files use another separator.
    doubtful = [n for n, s in styled.items() if sheet.separator == "," and s.reads_two_ways()]
    return None, [name for name in doubtful if not styled[name].is_odd_with_a_decimal_point()]


def _in_plain_digits(styles: Styles, mark: str, markers: Sequence[str]) -> pd.Series:
    if styles.are_plain() and (mark == "." or not styles.reads_two_ways()):
        return styles.column
    plain = styles.rewritten(mark)
    # Cells with a unit stay as written, since a model may know them as categories.
    column = styles.column if styles.units else plain
    return column.mask(marker_rows(plain, markers), "") if markers else column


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


def _stripped(column: pd.Series, markers: Sequence[str]) -> pd.Series:
    if number_cells(column) is not None:
        return without_markers(column, markers)
    cells = [cell if type(cell) is StoredNumber else cell.strip() for cell in column.tolist()]
    stripped = pd.Series(cells, column.index, dtype=object)
    return stripped.mask(marker_rows(stripped, markers), "") if markers else stripped
