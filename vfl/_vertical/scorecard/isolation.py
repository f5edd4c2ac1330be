"""Keeps a host's bins from isolating a few rows, whose labels the bins' counts would then give.

Two columns that are missing in nearly the same rows are the usual cause.
"""

import warnings
from collections.abc import Callable

import numpy as np

from vfl._base.arrays import Mask
from vfl._base.errors import PrivacyWarning, listing
from vfl._base.floors import Floors
from vfl._data.columns import Cells
from vfl._vertical.job.leverage import greatest_leverage
from vfl._vertical.scorecard.bins import Binning, Ints
from vfl._vertical.scorecard.coarse_classing import joined, neighbours

_STRICTER = 4
"""Counts are exact, so the limit on leverage is lower than a gradient's."""


def merge_near_duplicates(
    binnings: list[Binning],
    columns: dict[str, Cells],
    floor: int,
    needs_grouping: Callable[[Binning], bool],
) -> list[Binning]:
    """Join to a neighbour each category whose rows are nearly those of another column's bin.

    This comes before the counts. The guest may group categories by their rates, and the groups
    of two that differ in one row would give that row's label.
    """
    assigned = [each.assign(columns[each.name]) for each in binnings]
    binnings, changed = list(binnings), True
    while changed:
        changed = False
        for at in reversed(range(len(binnings))):
            column = binnings[at]
            if column.ordered or not needs_grouping(column):
                continue
            count, groups = column.value_bins, np.arange(column.count)
            duplicates = [
                _near_duplicates(assigned[at], other, floor)[:count] for other in assigned
            ]
            for found in np.flatnonzero(np.any(duplicates, axis=0)):
                neighbour = found + 1 if found + 1 < count else found - 1
                if groups[found] != groups[neighbour] and (groups == groups[found]).sum() == 1:
                    groups, changed = joined(groups, groups[found], groups[neighbour]), True
            binnings[at], assigned[at] = column.merged(groups), groups[assigned[at]]
    return binnings


def _near_duplicates(assigned: Ints, other: Ints, floor: int) -> Mask:
    """For each bin, whether it differs from one of the other column's, by under `floor` rows."""
    shape = assigned.max() + 1, other.max() + 1
    both = np.bincount(assigned * shape[1] + other, minlength=np.prod(shape)).reshape(shape)
    differing = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - 2 * both
    return np.asarray(((differing > 0) & (differing < floor)).any(axis=1))


def safe_merges(
    party: str, binnings: list[Binning], columns: dict[str, Cells], floors: Floors
) -> list[Ints]:
    """Each column's bins' new numbers, merged until no row has much leverage among all bins."""
    groups = [np.arange(each.count) for each in binnings]
    changed: dict[str, None] = {}
    # A combination of bins that holds k rows alone gives each a leverage of 1/k or more.
    limit = min(floors.max_leverage / _STRICTER, 1 / floors.rows_per_value)
    while used := [at for at, own in enumerate(groups) if own.max()]:
        merged = [binnings[at].merged(groups[at]) for at in used]
        assigned = [each.assign(columns[each.name]) for each in merged]
        indicators = [np.eye(each.count)[own] for each, own in zip(merged, assigned, strict=True)]
        row, by_bin = greatest_leverage(np.hstack(indicators))
        if by_bin.sum() <= limit:
            break
        column_of = np.repeat(np.arange(len(merged)), [each.count for each in merged])
        worst = int(column_of[by_bin.argmax()])
        column, at = merged[worst], int(assigned[worst][row])
        near = neighbours(at, column)
        groups[used[worst]] = joined(groups[used[worst]], at, near[column.sizes[near].argmax()])
        changed[column.name] = None
    if changed:
        warnings.warn(
            f"{party}: merged further bins of {listing(changed)}. Combined with other columns' "
            "bins they singled out a few rows, whose labels the points table would have revealed "
            "(rows_per_value, max_leverage). Leave out columns that nearly repeat another.",
            PrivacyWarning,
            stacklevel=2,
        )
    return groups
