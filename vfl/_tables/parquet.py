"""Rows from Parquet, through DuckDB: pandas would load PyArrow at every `import vfl`."""

import contextlib
import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vfl._errors import InputError
from vfl._names import folded
from vfl._party import MAX_ROWS
from vfl._tables.grids import MAX_STORED_CELLS, check_bytes, check_count
from vfl._tables.number_cells import BATCH
from vfl._tables.options import ReadOptions, option
from vfl._tables.packing import Packer, stored_floats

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
_CELL: dict[str, Callable[[str], str]] = {
    "TIMESTAMP": lambda text: text.removesuffix(" 00:00:00"),
    "TIMESTAMP_NS": lambda text: text.removesuffix(" 00:00:00"),
    "TIMESTAMP WITH TIME ZONE": lambda text: f"{text}:00",
}


def read_parquet(path: Path, options: ReadOptions) -> pd.DataFrame:
    import duckdb

    path.open("rb").close()  # The system's reason is clearer than DuckDB's.
    try:
        with contextlib.closing(duckdb.connect(config=_SETTINGS)) as database:
            database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            return _cells(path, database, {folded(name) for name in options.drop})
    except duckdb.OutOfMemoryException:
        raise InputError(f"{path} is over the limit of 2 GB of memory to unpack.") from None
    except (duckdb.Error, UnicodeError):  # Its text can quote a cell.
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
    columns, characters = {}, 0
    for position, (name, kind) in enumerate(zip(names, kinds, strict=True), 1):
        if name == "__index_level_0__" and kind == "BIGINT":  # pandas' row numbers.
            continue
        if _NESTED.search(kind):
            if folded(name) not in dropped:
                raise InputError(
                    f"{path}: column {name!r} holds lists or records. Leave it out with "
                    f"{option('drop')}."
                )
            columns[position] = pd.Series([""] * rows, dtype=object)
            continue
        if length := _LENGTH.get(kind):  # One stored text can stand in any number of cells.
            characters += query(f"SELECT sum({length}(#{position})) FROM {_FILE}")[0][0] or 0
            check_bytes(path, characters)
        columns[position] = _column(database, pattern, position, kind.partition("(")[0])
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
    database.execute(f"SELECT {text} FROM {_FILE}", [pattern])
    while batch := database.fetchmany(BATCH):
        packer.extend(["" if found is None else cell(found) for (found,) in batch])
    return packer.column()


def _names(schema: list[tuple[str, int | None]]) -> list[str]:
    """The top level of the schema's tree. A query renames columns that differ only in case."""
    names, inner = [], 0
    for name, children in schema[1:]:
        if not inner:
            names.append(name)
        inner = max(inner - 1, 0) + (children or 0)
    return names
