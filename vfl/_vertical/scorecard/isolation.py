"""Keeps a host's bins from isolating a few rows, whose labels the bins' counts would then give.

Two columns whose gaps are in nearly the same rows are the usual cause.
"""

import warnings
from dataclasses import replace

import numpy as np

from vfl._base.arrays import Mask
from vfl._base.errors import PrivacyWarning, listing
from vfl._base.floors import Floors
from vfl._data.columns import Cells
from vfl._vertical.job.leverage import greatest_leverage
from vfl._vertical.scorecard.bin_counts import Binned
from vfl._vertical.scorecard.bins import Binning, Codes
from vfl._vertical.scorecard.evidence import joined, neighbours

_STRICTER = 4
"""Counts are exact, so the limit on leverage is lower than a gradient's."""


def without_near_twins(own: Binned) -> Binned:
    """Join to a neighbour each category whose rows are nearly those of another column's bin.

    This comes before the counts. The guest may group categories by their rates, and the groups
    of two that differ in one row would give that row's label.
    """
    binnings, codes = list(own.binnings), own.codes()
    fewest, changed = own.terms.floors.rows_per_value, True
    while changed:
        changed = False
        for at in reversed(range(len(binnings))):
            column = binnings[at]
            if column.ordered or not own.needs_grouping(column):
                continue
            count, groups = column.count - column.apart, np.arange(column.count)
            twins = [_near_twins(codes[at], other, fewest)[:count] for other in codes]
            for twin in np.flatnonzero(np.any(twins, axis=0)):
                neighbour = twin + 1 if twin + 1 < count else twin - 1
                if groups[twin] != groups[neighbour] and (groups == groups[twin]).sum() == 1:
                    groups, changed = joined(groups, groups[twin], groups[neighbour]), True
            binnings[at], codes[at] = column.merged(groups), groups[codes[at]]
    return replace(own, binnings=binnings)


def _near_twins(codes: Codes, other: Codes, fewest: int) -> Mask:
    """For each bin, whether it differs from one of the other column's, by under `fewest` rows."""
    shape = codes.max() + 1, other.max() + 1
    both = np.bincount(codes * shape[1] + other, minlength=np.prod(shape)).reshape(shape)
    differing = both.sum(axis=1, keepdims=True) + both.sum(axis=0) - 2 * both
    return np.asarray(((differing > 0) & (differing < fewest)).any(axis=1))


def safe_merges(
    party: str, binnings: list[Binning], columns: dict[str, Cells], floors: Floors
) -> list[Codes]:
    """Each column's bins' new numbers."""
    groups = [np.arange(each.count) for each in binnings]
    changed: dict[str, None] = {}
    # A combination of bins that holds k rows alone gives each a leverage of 1/k or more.
    limit = min(floors.max_leverage / _STRICTER, 1 / floors.rows_per_value)
    while used := [at for at, own in enumerate(groups) if own.max()]:
        now = [binnings[at].merged(groups[at]) for at in used]
        codes = [each.codes(columns[each.name]) for each in now]
        indicators = [np.eye(each.count)[own] for each, own in zip(now, codes, strict=True)]
        row, by_bin = greatest_leverage(np.hstack(indicators))
        if by_bin.sum() <= limit:
            break
        worst = int(np.repeat(np.arange(len(now)), [each.count for each in now])[by_bin.argmax()])
        column, at = now[worst], int(codes[worst][row])
        near = neighbours(at, column.count, ordered=column.ordered, apart=column.apart)
        groups[used[worst]] = joined(groups[used[worst]], at, near[column.sizes[near].argmax()])
        changed[column.name] = None
    if changed:
        warnings.warn(
            f"{party}: merged further bins of {listing(changed)}. With other columns' bins they "
            "singled out a few rows (rows_per_value, max_leverage), whose labels a points table "
            "would show.",
            PrivacyWarning,
            stacklevel=2,
        )
    return groups
