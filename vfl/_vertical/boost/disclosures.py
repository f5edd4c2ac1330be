"""What each party saw while trees were boosted."""

from vfl._data.party import Party
from vfl._vertical.boost.planning import BoostPlan
from vfl._vertical.boost.trees import Tree
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.linear.disclosures import OUT_OF_RANGE

_STOPPING = (
    "Which rows are held out, when training stopped and which round was best, and for classes a "
    "coarse bound on the scores in each round. No loss, and no node of a held-out row."
)


def boost_disclosures(
    guest: Party, aligned: GuestJob, plan: BoostPlan, trees: list[Tree]
) -> dict[str, list[str]]:
    """`trees` includes any that early stopping dropped."""
    terms, channels, several = plan.terms, aligned.channels, len(aligned.channels) > 1
    ids = f"The {len(aligned.rows):,} ids that all parties share."
    stops_early = bool(terms.held_out)

    seen = [ids, *["Which of its other ids each host holds."] * several]
    disclosures = {guest.name: seen}
    for number, host in enumerate(channels, 1):
        name, labels = host.peer, plan.host_columns[number - 1]
        columns = [s.column for tree in trees for s in tree.splits if s.party == number]
        joined = sum(number in plan.parties(at // terms.problems) for at in range(len(trees)))
        seen += [
            f"That {name} has {aligned.host_sizes[number - 1]:,} rows and {len(labels):,} columns, "
            "an alias for each or the name that it publishes, and its privacy floors.",
            f"Values of single rows, which is weaker than a linear model: for each of {name}'s "
            f"{len(columns):,} split(s), the column and which training rows go left, but not the "
            f"threshold. Together these rank the rows in {len(set(columns))} of its column(s), and "
            "give away a column with few values.",
            f"In each node of {joined:,} tree(s), a sum of rounded gradients and Hessians for each "
            f"split that {name} could make, shuffled and unnamed. Their number shows, and the "
            "Hessians show how many rows each is over. That is "
            f"{terms.leaf_rows:,} or more, but it knows every row's gradient, so sums that "
            "differ in few rows, or in one with an extreme gradient, can place those rows.",
        ]
        if plan.settings.mixed_trees:
            nodes = (
                "Values of single rows, which is weaker than a linear model: which rows are in "
                f"each node above the deepest level of {joined:,} tree(s). "
                f"Rows that stay together are alike in {guest.name}'s columns and in their labels, "
                "so it can group them by likely label. With mixed_trees=False it would see only "
                "nodes made from its own columns."
            )
        else:
            nodes = (
                f"The nodes of {joined:,} tree(s) on its own columns alone, and nothing of the "
                "rows in any other tree."
            )
        disclosures[name] = [
            ids,
            f"That {guest.name} has {len(guest.table):,} rows.",
            "The settings, the floors, the number of classes, and which rows each round samples.",
            nodes,
            f"Its own {len(columns):,} split(s), which show where the label changes most with its "
            "columns, and who owns the splits above any host's. No gradient, gain or leaf value.",
            *[_STOPPING] * stops_early,
            *[f"How many ids it shares with {guest.name} alone."] * several,
            "At prediction: which of its ids are scored.",
        ]
    if stops_early:
        seen.append(
            f"After each round, one loss summed over the {terms.held_out:,} held-out rows, and no "
            "score or direction of any of them."
        )
    if several:
        disclosures[channels[0].peer].append(
            f"If it colluded with {guest.name}, the two could read the other hosts' directions at "
            f"prediction{', and for held-out rows' * stops_early}."
        )
    seen.append(
        "At prediction: each scored row's score, and no direction at any split. It knows the leaf "
        "values, so under a few trees the score gives the directions away. So does scoring one id "
        "many times with different columns of its own, which a host's default policy refuses."
    )
    seen.append(OUT_OF_RANGE)
    return disclosures
