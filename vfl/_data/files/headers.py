"""Finds the row of column names, and with it the sheet or the separator."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from vfl._base.errors import InputError, listing
from vfl._data.contents import option
from vfl._data.files.grids import MAX_COLUMNS, Grid, Row, check_count
from vfl._data.ids import folded
from vfl._data.number_cells import MISSING_MARKERS
from vfl._data.number_styles import is_number

MOST_TITLE_ROWS = 30
_SAMPLE_ROWS = 100
_NUMERIC = re.compile(r"[-+(]?[.,]?\d[\d.,:/'\s-]*(?:[eE][-+]?\d+)?[%)]?")


@dataclass(frozen=True, repr=False)
class Header:
    grid: Grid
    position: int
    width: int
    fit: float
    """The fraction of the next rows that have a cell for each name."""


def width_of(row: Row) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1].strip()), 0)


def fits(row: Row, width: int) -> bool:
    return len(row) >= width and not any(map(str.strip, row[width:]))


def find_header(path: Path, grids: list[Grid], ids: Sequence[str], number: int | None) -> Header:
    found = [header for grid in grids if (header := _header(path, grid, ids, number))]
    # Notes, and text cut at the wrong character, have a single column.
    wide = [header for header in found if header.width > 1]
    found = wide or (found if ids or len(found) == len(grids) else [])
    if not found:
        raise _not_found(path, grids, ids, number)
    if found[0].grid.sheet is not None:
        if len(found) > 1:
            raise InputError(
                f"{path} has a table on each of the sheets {listing(h.grid.sheet for h in found)}. "
                f"Choose one with {option('sheet')}."
            )
        return found[0]
    best, *others = sorted(found, key=_merit, reverse=True)
    if others and best.width > 1 and _merit(best) == _merit(others[0]):
        raise InputError(
            f"{path} could have {best.grid.separator!r} or {others[0].grid.separator!r} between "
            f"its cells. Say which with {option('separator')}."
        )
    return best


def _merit(header: Header) -> tuple[bool, int, int]:
    return header.fit > 0.5, header.width, -header.position


def _header(path: Path, grid: Grid, ids: Sequence[str], number: int | None) -> Header | None:
    top = number or MOST_TITLE_ROWS
    start = top - 1 if number else 0
    sample = {}
    for at, row in enumerate(itertools.islice(grid.rows(None), start, top + _SAMPLE_ROWS), start):
        check_count(path, len(row), MAX_COLUMNS, "columns")
        if width_of(row):
            sample[at] = row
    candidates = [at for at in sample if at < top]
    if ids:
        position = _by_ids(sample, candidates, ids)
    else:
        position = next(iter(candidates), None) if number else _by_shape(sample, candidates)
    if position is None:
        return None
    width = width_of(sample[position])
    below = [fits(row, width) for at, row in sample.items() if at > position]
    return Header(grid, position, width, sum(below) / len(below) if below else 1)


def _by_ids(sample: dict[int, Row], candidates: list[int], ids: Sequence[str]) -> int | None:
    """The first row that names the ids, or a fuller one right below it that does so too."""
    wanted, best = set(map(folded, ids)), None
    for at in candidates:
        if wanted <= {folded(cell.strip().strip('"')) for cell in sample[at]}:
            if best is None or len(_filled(sample[at])) >= len(_filled(sample[best])):
                best = at
        elif best is not None:
            break
    return best


def _by_shape(sample: dict[int, Row], candidates: list[int]) -> int | None:
    """The last row above the numbers that has a name for every column."""
    rows = list(sample.values())
    body = rows[min(len(rows) // 2, MOST_TITLE_ROWS) :]
    columns = [
        [cell for cell in cells if not _is_missing(cell)]
        for cells in itertools.zip_longest(*body, fillvalue="")
    ]
    # Row numbers have no name, and nor has a note beside the table.
    used = {at for at, cells in enumerate(columns) if at and len(cells) > len(body) / 10}
    numeric = {at for at, c in enumerate(columns) if sum(map(_is_numeric, c)) > len(c) / 2}

    def words(at: int) -> set[int]:
        row = sample[at]
        return {
            i for i in _filled(row) & numeric if not (_is_missing(row[i]) or _is_numeric(row[i]))
        }

    # A first row of data ends the search, so that a stray word lower down is no header.
    above = itertools.takewhile(
        lambda at: words(at) or not numeric <= _filled(sample[at]), candidates
    )
    named = [at for at in above if words(at)] if numeric else candidates
    if not named:
        return None
    first = max(named, key=lambda at: (len(used & _filled(sample[at])), -at))
    for at in candidates[candidates.index(first) + 1 :]:
        if len(numeric) < 2 or words(at) != numeric or not used <= _filled(sample[at]):
            break
        if len({sample[at][i] for i in numeric}) < len(numeric):  # Units, or missing values.
            break
        first = at
    return first


def _filled(row: Row) -> set[int]:
    return {at for at, cell in enumerate(row) if cell.strip()}


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKERS


def _is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell.strip())) or is_number(cell)


def _not_found(path: Path, grids: list[Grid], ids: Sequence[str], number: int | None) -> InputError:
    where = f"row {number:,}" if number else f"its first {MOST_TITLE_ROWS} rows"
    what = f"with the id column(s) {listing(ids)}" if ids else "that can be told from its data"
    other = option("sheet" if any(grid.sheet for grid in grids) else "separator")
    # The rows are not quoted, since a file with no header starts with data.
    return InputError(
        f"{path} has no header line {what} in {where}. It needs a row of column names"
        f"{', with an id among them' if ids else ''}. If it has one, "
        f"{'check the spelling, or ' if ids else ''}give {option('header_row')} or {other}."
    )
