"""Batches, which follow from the shared ids alone.

Sums over reshuffled batches are new equations in the same labels. So every epoch, and every later
job on the same rows, takes the same batches, whatever its `random_state`.
"""

from vfl._base.errors import PrivacyFloorError
from vfl._base.floors import Floors


def cut(rows: int, count: int) -> list[slice]:
    """Near-equal batches, so that none is a small remainder."""
    return [slice(rows * at // count, rows * (at + 1) // count) for at in range(count)]


def batch_counts(rows: int, batch_size: int | None, floors: Floors) -> list[int]:
    """The numbers of batches to try against the floors, in order."""
    if batch_size is None:
        most = max(1, rows // max(floors.min_batch_rows, Floors().min_batch_rows))
        return [most >> halvings for halvings in range(most.bit_length())]
    check_batches(rows, count := max(1, rows // batch_size), floors)
    return [count]


def check_batches(rows: int, count: int, floors: Floors) -> None:
    if count > 1 and rows // count < max(floors.min_batch_rows, floors.min_rows):
        message = (
            f"Batches of {rows // count:,} rows are refused. The privacy floor is "
            f"{floors.min_batch_rows:,} (min_batch_rows) and {floors.min_rows:,} (min_rows): the "
            "gradients of smaller ones can be solved for the labels. Raise batch_size."
        )
        raise PrivacyFloorError(message, for_peers=message)
