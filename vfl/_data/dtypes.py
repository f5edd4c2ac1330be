"""Gives a column's values one form, whichever dtype or backend holds them."""

import re
from typing import Any

import numpy as np
import pandas as pd

_ESCAPED_CONTROL = re.compile("_x00([01][0-9A-F])_")


def in_numpy(column: pd.Series) -> pd.Series:
    """Arrow's dictionaries become categories, and its other types NumPy's, objects or nullable."""
    dtype = column.dtype
    plain: Any
    if isinstance(dtype, pd.SparseDtype):
        plain = np.asarray(column)
    elif not isinstance(dtype, pd.ArrowDtype):
        return column
    elif hasattr(dtype.pyarrow_dtype, "index_type"):
        values = in_numpy(column.astype(pd.ArrowDtype(dtype.pyarrow_dtype.value_type)))
        plain = values.astype("category")
    elif dtype.kind == "f":
        plain = column.to_numpy(dtype.pyarrow_dtype.to_pandas_dtype(), na_value=np.nan)
    elif dtype.kind in "iub":
        nullable = {"i": "Int64", "u": "UInt64", "b": "boolean"}[dtype.kind]
        plain = pd.Series(column.tolist(), dtype=nullable).array
    else:
        plain = np.fromiter(column.tolist(), object, len(column))
    result: pd.Series = pd.Series(plain, column.index, plain.dtype, column.name)
    result.attrs = column.attrs
    return result


def scalars(values: pd.Series | pd.Index) -> list[Any]:
    """Of values that are all present. `tolist` would hide how few digits a float32 has."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        distinct = scalars(values.dtype.categories)
        return [distinct[code] for code in pd.Categorical(values).codes.tolist()]
    if values.dtype.kind == "f":
        return list(values.to_numpy(getattr(values.dtype, "numpy_dtype", None)))
    return values.tolist()


def canonical(cell: Any) -> Any:
    """Bytes as the text that they spell in UTF-8, and a float32 of 0.1, widened or not, as 0.1."""
    if isinstance(cell, bytes):
        return cell.decode()
    if not isinstance(cell, float | np.floating):
        return cell
    if cell.is_integer() or not abs(float(cell)) < 2**24:
        return float(cell)
    # A single that is as short as 1234567.125 was more likely written so than widened.
    single = isinstance(cell, float) and float(np.float32(cell)) == cell
    return float(str(np.float32(cell) if single and float(f"{cell:.13g}") != cell else cell))


def unescaped(text: str) -> str:
    """A workbook stores a carriage return as _x000D_, which openpyxl and so pandas leave there."""
    if "_x00" not in text:
        return text
    return _ESCAPED_CONTROL.sub(lambda found: chr(int(found[1], 16)), text)
