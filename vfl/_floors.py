"""Privacy floors: the smallest sums that a party lets a job open. They are heuristics."""

from collections.abc import Mapping
from typing import Annotated, Self

import msgspec

from vfl._errors import InputError, PrivacyFloorError

_Rows = Annotated[int, msgspec.Meta(ge=1, le=1 << 32)]

COMFORTABLE_ROWS_PER_COLUMN = 100
COMFORTABLE_RARER_PER_COLUMN = 10
COMFORTABLE_LEVERAGE = 0.5


class Floors(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min_rows: _Rows = 200
    rows_per_column: _Rows = 10
    rarer_per_column: _Rows = 3
    rows_per_value: _Rows = 10
    max_leverage: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.9

    @classmethod
    def from_mapping(cls, party: str, values: Mapping[str, float] | None) -> Self:
        try:
            return msgspec.convert(values or {}, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{party}: unsafe_floors is invalid: {error}. The floors are "
                f"{', '.join(cls.__struct_fields__)}."
            ) from None

    def check_rows(self, party: str, rows: int) -> None:
        if rows < self.min_rows:
            message = (
                f"Training on {rows:,} row(s) is below {party}'s privacy floor of "
                f"{self.min_rows:,} (min_rows): sums over so few rows give the rows away."
            )
            raise PrivacyFloorError(message, for_peers=message)

    def check_columns(self, party: str, rows: int, columns: int, advice: str = "") -> None:
        """`advice` may name columns, and is not passed to peers."""
        if rows < self.rows_per_column * columns:
            message = (
                f"{rows:,} shared rows are too few for a party with {columns} columns after "
                f"encoding: {party}'s privacy floor is {self.rows_per_column} rows a column "
                "(rows_per_column), or a gradient could be solved for single rows. Use more rows "
                f"or at most {rows // self.rows_per_column} columns a party."
            )
            raise PrivacyFloorError(f"{message} {advice}".strip(), for_peers=message)

    def check_rarer_class(self, party: str, label: str, rarer: int, columns: int) -> None:
        if rarer < self.rarer_per_column * columns:
            floor = (
                f"{party}'s privacy floor is {self.rarer_per_column} rows of it for each of the "
                f"widest party's {columns} columns (rarer_per_column), or a gradient could be "
                "searched for those rows. Use more rows or fewer columns."
            )
            raise PrivacyFloorError(
                f"The rarest class of {label!r} has only {rarer:,} shared row(s): {floor}",
                for_peers=f"The rarest class has too few shared rows: {floor}",
            )

    def widest_allowed(self, rows: int, rarer: int) -> int:
        return min(rows // self.rows_per_column, rarer // self.rarer_per_column)
