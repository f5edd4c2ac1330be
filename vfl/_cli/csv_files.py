"""Reads and writes CSV files, with every cell as text."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from vfl._errors import InputError, listing
from vfl._ids import normalise
from vfl._storage import explained

MAX_BYTES = 512 * 2**20
_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 30
_FORMULA = re.compile(r"\s*(?![-+]?[\d.]+$)[=+\-@]")


@dataclass(frozen=True, repr=False)
class Sheet:
    path: Path
    delimiter: str
    cells: pd.DataFrame


def read_sheet(path: Path, id_columns: Sequence[str], others: Sequence[str] = ()) -> Sheet:
    """The header is the first line that names the id columns.

    A column that differs from one of those or of `others` only in case or padding takes its name.
    """
    text = _read_text(path)
    delimiter, title_lines = _find_header(path, text, id_columns)
    lines = itertools.islice(io.StringIO(text, newline=""), title_lines, None)
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    rows = []
    try:
        header = next(reader)
        width = max(at for at, name in enumerate(header, 1) if name.strip())
        for row in reader:
            if row == header or not any(map(str.strip, row)):
                continue
            if len(row) < width or any(map(str.strip, row[width:])):
                raise csv.Error(f"it has {len(row)} cell(s), and the header has {width}")
            rows.append(row[:width])
    except csv.Error as error:
        raise InputError(
            f"{path}, line {title_lines + reader.line_num}: {error}. Each line after the header "
            f"must be one row, with quotes around any cell that holds {delimiter!r}."
        ) from None
    names = _column_names(header[:width], [*id_columns, *others])
    return Sheet(path, delimiter, pd.DataFrame(rows, columns=names, dtype=object))


def to_bytes(header: Iterable[object], rows: Iterable[Iterable[object]], delimiter: str) -> bytes:
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows(itertools.chain([header], rows))
    return text.getvalue().encode()


def as_plain_text(cell: str) -> str:
    """Keep a spreadsheet from running a cell as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _read_text(path: Path) -> str:
    too_large = InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a CSV file.")
    try:
        with explained("read", path):
            if path.stat().st_size > MAX_BYTES:
                raise too_large
            with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise too_large
        return data.decode("utf-8-sig")
    except (EOFError, zlib.error):
        raise InputError(f"{path} is a damaged gzip file.") from None
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None


def _find_header(path: Path, text: str, id_columns: Sequence[str]) -> tuple[str, int]:
    wanted = set(map(_folded, id_columns))
    lines = list(itertools.islice(io.StringIO(text, newline=""), _MOST_TITLE_LINES))
    for number, line in enumerate(lines):
        for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
            if wanted <= {_folded(cell.strip().strip('"')) for cell in line.split(delimiter)}:
                return delimiter, number
    raise InputError(
        f"{path} has no header line with the id column(s) {listing(id_columns)}. It must be CSV "
        "text in UTF-8, with column names in a line near the top."
    )


def _column_names(header: list[str], known: list[str]) -> list[str]:
    names = list(map(normalise, header))
    spelling = {_folded(name): name for name in known if name not in names}
    return [name if name in known else spelling.get(_folded(name), name) for name in names]


def _folded(name: str) -> str:
    return normalise(name).casefold()
