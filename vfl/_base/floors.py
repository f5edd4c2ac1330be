"""Privacy floors: the smallest sums that a party lets a job open. They are heuristics."""

import math
import sys
import warnings
from collections.abc import Mapping
from typing import Annotated, Self

import msgspec

from vfl._base.errors import InputError, PrivacyFloorError, PrivacyWarning

_Rows = Annotated[int, msgspec.Meta(ge=1, le=1 << 32)]

COMFORTABLE_ROWS_PER_COLUMN = 100
COMFORTABLE_RARER_PER_COLUMN = 10
COMFORTABLE_LEVERAGE = 0.5
_FEWEST_USEFUL_PASSES = 8
_TELLING_PASSES = 16
"""Later ones move the weights so little that their sums repeat the earlier ones."""


class Floors(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    min_rows: _Rows = 200
    rows_per_column: _Rows = 10
    rarer_per_column: _Rows = 3
    rows_per_value: _Rows = 10
    cells_per_sum: Annotated[int, msgspec.Meta(ge=0, le=1 << 32)] = 2
    max_leverage: Annotated[float, msgspec.Meta(gt=0, le=1)] = 0.9
    min_batch_rows: _Rows = 2000

    @classmethod
    def from_mapping(cls, party: str, values: Mapping[str, float] | None) -> Self:
        try:
            return msgspec.convert(values or {}, cls)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{party}: unsafe_floors is invalid: {error}. The floors are "
                f"{', '.join(cls.__struct_fields__)}."
            ) from None

    def strictest(self, *others: Self) -> Self:
        floors = {
            name: (min if name == "max_leverage" else max)(
                getattr(f, name) for f in (self, *others)
            )
            for name in self.__struct_fields__
        }
        return msgspec.structs.replace(self, **floors)

    def without_batches(self) -> dict[str, float]:
        """The floors that shape a job in which every pass takes all rows."""
        return {k: v for k, v in msgspec.structs.asdict(self).items() if k != "min_batch_rows"}

    def against(self, sums: int) -> Self:
        """For a host, each of whose columns goes into that many sums whose weights the guest knows.

        A sparse column can be solved for from about three sums for each of its non-zero rows.
        """
        fewest = max(self.rows_per_value, math.ceil(sums * self.cells_per_sum / 4))
        return msgspec.structs.replace(self, rows_per_value=fewest)

    def check_sparse_host(
        self,
        party: str,
        unusual: int,
        guest_width: int,
        passes: int,
        problems: int,
        *,
        hessian: bool = False,
    ) -> None:
        """`unusual` counts the host's cells that differ from their column's commonest value.

        The guest's own block of each gradient is a set of sums over those cells too, and it
        knows their weights unless a dense column at the host blurs them.
        """
        sums = (guest_width + 2) * (1 + min(passes, _TELLING_PASSES) * problems)
        if hessian:
            sums += math.comb(guest_width + 2, 2) * problems
        if unusual < (fewest := self.against(sums).rows_per_value):
            message = (
                f"{party}'s columns are too sparse for this job. The privacy floor is {fewest:,} "
                "cells apart from their column's commonest value (cells_per_sum), or the gradients "
                "could be solved for them. Use more columns there, fewer at the guest, or for a "
                'logistic regression sigmoid="taylor" and for a factorization machine start="zero".'
            )
            raise PrivacyFloorError(message, for_peers=message)

    def check_rows(self, rows: int) -> None:
        if rows < self.min_rows:
            message = (
                f"The parties share {rows:,} row(s), and the privacy floor is {self.min_rows:,} "
                "(min_rows): sums over fewer rows give the rows away."
            )
            raise PrivacyFloorError(message, for_peers=message)

    def check_columns(self, party: str, rows: int, columns: int, advice: str = "") -> None:
        """`advice` may name columns, and is not passed to peers."""
        if rows < self.rows_per_column * columns:
            message = (
                f"{party} has {columns} columns after encoding, too many for {rows:,} shared "
                f"rows. The privacy floor is {self.rows_per_column} rows a column "
                "(rows_per_column), or a gradient could be solved for single rows. Use more rows "
                f"or at most {rows // self.rows_per_column} columns a party."
            )
            raise PrivacyFloorError(f"{message} {advice}".strip(), for_peers=message)

    def check_rarer(self, label: str, rarer: int, which: str, columns: int) -> None:
        if rarer < self.rarer_per_column * columns:
            floor = (
                f"The privacy floor is {self.rarer_per_column} for each of the widest party's "
                f"{columns} columns (rarer_per_column), or a gradient could be searched for those "
                "rows. Use more rows or fewer columns."
            )
            raise PrivacyFloorError(
                f"{label} has only {rarer:,} shared row(s) {which}. {floor}",
                for_peers=f"The label has too few shared rows {which}. {floor}",
            )

    def widest_allowed(self, rows: int, rarer: int) -> int:
        return min(rows // self.rows_per_column, rarer // self.rarer_per_column)

    def most_passes(
        self,
        rows: int,
        guest_width: int,
        host_widths: list[int],
        problems: int,
        *,
        rounds: bool = False,
    ) -> int:
        """The passes for each problem that keep the opened sums few beside any party's cells.

        Each sum is an equation in the others' cells. With as many equations as a party has cells,
        its columns can be solved for. The `rounds` of an L1 fit count as all that any number of
        them could open: a host's products of its own columns, and every sum that the guest knows.
        """
        if not self.cells_per_sum:
            return sys.maxsize
        narrowest, total = min(host_widths), guest_width + sum(host_widths)
        cross_products = (total - narrowest + problems) * narrowest
        if rounds:
            cross_products += math.comb(narrowest + 1, 2)
        passes = (rows * narrowest // self.cells_per_sum - cross_products) // (1 + total)
        if guest_width:  # A host's weights are equations in the guest's columns and label.
            sums, each = rows * (guest_width + 1) // self.cells_per_sum, max(host_widths)
            if rounds:
                sums -= (guest_width + problems) * total - math.comb(guest_width, 2)
                each = 1 + total
            passes = min(passes, sums // each)
        return passes // problems

    def check_passes(self, passes: int) -> None:
        if passes < _FEWEST_USEFUL_PASSES:
            message = (
                "A party has too few cells for this job. The privacy floor is "
                f"{self.cells_per_sum} of them for each opened sum (cells_per_sum), or its "
                f"columns could be solved for, and that allows only {max(0, passes)} pass(es). Use "
                "more rows or fewer columns at the other parties, or for a logistic regression "
                'sigmoid="taylor".'
            )
            raise PrivacyFloorError(message, for_peers=message)

    def check_rounds(self, passes: int) -> None:
        """For an L1 fit that needs no passes, whose rounds alone must fit."""
        if passes < 0:
            message = (
                "A party has too few cells for an L1 penalty. The privacy floor is "
                f"{self.cells_per_sum} of them for each sum that could be opened (cells_per_sum). "
                "Use more rows, fewer columns at the other parties, or no l1_ratio."
            )
            raise PrivacyFloorError(message, for_peers=message)


def warn_if_close(rows: int, rarer: int, which: str, widest: int) -> None:
    if rows < COMFORTABLE_ROWS_PER_COLUMN * widest or rarer < COMFORTABLE_RARER_PER_COLUMN * widest:
        warnings.warn(
            f"For each of the widest party's {widest} columns there are {rows // widest:,} shared "
            f"rows, and the label has {rarer // widest:,} {which}. Below "
            f"{COMFORTABLE_ROWS_PER_COLUMN} and {COMFORTABLE_RARER_PER_COLUMN}, the opened sums "
            "help to guess single rows. More rows or fewer columns are safer.",
            PrivacyWarning,
            stacklevel=2,
        )
