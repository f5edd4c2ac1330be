"""Writes CSV files."""

import csv
import io
import itertools
import re
from collections.abc import Iterable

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
