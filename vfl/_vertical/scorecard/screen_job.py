"""Each side of a whole job that screens columns."""

import warnings

import numpy as np

from vfl._base.errors import DataWarning, listing
from vfl._data.labels import Labels
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._vertical.job.guest import Fitted, GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.scorecard.bin_counts import Binned
from vfl._vertical.scorecard.bins import GAP, Binning
from vfl._vertical.scorecard.correlations import guest_correlate, host_correlate
from vfl._vertical.scorecard.counting import Counted, guest_bins, host_bins
from vfl._vertical.scorecard.leakage import bin_figures
from vfl._vertical.scorecard.parts import Screened, ScreenGuestPart, ScreenHostPart, ScreenSettings


def guest_screen(
    job: GuestJob, settings: ScreenSettings, labels: Labels
) -> Fitted[ScreenGuestPart]:
    counted = guest_bins(job, labels, settings)
    own, places, matrix = counted.own, np.empty(0, np.int64), np.empty((0, 0))
    if settings.correlations:
        widths, tick = [*map(len, counted.labels[1:])], job.progress.stage("Correlations")
        places, matrix = guest_correlate(job.channels, widths, own, job.workers, tick)

    pairs = zip(own.binnings, counted.tallies[0], strict=True)
    final = [binning.merged(counted.groups(tally, settings)) for binning, tally in pairs]
    own.warn_of_merges(final)
    part = ScreenGuestPart(
        **job.header(own.terms.run),
        label=labels.name,
        classes=labels.subset(job.rows).classes().tolist(),
        settings=settings,
        binnings=_for_stability(own),
        columns=_screened(job.parties, counted, final, settings),
        correlated=places.tolist(),
        correlations=matrix,
    )
    return job.finish(part, bin_figures(counted))


def host_screen(job: HostJob) -> None:
    party, own = job.party, host_bins(job)
    if own.terms.correlations:
        host_correlate(job.guest, job.request, own, job.workers)
    own.warn_of_merges(own.binnings)
    if grouped := [each.name for each in own.binnings if own.needs_grouping(each)]:
        warnings.warn(
            f"{party.name}: the categories of {listing(grouped)} are merged into at most "
            f"{own.terms.bins} bins of {own.terms.least(own.rows):,} rows or more. Which go "
            "together depends on the label, so only the guest knows.",
            DataWarning,
            stacklevel=2,
        )
    aliases = {name: alias for name, alias in party._aliases().items() if name in job.columns}
    header = job.header(own.terms.run)
    job.finish(ScreenHostPart(**header, binnings=_for_stability(own), aliases=aliases))


def _for_stability(own: Binned) -> list[Binning]:
    """Over many small bins, chance alone gives a large index."""
    bins, found = own.terms.bins, []
    for each in own.binnings:
        sizes = each.sizes[: each.count - each.apart]
        groups = np.arange(len(sizes))
        if len(sizes) > bins:
            groups = np.unique((sizes.cumsum() - sizes) * bins // sizes.sum(), return_inverse=True)[
                1
            ]
        found.append(each.merged(np.append(groups, groups.max() + 1 + np.arange(each.apart))))
    return found


def _screened(
    parties: list[AnyParty], counted: Counted, own: list[Binning], settings: ScreenSettings
) -> list[Screened]:
    columns = []
    for party, labels, tallies in zip(parties, counted.labels, counted.tallies, strict=True):
        aliases = _aliases(party, len(labels))
        for at, (label, alias, tally) in enumerate(zip(labels, aliases, tallies, strict=True)):
            merged = tally.merged(counted.groups(tally, settings))
            if party is parties[0]:
                bins = own[at].describe()
            else:
                bins = [f"bin {n + 1}" for n in range(len(merged.rows) - merged.apart)]
                bins += [f"code {n + 1}" for n in range(merged.code_bins)]
                bins += [GAP] * merged.has_gap_bin
            columns.append(Screened(party.name, label, alias, bins, merged))
    return columns


def _aliases(party: AnyParty, count: int) -> list[str]:
    if isinstance(party, Party):
        aliases = party._aliases()
        return [aliases[name] for name in party._feature_names()]
    return list(party._columns) or [f"x{place}" for place in range(1, count + 1)]
