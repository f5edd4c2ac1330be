"""Rows from Excel workbooks. The libraries load only when one is read."""

import contextlib
import datetime
import functools
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from vfl._base.errors import InputError, listing
from vfl._data.contents import option
from vfl._data.dtypes import unescaped
from vfl._data.files.grids import (
    MAX_STORED_CELLS,
    UNCALCULATED,
    Grid,
    ReadOptions,
    Row,
    check_bytes,
    check_count,
)
from vfl._data.ids import spelling_in
from vfl._data.number_cells import stored_number

_EXACT_BELOW = 1e15
"""Excel keeps 15 digits of a number."""
_MOST_ROWS = 2**20
_ZERO_PADDED = re.compile("00+")
_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v>0?</v>)?</c>")
_CALCULATE_ON_LOAD = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_Cells = Iterable[list[tuple[object, str | None]]]
"""Each row's values and their number formats."""
_Sheets = dict[str, tuple[bool, Callable[[], _Cells]]]
"""Whether each sheet is visible, and its cells."""


@contextlib.contextmanager
def open_workbook(path: Path, options: ReadOptions) -> Iterator[list[Grid]]:
    data = path.read_bytes()
    # openpyxl warns of each feature that it would not write back.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        with _readable(path):
            sheets = _xls(data) if path.suffix.lower() == ".xls" else _xlsx(path, data)
        chosen = [name for name, (visible, _) in sheets.items() if visible]
        if options.sheet is not None:
            chosen = [spelling_in(sheets, options.sheet)]
            if chosen[0] not in sheets:
                raise InputError(
                    f"{path} has no sheet {options.sheet!r}. Give {option('sheet')} one of "
                    f"{listing(sheets)}."
                )
        yield [Grid(functools.partial(_rows, path, sheets[name][1]), name) for name in chosen]


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception:  # Neither library has an error of its own for damage, and some quote cells.
        raise InputError(
            f"{path} is damaged, has a password, or is not an {path.suffix} workbook. Open it and "
            "save it again as .xlsx, or if it is text, end its name in .csv."
        ) from None


def _xlsx(path: Path, data: bytes) -> _Sheets:
    import openpyxl

    # `zipfile` unpacks no more of a member than it declares.
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_bytes(path, sum(member.file_size for member in archive.infolist()))
        parts = [name for name in archive.namelist() if name.endswith(".xml")]
        doubtful = any(_NO_RESULT.search(archive.read(n)) for n in parts if "worksheets/" in n)
        stale = any(_CALCULATE_ON_LOAD.search(archive.read(n)) for n in parts if "workbook" in n)

    @functools.cache
    def opened(*, results: bool) -> Any:
        return openpyxl.load_workbook(
            io.BytesIO(data), read_only=True, data_only=results, keep_links=False
        )

    def rows(title: str, *, results: bool = True) -> Any:
        sheet = opened(results=results)[title]
        sheet.reset_dimensions()  # Some programs declare too few rows, and the rest would be lost.
        return sheet.rows

    @functools.cache
    def uncalculated(title: str) -> set[tuple[int, int]]:
        if not doubtful:
            return set()
        return _uncalculated(path, rows(title), rows(title, results=False), stale=stale)

    def cells(title: str) -> _Cells:
        lost = uncalculated(title)
        for number, row in enumerate(rows(title)):
            yield [
                (UNCALCULATED if lost and (number, at) in lost else cell.value, cell.number_format)
                for at, cell in enumerate(row)
            ]

    return {
        sheet.title: (sheet.sheet_state == "visible", functools.partial(cells, sheet.title))
        for sheet in opened(results=True).worksheets
    }


def _uncalculated(path: Path, results: Any, formulas: Any, *, stale: bool) -> set[tuple[int, int]]:
    """The row and column of each formula that has no result.

    XlsxWriter saves 0 for a result that it was not given, and marks the workbook as `stale`.
    """
    empty, zeros, calculated, count = set(), set(), set(), 0
    for number, (row, written) in enumerate(zip(results, formulas, strict=True)):
        count += len(row)
        check_count(path, number + 1, _MOST_ROWS, "rows in a sheet")
        check_count(path, count, MAX_STORED_CELLS, "cells")
        for at, cell in enumerate(row):
            if written[at].data_type != "f":
                continue
            if cell.value is None and cell.data_type == "n":
                empty.add((number, at))
            elif stale and cell.value == 0 and cell.data_type == "n":
                zeros.add((number, at))
            else:
                calculated.add(at)
    return {(number, at) for number, at in empty | zeros if at not in calculated}


def _xls(data: bytes) -> _Sheets:
    import xlrd

    book = xlrd.open_workbook(
        file_contents=data, formatting_info=True, ragged_rows=True, logfile=io.StringIO()
    )

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    formats = [book.format_map[style.format_key].format_str for style in book.xf_list]

    def cells(sheet: Any) -> _Cells:
        return ([(value(c), formats[c.xf_index]) for c in row] for row in sheet.get_rows())

    return {s.name: (not s.visibility, functools.partial(cells, s)) for s in book.sheets()}


def _rows(path: Path, cells: Callable[[], _Cells], header: int | None) -> Iterator[Row]:
    count = characters = 0
    with _readable(path):
        for number, stored in enumerate(cells(), 1):
            row = [_text(*cell) for cell in stored]
            # A workbook stores a text once, however many cells show it.
            count, characters = count + len(row), characters + sum(map(len, row))
            check_count(path, number, _MOST_ROWS, "rows in a sheet")
            check_count(path, count, MAX_STORED_CELLS, "cells")
            check_bytes(path, characters)
            yield row


def _text(value: object, number_format: str | None) -> str:
    if value is None or isinstance(value, str):
        return unescaped(value or "")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        text = stored_number(float(value), _EXACT_BELOW)
        # Codes are often kept as numbers, with a format that shows their zeros.
        if number_format and _ZERO_PADDED.fullmatch(number_format) and text.isdigit():
            return text.zfill(len(number_format))
        return text
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)
