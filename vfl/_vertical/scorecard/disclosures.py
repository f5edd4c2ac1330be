"""What each party saw in a screening or in making a scorecard, in words and counts."""

from vfl._data.party import Party
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.linear.disclosures import among_hosts, linear_disclosures, opaque
from vfl._vertical.linear.planning import Agreement
from vfl._vertical.scorecard.counting import Counted
from vfl._vertical.scorecard.evidence import Tally

_STABILITY = (
    "On a check of stability: one index for each host column, over the rows checked. Two checks "
    "whose rows differ by one give away that row's bins."
)
_SELECTION = (
    "If a later model takes a selection: scores from those host columns alone. Two models whose "
    "selections differ by one column can give away that column."
)


def screening_disclosures(
    guest: Party, aligned: GuestJob, counted: Counted
) -> dict[str, list[str]]:
    hosts, correlations = aligned.channels, counted.own.terms.correlations
    shared = f"The {len(aligned.rows):,} ids that all parties share."
    seen = [shared, *["Which of its other ids each host holds."] * (len(hosts) > 1)]
    for host, size in zip(hosts, aligned.host_sizes, strict=True):
        seen.append(f"That {host.peer} has {size:,} rows, and its privacy floors.")
    seen += _counts(aligned, counted)
    if correlations:
        seen.append(
            "An exception to the usual contract: the correlation of every two columns of numbers, "
            "the hosts' included, with no secret rotation."
        )
    seen += [opaque(sum(host.bytes_received for host in hosts)), _STABILITY, _SELECTION]
    disclosures = {guest.name: seen}
    for position, host in enumerate(hosts):
        disclosures[host.peer] = [
            shared,
            f"That {guest.name} has {len(guest.table):,} rows, and the settings for bins.",
            *["How many columns of numbers each party has."] * correlations,
            *among_hosts(guest.name, len(hosts), position)[:1],
            opaque(host.bytes_sent),
            "If a later job takes the selection: which of its columns were selected.",
        ]
    return disclosures


def scorecard_disclosures(
    guest: Party,
    aligned: GuestJob,
    counted: Counted,
    given: list[list[Tally]],
    plan: Agreement,
    passes: int,
) -> dict[str, list[str]]:
    disclosures = linear_disclosures(guest, aligned, plan, passes)
    own = disclosures[guest.name]
    own[:] = [sentence.replace(", but not the columns' names", "") for sentence in own]
    own[1:1] = _counts(aligned, counted)
    own += [
        "Which further bins each host merged, and so that they nearly coincide with others.",
        "It knows a host's weights of evidence and their sums with the label, which undoes part "
        "of the secret rotation, and for a host with two columns nearly all of it.",
        "A host's whole points for a row narrow down the row's bins, the more so the fewer its "
        "columns. A host that publishes reasons also shows up to 4 of those bins a row.",
        _STABILITY,
    ]
    for host, tallies in zip(aligned.channels, given, strict=True):
        used = [tally for tally in tallies if len(tally.rows) > 1]
        disclosures[host.peer].insert(
            1,
            f"An exception to the usual contract: which {len(used)} of its columns tell about the "
            f"label, and the weight of evidence of their {sum(len(t.rows) for t in used)} bins, "
            "from which each bin's number of events follows. No bin has fewer than "
            f"{plan.terms.floors.rows_per_value} rows of either class, but the rows in which two "
            "bins differ may all be of one. The merges also hint at the finer bins' event rates, "
            "which for a rare category is nearly its number of events, "
            f"and with the counts its weights give sums of {guest.name}'s own scores.",
        )
    return disclosures


def _counts(aligned: GuestJob, counted: Counted) -> list[str]:
    return [
        f"An exception to the usual contract: the numbers of rows and events in "
        f"{sum(len(tally.rows) for tally in tallies)} bins of {host.peer}'s {len(tallies)} "
        f"columns, the smallest with {min(min(tally.rows) for tally in tallies):,} rows, and which "
        f"columns are numbers or have gaps or codes. It got no bin's edges and no code, and the "
        f"columns' names only if {host.peer} publishes them."
        for host, tallies in zip(aligned.channels, counted.tallies[1:], strict=True)
    ]
