"""What each party saw in a job, in words and counts."""

from vfl._data.party import Party
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.linear.planning import Agreement

OUT_OF_RANGE = (
    "At prediction: the rows in which each host has a value far outside its range in training, "
    "but not the column or the value."
)
_FOR_CLASSES = (
    "the sigmoid, the number of classes and the penalty, which shows the size of any class "
    "weights to within a factor of 2"
)
_SETTINGS = {
    "logistic": _FOR_CLASSES,
    "taylor": _FOR_CLASSES,
    "squared": "the penalty, with the label's spread to within a factor of 2",
    "poisson": "the penalty, which shows the mean count to within a factor of 2, and can show "
    "the total exposure",
}


def linear_disclosures(
    guest: Party,
    aligned: GuestJob,
    plan: Agreement,
    passes: int,
    rounds: int = 0,
    sample_passes: int = 0,
) -> dict[str, list[str]]:
    rows, channels, terms = plan.rows, aligned.channels, plan.terms
    exact, several = terms.iterative, len(channels) > 1
    hosts = " and ".join(channel.peer for channel in channels)

    seen = [f"The {rows:,} ids that all parties share."]
    if several:
        seen.append("Which of its other ids each host holds.")
    for host, size, width in zip(channels, aligned.host_sizes, plan.host_widths, strict=True):
        seen.append(
            f"That {host.peer} has {size:,} rows and {width} independent columns, how many of them "
            "flag gaps, and its privacy floors, but not the columns' names."
        )
        if width == 1:
            seen.append(f"{host.peer}'s one column can only be rotated by a change of sign.")
    sums = "cross-products of the parties' columns and the label"
    if exact:
        sums += f", and {passes} gradients"
    elif terms.weighted:
        sums += f", and class-weighted products of {hosts}'s own columns"
    seen.append(
        f"Sums over all {rows:,} rows: {sums}. It saw those of {hosts}, and the weights that "
        "follow from them, only in secretly rotated coordinates."
    )
    if exact:
        seen.append(f"In each pass, a coarse bound on the extreme scores of {hosts}.")
    sample = f"one fixed sample of {plan.sample_rows:,} rows"
    if plan.sample_rows:
        seen.append(f"Whether the columns of {hosts} clear the floors on {sample}.")
    if sample_passes:
        seen.append(f"{sample_passes} more gradients, each summed over that sample.")
    if terms.lasso:
        seen.append(
            f"For the L1 penalty, {rounds} blurred steps of the weights of {hosts}, in the same "
            "coordinates. They show roughly how many weights are zero and the span of the others, "
            "but not which columns those are. If only one is zero, or only one is not, that gives "
            "a direction in those columns, with no name, and its correlations with the label and "
            f"{guest.name}'s columns. If one remains, a prediction gives away that column, up to "
            "its scale and origin."
        )
    seen += [
        f"One number from {hosts} for each intercept.",
        opaque(sum(channel.bytes_received for channel in channels)),
        f"At prediction: each scored row's score, and so what {hosts} added to it.",
        OUT_OF_RANGE,
    ]

    if terms.problems >= (width := sum(plan.host_widths)):
        seen.append(
            f"With {terms.problems} score(s) a row from {width} column(s), a prediction also gives "
            f"away the scored rows' values at {hosts}, up to one linear change of coordinates."
        )

    disclosures = {guest.name: seen}
    for position, host in enumerate(channels):
        seen = [
            f"The {rows:,} ids that all parties share.",
            f"That {guest.name} has {len(guest.table):,} rows and {plan.guest_width} independent "
            "columns, but not the columns' names.",
            f"The settings: the key size, the floors and {_SETTINGS[terms.loss]}.",
            "If it has gaps, whether the label has enough rare rows for it to flag them.",
            f"Its own weights at each of {passes} passes, and a coarse bound on the scores."
            if exact
            else "Its own weights.",
        ]
        if terms.loss == "logistic" and not several:
            seen.append(
                f"In each pass, coarse bounds on {guest.name}'s least and greatest score, which "
                "hint at which class is the rarer, and roughly how near the optimum it is."
            )
        if terms.loss == "logistic":
            seen.append(
                "In each pass, whether the parties' scores mostly cancel, and then a coarse bound "
                "on their sum."
            )
        if plan.sample_rows:
            seen.append(
                f"Whether every party clears the floors on {sample}, and its own weights in "
                f"{sample_passes} steps on it."
            )
        if terms.lasso:
            seen.append(
                f"For the L1 penalty, {rounds} targets for its own weights, and the loss's "
                "typical or least curvature to within a factor of 2. They can show how well the "
                "other parties' columns, taken together, explain its own."
            )
        seen += among_hosts(guest.name, len(channels), position)
        seen += [opaque(host.bytes_sent), "At prediction: which of its ids are scored."]
        disclosures[host.peer] = seen
    return disclosures


def among_hosts(guest: str, hosts: int, position: int) -> list[str]:
    """What a host sees only if there are others."""
    seen = [
        f"How many ids it shares with {guest} alone, and how many columns the other hosts have.",
        f"If it colluded with {guest}, the two could read the other hosts' scores.",
    ]
    return seen[: 1 if position else 2] if hosts > 1 else []


def opaque(received: int) -> str:
    size = f"{received / 1e6:,.0f} MB" if received >= 1e7 else f"{received / 1e3:,.0f} kB"
    return (
        f"No message with a value of a single row. The rest of the {size} that "
        "it received was blinded ids, ciphertexts and masked shares."
    )
