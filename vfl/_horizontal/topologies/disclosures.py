"""What each node saw in gossip, and each level of a hierarchy."""

from collections.abc import Mapping

import numpy as np

from vfl._base.errors import listing
from vfl._horizontal.disclosures import horizontal_disclosures
from vfl._horizontal.jobs import COORDINATOR
from vfl._horizontal.neural.disclosures import module_disclosures, summed
from vfl._horizontal.neural.rounds import RoundRunner
from vfl._horizontal.privacy import Budget
from vfl._horizontal.topologies.edge import Edge
from vfl._horizontal.topologies.graphs import Adjacency

OBSERVER, CLOUD = "this process", "cloud"


def gossip_disclosures(
    names: list[str], linked: Adjacency, counted: str | None, budget: Budget | None, epsilon: float
) -> dict[str, list[str]]:
    """`counted` is what a node's weight is the number of, if the weights are not equal."""
    protection = (
        "Each node added all of the noise to its own training. Together, its messages hide one of "
        f"its rows, with epsilon {epsilon:.3g} and delta {budget.delta:g}, even from all the other "
        "nodes at once."
        if budget
        else "Nothing protected those models. A neighbour's update can be estimated from them, or "
        "worked out exactly, and an update can give away examples. They also carry the updates of "
        "nodes farther off."
    )
    counts = (
        f"Each neighbour's {'noisy ' * bool(budget)}number of {counted}, and the total over that "
        "neighbour and its own neighbours."
        if counted
        else "How many neighbours each neighbour has."
    )
    disclosures = {
        name: [
            "The whole model of each neighbour, in every exchange: "
            f"{listing(names[at] for at in np.flatnonzero(row))}.",
            protection,
            counts,
        ]
        for name, row in zip(names, linked, strict=True)
    }
    disclosures[OBSERVER] = [
        "It ran every node, and measured each one's model for the histories and for module_. "
        "Nothing went back to a node."
    ]
    return disclosures


def edge_disclosures(name: str, edge: Edge) -> dict[str, list[str]]:
    seen = module_disclosures(edge.rounds, "edge round")
    own = [
        f"It coordinated {listing(edge.coordinator.names)}, which are the parties below.",
        *seen.pop(COORDINATOR),
        "The cloud's model in each round, from which the sum of the other edges' updates follows.",
    ]
    return {name: own} | seen


def cloud_disclosures(
    runner: RoundRunner, edges: Mapping[str, Edge], budget: Budget | None
) -> dict[str, list[str]]:
    """`edges` are those in this process."""
    cloud, sums = runner.coordinator, summed(runner, "edges' updates in each cloud round", budget)
    seen = horizontal_disclosures(cloud, "its module's shape and a digest of its settings", sums)
    own = [
        f"It coordinated the edges {listing(cloud.names)}, which are the parties below, and "
        "exchanged nothing with a client.",
        *seen.pop(COORDINATOR),
    ]
    if budget:
        own[-1] = "It added no noise: each edge's term was made of that edge's noisy sums alone."
    if edges:
        own.append(f"All that {listing(edges)} learned too, since they ran in its process.")
    for name in cloud.names:
        if name in edges:
            below = edge_disclosures(name, edges[name])
            below[name] += seen[name][1:]
            seen |= below
        else:
            seen[name].append("Sums over its own clients, which its own disclosures_ list.")
    return {CLOUD: own} | seen
