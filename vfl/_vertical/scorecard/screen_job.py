"""Each side of a whole job that screens columns."""

import warnings

import numpy as np

from vfl._base.arrays import Rows
from vfl._base.errors import DataWarning, listing
from vfl._data.columns import Cells, read_features
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._session.session import running
from vfl._vertical.job.alignment import as_host, host_entries, local_parts, open_job
from vfl._vertical.job.epochs import Saved
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, keep_part
from vfl._vertical.linear.final_weights import Finished
from vfl._vertical.linear.training import Fitted, Training, labelled
from vfl._vertical.scorecard.bin_counts import Binned
from vfl._vertical.scorecard.bins import GAP, Binning
from vfl._vertical.scorecard.correlations import guest_correlate, host_correlate
from vfl._vertical.scorecard.counting import Counted, guest_bins, host_bins, two_classes
from vfl._vertical.scorecard.disclosures import screening_disclosures
from vfl._vertical.scorecard.parts import Screened, ScreenGuestPart, ScreenHostPart, ScreenSettings
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers


def fit_screening(
    parties: list[AnyParty], settings: ScreenSettings, n_jobs: int | None, *, verbose: bool
) -> Fitted[ScreenGuestPart]:
    guest = labelled(parties)
    labels, table = two_classes(guest), read_features(guest)
    others = [party for party in parties if party is not guest]
    hosts = [as_host(party) for party in others]
    with running(guest.name, n_jobs, verbose=verbose) as job:
        aligned = open_job(job, guest, hosts, "train", "screen")
        counted = guest_bins(job, aligned, guest, labels, table, settings)
        own, channels = counted.own, aligned.channels
        places, matrix = np.empty(0, np.int64), np.empty((0, 0))
        if settings.correlations:
            widths, tick = [*map(len, counted.labels[1:])], job.progress.stage("Correlations")
            places, matrix = guest_correlate(channels, widths, own, job.workers, tick)
        for channel in channels:
            channel.receive(Saved)
        for channel in channels:
            channel.send(Finished())

    pairs = zip(own.binnings, counted.tallies[0], strict=True)
    final = [binning.merged(counted.groups(tally, settings)) for binning, tally in pairs]
    own.warn_of_merges(final)
    part = ScreenGuestPart(
        run=own.terms.run,
        party=guest.name,
        id_columns=guest._id_columns,
        disclosures=screening_disclosures(guest, aligned, counted),
        hosts=host_entries(hosts),
        label=labels.name,
        classes=labels.subset(aligned.rows).classes().tolist(),
        settings=settings,
        binnings=_for_stability(own),
        columns=_screened([guest, *others], counted, final, settings),
        correlated=places.tolist(),
        correlations=matrix,
    )
    return Fitted(part, local_parts(hosts), None, Training.of(parties, aligned))


def host_fit_screening(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    party: Party,
    table: dict[str, Cells],
    rows: Rows,
    workers: Workers,
) -> None:
    own = host_bins(guest, hosting, request, party, table, rows, workers)
    if own.terms.correlations:
        host_correlate(guest, request, own, workers)
    own.warn_of_merges(own.binnings)
    if grouped := [each.name for each in own.binnings if own.needs_grouping(each)]:
        warnings.warn(
            f"{party.name}: the categories of {listing(grouped)} are merged into at most "
            f"{own.terms.bins} bins of {own.terms.least(own.rows):,} rows or more. Which go "
            "together depends on the label, so only the guest knows.",
            DataWarning,
            stacklevel=2,
        )
    aliases = {name: alias for name, alias in party._aliases().items() if name in table}
    names = own.terms.run, party.name, party._id_columns, guest.peer
    keep_part(hosting, party, rows, ScreenHostPart(*names, _for_stability(own), aliases))
    guest.send(Saved())
    guest.receive(Finished)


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
