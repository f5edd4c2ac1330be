"""What each party saw in a summary, in words."""

from vfl._ml.problems import Loss
from vfl._vertical.job.guest import GuestJob


def summary_disclosures(guest: str, aligned: GuestJob, loss: Loss) -> dict[str, list[str]]:
    hosts = " and ".join(channel.peer for channel in aligned.channels)
    opened = (
        f"For a summary: the Hessian, a sum over all {len(aligned.rows):,} rows, and where the "
        f"all-zero row of {hosts} lies, with that row's score. It saw the columns of {hosts} only "
        "in secretly rotated coordinates."
    )
    if loss == "squared":
        seen = [opened, "For a summary: the sum of the squared residuals."]
        besides = " Also the residuals' variance, and the rank of all parties' columns."
    else:
        seen = [
            opened,
            f"For a summary: a coarse bound on the scores of {hosts}. The Hessian tells as much "
            "about a row's score as the row's leverage among products of two of its own columns, "
            "which it keeps within max_leverage.",
        ]
        besides = " Also a coarse bound on the scores."
        if loss == "poisson":
            besides = " Also the mean count to within a factor of 2."
    disclosures = {guest: seen}
    for position, host in enumerate(aligned.channels):
        disclosures[host.peer] = [
            "For a summary: the variances of its own weights, which show how well the other "
            "columns explain each of its own, and their greatest in any direction to within a "
            f"factor of 2.{besides}"
        ]
        if len(aligned.channels) > 1 and not position:
            disclosures[host.peer].append(
                f"For a summary: if it colluded with {guest}, the two could read the other hosts' "
                "columns, in secretly rotated coordinates."
            )
    return disclosures
