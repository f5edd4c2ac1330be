"""The CSV files that commands write, with cells that a spreadsheet will not run."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterable

import pandas as pd

_FORMULA = re.compile(r"\s*(?![-+]?[\d.]+$)[=+\-@]")
_NEGATIVE = re.compile(r"\s*[-+][\d.,'\xa0\u202f ]*(?:[eE][-+]?\d+)?%?")


def to_bytes(header: Iterable[object], rows: Iterable[Iterable[object]], delimiter: str) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows(itertools.chain([header], rows))
    return text.getvalue().encode()


def as_plain_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not _NEGATIVE.fullmatch(cell.rstrip())


def without_formula(cell: str) -> str:
    """For a table's own cells, where numbers in any style must stay numbers."""
    return f"'{cell}" if is_formula(cell) else cell


def scores_file(details: pd.DataFrame) -> bytes:
    def cells(name: str) -> Iterable[object]:
        if name.startswith("score"):
            return ("" if math.isnan(score) else score for score in details[name])
        return map(
            _cell, details[name].map(str, na_action="ignore") if name == "class" else details[name]
        )

    ids = details.index.to_frame(index=False)
    keys = (map(as_plain_text, column) for column in ids.to_numpy().T)
    header = map(as_plain_text, [*ids.columns, *details.columns])
    return to_bytes(header, zip(*keys, *map(cells, details.columns), strict=True), ",")


def table_file(table: pd.DataFrame) -> bytes:
    names = (": ".join(name) if isinstance(name, tuple) else name for name in table.columns)
    rows = ([*key, *row] for key, row in zip(table.index, table.to_numpy(object), strict=True))
    cells = (map(_cell, row) for row in rows)
    return to_bytes(map(_cell, [*table.index.names, *names]), cells, ",")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else int(value) if value.is_integer() else value
    return as_plain_text(value) if isinstance(value, str) else value
