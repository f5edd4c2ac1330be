"""What each format's reader gives, rows of text, and the limits that the readers share."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vfl._base.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_COLUMNS = 2**15
MAX_STORED_CELLS = 50_000_000
"""For workbooks and Parquet, where a file's size says little about its cells."""

MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."})
"""What marks a missing value among numbers, in lower case. In text, only an empty cell does."""

UNCALCULATED = "#UNCALCULATED!"
"""Stands for a formula whose workbook was saved without its result."""

Row = list[str]


@dataclass(frozen=True, repr=False)
class Grid:
    """One way to see a file: a sheet of a workbook, or text cut at one separator."""

    rows: Callable[[int | None], Iterator[Row]]
    """Takes the header's position once it is known. Faults above it do not count."""
    sheet: str | None = None
    separator: str | None = None


class StoredNumber(str):
    """A cell that the file holds as a number, so that its point is surely a decimal point."""

    __slots__ = ()


def stored_number(value: float, exact_below: float) -> str:
    if math.isnan(value):
        return ""
    if not value.is_integer():
        return StoredNumber(repr(value))
    # As an id, this form is refused: the digits that it had are no longer known.
    return str(int(value)) if abs(value) < exact_below else StoredNumber(f"{value:.16E}")


def check_bytes(path: Path, count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_BYTES >> 20} MiB, compressed or not. Export fewer "
            "rows or columns, or load it with pandas and pass the DataFrame to vfl.Party."
        )


def check_count(path: Path, count: int, most: int, things: str) -> None:
    if count > most:
        raise InputError(f"{path} is over the limit of {most:,} {things}. Export less of it.")
