"""Turns the text cells of a file into a party, settling how the file writes its numbers."""

import warnings
from collections.abc import Sequence

import pandas as pd

from vfl._cli.csv_files import Sheet
from vfl._columns import GAP_WORDS
from vfl._errors import DataWarning, InputError
from vfl._party import Party

_COMMA_NUMBER = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:\.\d{3})+)(?:,\d+)?(?:[eE][-+]?\d+)?"
_POINT_NUMBER = r"[-+]?(?:\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?(?:[eE][-+]?\d+)?"
_ROUNDED_ID = r"\s*\d(?:[.,]\d+)?E\+\d+\s*"


class FileParty(Party):
    _cells_are_untyped = True


def as_written(
    name: str, sheet: Sheet, id_columns: Sequence[str], item: str | None = None
) -> Party:
    """A party whose cells are exactly the file's."""
    party = FileParty(name, sheet.cells, list(id_columns), item=item)
    for column in party._id_columns + party._item_columns:
        if rounded := sum(sheet.cells[column].str.fullmatch(_ROUNDED_ID)):
            raise InputError(
                f"{name}: id column {column!r} has {rounded:,} id(s) written like 1.23E+15, so a "
                "spreadsheet has rounded them. Export the column again as text."
            )
    return party


def for_a_model(
    name: str,
    sheet: Sheet,
    id_columns: Sequence[str],
    label: str | None = None,
    item: str | None = None,
) -> Party:
    """A party whose numbers are written plainly, with no column that only counts the rows."""
    cells = sheet.cells
    if cells.columns[0] == "" and cells.iloc[:, 0].str.isdigit().all():
        text = f"{sheet.path}: the first column has no name, and is skipped as row numbers."
        warnings.warn(text, DataWarning, stacklevel=2)
        cells = cells.iloc[:, 1:]
    cells = cells.loc[:, [n != "" or c.str.strip().any() for n, c in cells.items()]]
    if "" in cells.columns:
        raise InputError(f"{sheet.path}: a column has values but no name. Name it or remove it.")
    party = as_written(name, Sheet(sheet.path, sheet.delimiter, cells), id_columns, item)
    party.label = label
    others = [column for column in cells.columns if column not in [*id_columns, item]]
    party.table = party.table.assign(**_plain_numbers(sheet, cells[others]))
    return party


def _plain_numbers(sheet: Sheet, cells: pd.DataFrame) -> dict[str, pd.Series]:
    """A file writes 1,234.5 or 1.234,5 throughout, and one clear number settles which."""
    with_point, with_comma = {}, {}
    for name, column in cells.items():
        values = pd.Series(column.unique(), dtype=object).str.strip()
        values = values[~values.str.lower().isin(GAP_WORDS)]
        if values.str.contains("[.,]").any():
            if values.str.fullmatch(_POINT_NUMBER).all():
                with_point[str(name)] = column
            if values.str.fullmatch(_COMMA_NUMBER).all():
                with_comma[str(name)] = column
    either = [name for name in with_point if name in with_comma]
    points, commas = len(with_point) > len(either), len(with_comma) > len(either)
    if not points and not commas and sheet.delimiter == ",":
        points = True  # Where the comma is the decimal mark, files use another delimiter.
    if either and points == commas:
        raise InputError(
            f"{sheet.path}: column {either[0]!r} has numbers like 1.234 or 1,234, and nothing "
            "shows whether that mark is for decimals or thousands. Save the file with commas "
            "between cells and no thousands separators."
        )
    for name in either:
        del (with_comma if points else with_point)[name]
    plain = {name: column.str.replace(",", "") for name, column in with_point.items()}
    for name, column in with_comma.items():
        plain[name] = column.str.replace(".", "").str.replace(",", ".")
    return plain
