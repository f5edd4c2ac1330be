"""Whether two ids, or two column names, are the same.

Ids become the byte strings that parties compare. Names may differ in case or spacing.
"""

import datetime
import decimal
import re
import unicodedata
import uuid
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from vfl._base.errors import InputError, listing
from vfl._data.dtypes import in_numpy, scalars, unescaped

_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*")
_INVISIBLE = "\0\N{ZERO WIDTH SPACE}\ufeff"
"""Padding that fixed-width exports, web pages and joined files leave."""


def normalise(text: str) -> str:
    return unicodedata.normalize("NFC", unescaped(text).strip().strip(_INVISIBLE).strip())


def folded(name: str) -> str:
    return " ".join(normalise(name).casefold().split())


def respelled(columns: Sequence[str], wanted: Iterable[str]) -> list[str]:
    """The columns, with each wanted name given to its one near match if it has no exact one."""
    names, exact = list(columns), dict.fromkeys(wanted)
    if absent := [name for name in exact if name not in columns]:
        near: dict[str, list[int]] = {}
        for at, column in enumerate(columns):
            if column not in exact:
                near.setdefault(folded(column), []).append(at)
        for name in absent:
            if len(places := near.pop(folded(name), [])) == 1:
                names[places[0]] = name
    return names


def spelling_in(columns: Collection[str], name: str) -> str:
    """The column that a name means, or the name itself if there is no one such column."""
    if name in columns:
        return name
    near = [column for column in columns if folded(column) == folded(name)]
    return near[0] if len(near) == 1 else name


def id_keys(party: str, table: pd.DataFrame, role: str = "id") -> list[bytes]:
    """One key for each row, from all its cells. Refuses ids that are empty or possibly damaged."""
    parts = [_id_texts(f"{party}: {role} column {name!r}", cells) for name, cells in table.items()]
    # Lengths keep ("ab", "c") apart from ("a", "bc").
    framed = [(f"{len(text)}:{text}" for text in texts) for texts in parts]
    rows = map("".join, zip(*framed, strict=True))
    return [row.encode("utf-8", "surrogatepass") for row in rows]


def id_index(keys: list[bytes]) -> pd.Index:
    """The ids as text again, or as tuples of it where they span several columns."""
    ids = []
    for key in keys:
        rest, parts = key.decode(errors="surrogatepass"), []
        while rest:
            length, _, rest = rest.partition(":")
            parts.append(rest[: int(length)])
            rest = rest[int(length) :]
        ids.append(parts[0] if len(parts) == 1 else tuple(parts))
    return pd.Index(ids, tupleize_cols=False)


def refuse_repeats(party: str, keys: Sequence[object], columns: Sequence[str]) -> None:
    if repeats := len(keys) - len(set(keys)):
        raise InputError(
            f"{party}: {repeats:,} row(s) repeat an earlier id in {listing(columns)}, once spaces "
            "around ids are removed and accents are composed. Keep one row for each id, or add a "
            "column to the id."
        )


def _id_texts(where: str, column: pd.Series) -> list[str]:
    present = in_numpy(column).dropna()
    cells = scalars(present)
    whole = present.dtype.kind in "iu"
    texts = list(map(str, cells)) if whole else [_id_text(where, cell) for cell in cells]
    if empty := len(column) - len(texts) + texts.count(""):
        raise InputError(
            f"{where} has {empty:,} empty cell(s), and a row with no id cannot be matched. Fill "
            "them or remove those rows."
        )
    return texts


def _id_text(where: str, cell: object) -> str:
    if isinstance(cell, str):
        text = normalise(cell)
        # A time has one spelling, whether it came as text, a date or a timestamp.
        return text.replace(" ", "T").removesuffix("T00:00:00") if _TIME.fullmatch(text) else text
    if isinstance(cell, bytes):
        try:
            return _id_text(where, cell.decode())
        except UnicodeDecodeError:
            raise InputError(
                f"{where} holds bytes that are not UTF-8 text. Decode them, or if they are hashes, "
                "write them in hexadecimal at every party."
            ) from None
    if isinstance(cell, float | np.floating):
        exact_below = 2 ** (np.finfo(type(cell)).nmant + 1)
        if float(cell).is_integer() and abs(float(cell)) < exact_below:
            return str(int(cell))
        raise InputError(
            f"{where} holds floating-point numbers that are fractional or may have lost digits. "
            "Read the column as text, for example with pandas.read_csv(..., dtype=str)."
        )
    if isinstance(cell, datetime.date):
        return _id_text(where, cell.isoformat())
    if isinstance(cell, decimal.Decimal):
        return f"{cell:f}"
    if isinstance(cell, int | np.integer | uuid.UUID):
        return str(cell)
    raise InputError(f"{where} holds {type(cell).__name__} values. Convert them to text.")
