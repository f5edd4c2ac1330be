"""What each party saw while a factorization machine was trained."""

from vfl._data.party import Party
from vfl._vertical.fm.planning import FmAgreement
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.linear.disclosures import OUT_OF_RANGE, among_hosts, opaque


def fm_disclosures(
    guest: Party, aligned: GuestJob, plan: FmAgreement, epochs: int
) -> dict[str, list[str]]:
    terms, channels = plan.terms, aligned.channels
    hosts = " and ".join(channel.peer for channel in channels)
    ids = f"The {len(aligned.rows):,} ids that all parties share."

    def own_sums(party: int) -> str:
        cover = f"each over one of {len(plan.batches)} fixed batches" * (len(plan.batches) > 1)
        return (
            f"Its own gradient, and so its own weights: {plan.opened(party):,} sums in each of "
            f"{epochs} epoch(s), {cover or f'each over all {plan.rows:,} rows'}. A rare feature is "
            f"summed over all its rows. That shows the mean residual of as few as "
            f"{terms.floors.rows_per_value}."
        )

    seen = [ids, *["Which of its other ids each host holds."] * (len(channels) > 1)]
    for host, size, shape in zip(channels, aligned.host_sizes, plan.shapes[1:], strict=True):
        seen.append(
            f"That {host.peer} has {size:,} rows, {shape.features:,} features and {shape.sums:,} "
            "sums of them an epoch, and its privacy floors, but not the columns' names."
        )
    by_batch = ["How many of each party's sums cover one batch."] * (terms.gradients == "bfv")
    seen += by_batch
    if terms.linear_start:
        seen.append(
            f"For the linear start, what a linear model opens: sums over all {plan.rows:,} rows, "
            f"with those of {hosts} in secretly rotated coordinates, and a share of the intercept."
        )
    seen += [own_sums(0), f"In each step, coarse bounds on the scores and factor sums of {hosts}."]
    if terms.held_out:
        seen.append(f"After each epoch, one loss summed over the {terms.held_out:,} held-out rows.")
    seen += [
        opaque(sum(channel.bytes_received for channel in channels)),
        "At prediction: each scored row's score, and no factor sum. Scoring one id "
        f"{terms.n_factors + 1} times with different columns of its own would give away the "
        f"factor sum of {hosts} for that id, which a host's default policy refuses.",
        OUT_OF_RANGE,
    ]

    disclosures = {guest.name: seen}
    for position, host in enumerate(channels):
        seen = [
            ids,
            f"That {guest.name} has {len(guest.table):,} rows, {plan.shapes[0].features:,} "
            f"features and {plan.shapes[0].sums:,} sums an epoch, but not the columns' names.",
            "The settings, the floors and the number of classes. The number of batches puts a "
            "bound on the size of the rarest class.",
            *by_batch,
            *["For the linear start, its weights and coarse bounds."] * terms.linear_start,
            own_sums(1 + position),
            "In each step, a coarse bound on the scores.",
            *["Whether each epoch lowered the held-out loss."] * bool(terms.held_out),
            *among_hosts(guest.name, len(channels), position),
            opaque(host.bytes_sent),
            "At prediction: which of its ids are scored.",
        ]
        disclosures[host.peer] = seen
    return disclosures
