"""Privacy floors: the smallest sums that a party lets a job open. They are heuristics.

Here a party's "columns" are its features after encoding, and its "cells" are rows times columns.
"""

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
_INFORMATIVE_PASSES = 16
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
        outputs: int,
        *,
        hessian: bool = False,
    ) -> None:
        """`unusual` counts the host's cells that differ from their column's most common value.

        The guest's own block of each gradient is a set of sums over those cells too, and it
        knows their weights unless a dense column at the host obscures them.
        """
        sums = (guest_width + 2) * (1 + min(passes, _INFORMATIVE_PASSES) * outputs)
        if hessian:
            sums += math.comb(guest_width + 2, 2) * outputs
        if unusual < (fewest := self.against(sums).rows_per_value):
            raise _refusal(
                f"{party}'s columns are too sparse for this job: the guest could solve its "
                f"gradients for them. The privacy floor is {fewest:,} values that differ from "
                "their column's most common one (cells_per_sum). Use more columns there or fewer "
                'at the guest, or sigmoid="taylor" in a logistic regression, or start="zero" in a '
                "factorization machine."
            )

    def check_rows(self, rows: int) -> None:
        if rows < self.min_rows:
            raise _refusal(
                f"The parties share only {rows:,} row(s), and sums over so few could reveal single "
                f"rows. The privacy floor is {self.min_rows:,} (min_rows). Use more rows, and "
                "check that all parties write their ids the same way."
            )

    def check_columns(self, party: str, rows: int, columns: int, advice: str = "") -> None:
        """`advice` may name columns, and is not passed to peers."""
        if rows < self.rows_per_column * columns:
            message = (
                f"{party} has {columns} columns after encoding, too many for {rows:,} shared "
                "rows: a gradient could be solved for single rows. The privacy floor is "
                f"{self.rows_per_column} rows per column (rows_per_column). Use "
                f"{self.rows_per_column * columns:,} rows, or at most "
                f"{rows // self.rows_per_column} columns at each party."
            )
            raise PrivacyFloorError(f"{message} {advice}".strip(), for_peers=message)

    def check_rarer(self, label: str, rarer: int, which: str, columns: int) -> None:
        if rarer < (fewest := self.rarer_per_column * columns):
            floor = (
                "Another party could find those rows from a gradient. The privacy floor is "
                f"{self.rarer_per_column} such rows per column (rarer_per_column), and a party has "
                f"{columns} columns after encoding. Use {fewest:,} such rows, or fewer columns."
            )
            raise PrivacyFloorError(
                f"{label} has only {rarer:,} shared row(s) {which}. {floor}",
                for_peers=f"The label has too few shared rows {which}. {floor}",
            )

    def fewest_rows(self, sums: int, rare_share: float = 1.0) -> float:
        """Those that a party's `sums` must cover, where that share of the rows is rare."""
        for_columns = sums * max(self.rows_per_column, self.rarer_per_column / rare_share)
        return max(self.min_rows, for_columns)

    def widest_allowed(self, rows: int, rarer: int) -> int:
        return min(rows // self.rows_per_column, rarer // self.rarer_per_column)

    def most_passes(
        self,
        rows: int,
        guest_width: int,
        host_widths: list[int],
        outputs: int,
        *,
        rounds: bool = False,
    ) -> int:
        """The most passes for each output that leave far fewer opened sums than a party has cells.

        Each sum is an equation in the others' cells. With as many equations as a party has cells,
        its columns can be solved for. The `rounds` of an L1 fit count as all that any number of
        them could open: a host's products of its own columns, and every sum that the guest knows.
        """
        if not self.cells_per_sum:
            return sys.maxsize
        narrowest, total = min(host_widths), guest_width + sum(host_widths)
        cross_products = (total - narrowest + outputs) * narrowest
        if rounds:
            cross_products += math.comb(narrowest + 1, 2)
        passes = (rows * narrowest // self.cells_per_sum - cross_products) // (1 + total)
        if guest_width:  # A host's weights are equations in the guest's columns and label.
            sums, each = rows * (guest_width + 1) // self.cells_per_sum, max(host_widths)
            if rounds:
                sums -= (guest_width + outputs) * total - math.comb(guest_width, 2)
                each = 1 + total
            passes = min(passes, sums // each)
        return passes // outputs

    def check_passes(self, passes: int) -> None:
        if passes < _FEWEST_USEFUL_PASSES:
            raise _refusal(
                "A party has too few cells (rows times columns) for this job: after "
                f"{max(0, passes)} pass(es) over the data, further gradients could be solved for "
                f"its columns. The privacy floor is {self.cells_per_sum} cells per revealed sum "
                "(cells_per_sum). Use more rows, fewer columns at the other parties, or "
                'sigmoid="taylor" in a logistic regression.'
            )

    def check_rounds(self, passes: int) -> None:
        """For an L1 fit that needs no passes, whose rounds alone must fit."""
        if passes < 0:
            raise _refusal(
                "A party has too few cells (rows times columns) for an L1 penalty, whose extra "
                f"sums could be solved for its columns. The privacy floor is {self.cells_per_sum} "
                "cells per revealed sum (cells_per_sum). Use more rows, fewer columns at the "
                "other parties, or no l1_ratio."
            )


def _refusal(message: str) -> PrivacyFloorError:
    return PrivacyFloorError(message, for_peers=message)


def warn_if_close(rows: int, rarer: int, which: str, widest: int, *, batched: bool = False) -> None:
    """`rarer` counts the rows that `which` describes. If `batched`, all counts are one batch's."""
    comfortable = [
        (rows, COMFORTABLE_ROWS_PER_COLUMN * widest, "rows"),
        (rarer, COMFORTABLE_RARER_PER_COLUMN * widest, f"rows {which}"),
    ]
    if wanted := [f"{least:,} {what}" for count, least, what in comfortable if count < least]:
        each = " per batch" * batched
        warnings.warn(
            f"{rows:,} shared rows{each}, where the label has {rarer:,} {which}, are few for "
            f"{widest} features at one party: the sums that training reveals could help to guess "
            f"labels. Use {', including '.join(wanted)}{each}, or fewer columns.",
            PrivacyWarning,
            stacklevel=2,
        )
