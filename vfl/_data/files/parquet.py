"""Rows from Parquet, through DuckDB: pandas would load PyArrow at every `import vfl`."""

import contextlib
import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from vfl._base.errors import InputError
from vfl._data.contents import option
from vfl._data.files.grids import MAX_STORED_CELLS, ReadOptions, check_bytes, check_count
from vfl._data.ids import folded
from vfl._data.number_cells import BATCH, Packer, stored_floats
from vfl._data.party import MAX_ROWS

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "memory_limit": "2GB",
    "temp_directory": "",  # Never spill a party's rows to disk.
    "threads": 1,
}
_FILE = "read_parquet(?, hive_partitioning = false)"
_NESTED = re.compile(r"^(?:STRUCT|MAP|UNION|VARIANT)|]$")
_LENGTH = {"VARCHAR": "strlen", "JSON": "strlen", "BLOB": "octet_length"}
_EXACT_BELOW = {"DOUBLE": 2**53, "FLOAT": 2**24}


def _decoded(cell: bytes) -> str:
    """Impala, Hive and some versions of Spark store text as binary."""
    try:
        return cell.decode()
    except UnicodeDecodeError:
        raise _UnreadableError("bytes that are not UTF-8 text") from None


_CELL: dict[str, Callable[[Any], str]] = {
    "BLOB": _decoded,
    "TIMESTAMP": lambda text: text.removesuffix(" 00:00:00"),
    "TIMESTAMP_NS": lambda text: text.removesuffix(" 00:00:00"),
    "TIMESTAMP WITH TIME ZONE": lambda text: f"{text}:00",
}


class _UnreadableError(Exception):
    """Says what a column holds."""


class _PandasColumn(msgspec.Struct):
    field_name: str | None = None
    numpy_type: str | None = None


class _PandasNotes(msgspec.Struct):
    """What pandas adds to a file, to restore the types that Parquet lacks."""

    columns: list[_PandasColumn] = []


def read_parquet(path: Path, options: ReadOptions) -> pd.DataFrame:
    import duckdb

    path.open("rb").close()  # The system's reason is clearer than DuckDB's.
    # From version 2 it starts threads for remote files, which reserve over 500 MB of addresses.
    settings = (
        _SETTINGS if duckdb.__version__.startswith("1.") else _SETTINGS | {"async_threads": 0}
    )
    try:
        with contextlib.closing(duckdb.connect(config=settings)) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            return _cells(path, database, {folded(name) for name in options.drop})
    except duckdb.OutOfMemoryException:
        raise InputError(
            f"{path} needs more memory than is free, or over the limit of 2 GB. Export less of it."
        ) from None
    except (duckdb.Error, UnicodeError, msgspec.DecodeError):  # Its text can quote a cell.
        raise InputError(f"{path} is damaged, or is not a Parquet file.") from None


def _cells(path: Path, database: Any, dropped: set[str]) -> pd.DataFrame:
    # DuckDB takes a name as a pattern, or as an address.
    pattern = glob.escape(str(path.absolute()))

    def query(text: str) -> list[Any]:
        return list(database.execute(text, [pattern]).fetchall())

    [(size, count)] = query(
        "SELECT sum(total_uncompressed_size), sum(num_values) FROM parquet_metadata(?)"
    )
    check_bytes(path, size or 0)
    check_count(path, count or 0, MAX_STORED_CELLS, "cells")
    [(rows,)] = query(f"SELECT count(*) FROM {_FILE}")
    check_count(path, rows, MAX_ROWS, "rows")
    names = _names(query("SELECT name, num_children FROM parquet_schema(?)"))
    kinds = [kind for _, kind, *_ in query(f"DESCRIBE SELECT * FROM {_FILE}")]
    notes = query("SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'")
    in_pandas = {
        column.field_name: column.numpy_type or ""
        for (note,) in notes
        for column in msgspec.json.decode(note, type=_PandasNotes).columns
    }
    columns, characters = {}, 0
    for position, (name, kind) in enumerate(zip(names, kinds, strict=True), 1):
        period = in_pandas.get(name, "").startswith("period[") and kind == "BIGINT"
        if name == "__index_level_0__" and kind == "BIGINT":  # pandas' row numbers.
            continue
        if length := _LENGTH.get(kind):  # One stored text can stand in any number of cells.
            characters += query(f"SELECT sum({length}(#{position})) FROM {_FILE}")[0][0] or 0
            check_bytes(path, characters)
        try:
            if _NESTED.search(kind):
                raise _UnreadableError("lists or records")
            column = _column(database, pattern, position, kind.partition("(")[0])
            columns[position] = _periods(column, in_pandas[name]) if period else column
        except _UnreadableError as held:
            if folded(name) not in dropped:
                raise InputError(
                    f"{path}: column {name!r} holds {held}. Write it as text or numbers, or leave "
                    f"it out with {option('drop')}."
                ) from None
            columns[position] = pd.Series([""] * rows, dtype=object)
    cells = pd.DataFrame(columns, pd.RangeIndex(rows)).set_axis(pd.RangeIndex(1, rows + 1))
    return cells.set_axis([names[position - 1] for position in columns], axis=1)


def _column(database: Any, pattern: str, position: int, kind: str) -> pd.Series:
    text = f"CAST(#{position} AS VARCHAR)"
    if kind in _EXACT_BELOW:
        # Through its text, 0.1 in single precision stays 0.1.
        number = f"#{position}" if kind == "DOUBLE" else f"CAST({text} AS DOUBLE)"
        [values] = (
            database.execute(f"SELECT {number} FROM {_FILE}", [pattern]).fetchnumpy().values()
        )
        return stored_floats(np.ma.filled(values, np.nan), _EXACT_BELOW[kind])
    cell, packer = _CELL.get(kind, str), Packer(stored=kind == "DECIMAL")
    selected = f"#{position}" if kind == "BLOB" else text
    database.execute(f"SELECT {selected} FROM {_FILE}", [pattern])
    while batch := database.fetchmany(BATCH):
        packer.extend(["" if found is None else cell(found) for (found,) in batch])
    return packer.column()


def _periods(ordinals: pd.Series, dtype: str) -> pd.Series:
    """pandas stores a month as a count from 1970. This gives 2024-01, as it writes in CSV."""
    stored = [cell for cell in set(ordinals) if cell]
    try:
        frequency = pd.PeriodDtype(dtype.removeprefix("period[").removesuffix("]")).freq
        periods = pd.PeriodIndex.from_ordinals([*map(int, stored)], freq=frequency)
        texts = {cell: str(period) for cell, period in zip(stored, periods, strict=True)}
    except (ValueError, TypeError, OverflowError):
        raise _UnreadableError("periods of a kind that this version of pandas lacks") from None
    return pd.Series([texts.get(cell, "") for cell in ordinals], dtype=object)


def _names(schema: list[tuple[str, int | None]]) -> list[str]:
    """The top level of the schema's tree. A query renames columns that differ only in case."""
    names, inner = [], 0
    for name, children in schema[1:]:
        if not inner:
            names.append(name)
        inner = max(inner - 1, 0) + (children or 0)
    return names
