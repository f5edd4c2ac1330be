"""Turns the files that a command names into parties."""

import re
import warnings
from collections.abc import Sequence
from typing import Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._base.errors import DataWarning, InputError
from vfl._data.columns import as_levels
from vfl._data.contents import likeness, parse_numbers
from vfl._data.encoding import Categories, Encoder
from vfl._data.files.sheets import Sheet
from vfl._data.files.tidying import tidy
from vfl._data.files.totals import without_totals
from vfl._data.number_cells import number_cells
from vfl._data.party import Party, Published

_MARKED = re.compile(r"[.,(\u2212]|\d[ ']\d|\d-$")


class FileParty(Party):
    """Its cells stay text until a job reads them, since a stored model fixes each column's kind."""

    _cells_are_untyped = True
    file_rows: Sequence[int] = ()

    def _row_name(self, position: int) -> str:
        if len(self.file_rows) != len(self.table):
            return super()._row_name(position)
        return f"row {self.file_rows[position]:,} of the file"

    def _subset(self, rows: NDArray[np.intp]) -> Self:
        subset = super()._subset(rows)
        if len(self.file_rows) == len(self.table):
            subset.file_rows = [self.file_rows[row] for row in rows]
        return subset


def as_written(name: str, sheet: Sheet, id_columns: Sequence[str]) -> Party:
    """A party whose cells are exactly the file's."""
    sheet = without_totals(sheet, id_columns).without_dropped(id_columns)
    sheet.check_cells(id_columns)
    cells = sheet.cells.astype(object)
    if (cells.columns == "").sum() > 1:  # Empty columns with no name, which hold nothing to keep.
        cells = cells.loc[:, [n != "" or any(map(str.strip, c)) for n, c in cells.items()]]
    _check_rows(sheet, cells, id_columns)
    return FileParty(name, cells, list(id_columns))


def for_a_model(
    name: str,
    sheet: Sheet,
    id_columns: Sequence[str],
    label: str | None = None,
    item: str | None = None,
    encoders: Sequence[Encoder] = (),
) -> Party:
    """`encoders` are those of the model that will score it."""
    words = [e.name for e in encoders if isinstance(e, Categories) and _were_written(e, sheet)]
    table = tidy(sheet, [*id_columns, *([item] if item else [])], words)
    _check_rows(sheet, table, id_columns)
    if label in table.columns and number_cells(table[label]) is not None:
        table[label] = table[label].astype(object)  # Its classes are counted and sorted as text.
    party = FileParty(name, table.reset_index(drop=True), list(id_columns), label, item=item)
    party.file_rows = table.index.tolist()
    # Whoever has the file can read it. A server puts its policy's list in place of this.
    party._published = frozenset(get_args(Published))
    for encoder in encoders:
        if isinstance(encoder, Categories) and encoder.name in table.columns:
            _check_spellings(party, encoder)
    return party


def _check_rows(sheet: Sheet, cells: pd.DataFrame, id_columns: Sequence[str]) -> None:
    if not len(cells):  # No error, since a batch to be scored may be empty.
        warnings.warn(f"{sheet.path} has no rows below its header.", DataWarning, stacklevel=1)
    for name, column in cells.items():
        if name in id_columns and (empty := column.str.strip() == "").any():
            raise InputError(
                f"{sheet.path}: id column {name!r} has {empty.sum():,} empty cell(s), the first in "
                f"row {empty.idxmax():,}. Fill them, or remove rows of units, totals or notes."
            )


def _check_spellings(party: Party, encoder: Categories) -> None:
    known = {likeness(level) for level in encoder.levels if len(level) > 1}
    cells = as_levels(party, encoder.name, party.table[encoder.name], encoder.levels)
    unknown = set(cells) - set(encoder.levels)
    if alike := sum(likeness(value) in known for value in unknown):
        text = (
            f"{party.name}: column {encoder.name!r} has {alike:,} value(s) that differ from the "
            "model's only in case, spacing or a final point. They count as unknown values."
        )
        warnings.warn(text, DataWarning, stacklevel=1)


def _were_written(encoder: Categories, sheet: Sheet) -> bool:
    """Whether training took the cells as they were, however like numbers these few look."""
    if np.isnan(parse_numbers(encoder.levels)).all():
        return True
    marked = [level for level in encoder.levels if _MARKED.search(level)]
    cells = sheet.cells.loc[:, sheet.cells.columns == encoder.name].to_numpy().ravel()
    return not {cell.strip() for cell in cells}.isdisjoint(marked)
