"""One organisation's table."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._errors import InputError, listing
from vfl._floors import Floors
from vfl._ids import encode_ids

MAX_ROWS = 1 << 24


class Party:
    """An organisation and its table.

    Parameters
    ----------
    name
        Names the party in results and messages. Use the same name to train and to predict.
    table
        A row for each person. Every column but the id and the label is a feature.
    id
        The column, or list of columns, that identifies a row. An index level also serves.
    label
        The column to predict. The party that has one is the guest.
    unsafe_floors
        Changes this party's privacy floors, for example ``{"min_rows": 50}``. Lower floors let
        the other parties learn about single rows.
    """

    _cells_are_untyped = False
    """True for a table from a text file, where digits are numbers unless shown otherwise."""

    def __init__(
        self,
        name: str,
        table: pd.DataFrame,
        id: Hashable | Sequence[Hashable],
        label: Hashable | None = None,
        *,
        unsafe_floors: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InputError("A party's name comes first, and must be printable text.")
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"{name}: the table must be a DataFrame, not {type(table).__name__}.")
        if len(table) > MAX_ROWS:
            raise InputError(f"{name}: {len(table):,} rows are over the limit of {MAX_ROWS:,}.")
        names = [label, *(id if isinstance(id, list | tuple) else [id])]
        if not all(isinstance(column, Hashable) for column in names):
            raise InputError(f"{name}: id takes column names, and label takes one column's name.")
        if table.columns.nlevels > 1:  # As `groupby(...).agg(...)` leaves them.
            flat = ["_".join(str(part) for part in parts if part != "") for parts in table.columns]
            table = table.set_axis(flat, axis=1)
        self.name = name
        self.id = id
        self.label = label
        self._floors = Floors.from_mapping(name, unsafe_floors)
        in_index = [
            level
            for level in table.index.names
            if level is not None and str(level) in self._id_columns and level not in table.columns
        ]
        self.table = table.reset_index(in_index) if in_index else table.copy()
        self._keys()

    def __repr__(self) -> str:
        rows, columns = self.table.shape
        return f"<Party {self.name!r}: {rows:,} rows, {columns} columns, label={self.label!r}>"

    @property
    def _id_columns(self) -> list[str]:
        return [str(name) for name in (self.id if isinstance(self.id, list | tuple) else [self.id])]

    def _frame(self) -> pd.DataFrame:
        """The table with text for column names, checked again as the user may have edited it."""
        frame = self.table.set_axis([str(name) for name in self.table.columns], axis=1)
        if frame.columns.has_duplicates:
            repeated = frame.columns[frame.columns.duplicated()].unique()
            raise InputError(f"{self.name}: more than one column is named {listing(repeated)}.")
        return frame

    def _require(self, names: Sequence[str], purpose: str) -> pd.DataFrame:
        frame = self._frame()
        if absent := [name for name in names if name not in frame.columns]:
            raise InputError(
                f"{self.name}: the table lacks {listing(absent)}, needed {purpose}. Its columns "
                f"are {listing(frame.columns)}.",
                for_peers=f"Its table lacks a column that is needed {purpose}.",
            )
        return frame[list(names)]

    def _keys(self) -> list[bytes]:
        columns = self._id_columns
        if not columns or len(set(columns)) < len(columns):
            raise InputError(f"{self.name}: id must name one or more different columns.")
        return encode_ids(self.name, self._require(columns, "as the id"), columns)

    def _feature_names(self) -> list[str]:
        skipped = {*self._id_columns, *([] if self.label is None else [str(self.label)])}
        return [name for name in self._frame().columns if name not in skipped]

    def _subset(self, rows: NDArray[np.intp]) -> Self:
        subset = copy.copy(self)
        subset.table = self.table.iloc[rows].reset_index(drop=True)
        return subset
