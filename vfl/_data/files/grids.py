"""What each format's reader gives, rows of text, and the limits that the readers share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from vfl._base.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_COLUMNS = 2**15
MAX_STORED_CELLS = 50_000_000
"""For workbooks and Parquet, where a file's size says little about its cells."""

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


def check_bytes(path: Path, count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_BYTES >> 20} MiB, compressed or not. Export fewer "
            "rows or columns, or load it with pandas and pass the DataFrame to vfl.Party."
        )


def check_count(path: Path, count: int, most: int, things: str) -> None:
    if count > most:
        raise InputError(f"{path} is over the limit of {most:,} {things}. Export less of it.")
