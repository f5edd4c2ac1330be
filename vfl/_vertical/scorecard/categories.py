"""Groups a text column's rare or many categories, by event rate where that is more than chance."""

import numpy as np
from scipy.special import chdtrc

from vfl._vertical.scorecard.bins import Codes

_BY_CHANCE = 0.001


def are_kept(rows: Codes, bins: int, least: int) -> bool:
    return bool(len(rows) == 1 or (len(rows) <= bins and rows.min() >= least))


def go_by_rate(rows: Codes, events: Codes, bins: int, least: int) -> bool:
    """If so, a category's group tells its rate, and for a small one its number of events."""
    return not are_kept(rows, bins, least) and _differ_within(
        _by_size(rows, bins, least), rows, events
    )


def category_groups(rows: Codes, events: Codes, bins: int, least: int) -> Codes:
    """Each category's group. The commonest come first, and the last stands for the rest."""
    if are_kept(rows, bins, least):
        return np.arange(len(rows))
    if go_by_rate(rows, events, bins, least):
        return _by_rate(rows, events, bins, least)
    return _by_size(rows, bins, least)


def _by_size(rows: Codes, bins: int, least: int) -> Codes:
    """The common ones stay, and the others make one group or join the commonest."""
    places, common = np.arange(len(rows)), min(bins, int((rows[:-1] >= least).sum()))
    if rows[common:].sum() >= least:
        return np.minimum(places, min(common, bins - 1))
    return np.where(places < common, places, 0)


def _differ_within(groups: Codes, rows: Codes, events: Codes) -> bool:
    """Sorted by their rates, enough small categories make any column look informative."""
    rates = (np.bincount(groups, events) / np.bincount(groups, rows))[groups]
    tested = (rates > 0) & (rates < 1) & (np.bincount(groups)[groups] > 1)
    if not (freedom := tested.sum() - len(set(groups[tested]))):
        return False
    variances = (rows * rates * (1 - rates))[tested]
    pearson = (np.square(events - rows * rates)[tested] / variances).sum()
    # With few events in a category, the statistic varies more than chi-square does.
    scale = 1 + max(0, (1 / variances - 6 / rows[tested]).sum()) / (2 * freedom)
    # Under twice its mean, most of the spread is chance even if some is not.
    return bool(pearson > 2 * freedom and chdtrc(freedom / scale, pearson / scale) < _BY_CHANCE)


def _by_rate(rows: Codes, events: Codes, bins: int, least: int) -> Codes:
    """Ward's clustering of the rates, which first takes the groups that are too small."""
    rates, placed = events / rows, np.arange(len(rows) - int(rows[-1] < least))
    members = [[at] for at in placed[np.argsort(rates[placed], kind="stable")]]
    while True:
        sizes, hits = (np.array([n[each].sum() for each in members]) for n in (rows, events))
        small = np.minimum(sizes[1:], sizes[:-1]) < least
        if len(members) <= bins and not small.any():
            break
        costs = np.square(np.diff(hits / sizes)) / (1 / sizes[1:] + 1 / sizes[:-1])
        at = int(np.where(small | ~small.any(), costs, np.inf).argmin())
        members[at] += members.pop(at + 1)
    # A small rest also takes every later new value, whose best guess is the average.
    groups = np.full(len(rows), np.abs(hits / sizes - events.sum() / rows.sum()).argmin())
    for group, each in enumerate(members):
        groups[each] = group
    return groups
