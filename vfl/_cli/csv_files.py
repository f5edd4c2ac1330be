"""The CSV files that commands write, with cells that a spreadsheet will not run."""

import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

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


def predictions_file(scores: pd.DataFrame, status: pd.Series) -> bytes:
    return _file(scores, status, [], lambda row: [row[0]])


def probabilities_file(probabilities: pd.DataFrame, status: pd.Series) -> bytes:
    if probabilities.shape[1] == 2:
        return predictions_file(probabilities.iloc[:, 1:], status)
    classes = [as_plain_text(str(label)) for label in probabilities.columns]
    header = ["class", *(f"score_{label}" for label in probabilities.columns)]
    return _file(
        probabilities, status, header, lambda row: [row.max(), classes[row.argmax()], *row]
    )


def points_file(scores: pd.DataFrame, status: pd.Series) -> bytes:
    """`scores` has the probability, then whole points and reasons."""
    return _file(
        scores, status, list(scores.columns[1:]), lambda row: [row[0], *map(_cell, row[1:])]
    )


def table_file(table: pd.DataFrame) -> bytes:
    names = (": ".join(name) if isinstance(name, tuple) else name for name in table.columns)
    rows = ([*key, *row] for key, row in zip(table.index, table.to_numpy(object), strict=True))
    cells = (map(_cell, row) for row in rows)
    return to_bytes(map(_cell, [*table.index.names, *names]), cells, ",")


def _file(
    scores: pd.DataFrame, status: pd.Series, extra: list[str], cells: Callable[[Any], list[object]]
) -> bytes:
    """`cells` makes a row's score and extra cells."""

    def line(key: Any, row: Any, state: str) -> list[object]:
        score, *rest = cells(row) if state == "ok" else [""] * (1 + len(extra))
        return [*map(as_plain_text, key), score, state, *rest]

    ids = scores.index.to_frame(index=False)
    rows = map(line, ids.to_numpy(), scores.to_numpy(), status)
    return to_bytes([*map(as_plain_text, ids.columns), "score", "status", *extra], rows, ",")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else int(value) if value.is_integer() else value
    return as_plain_text(value) if isinstance(value, str) else value
