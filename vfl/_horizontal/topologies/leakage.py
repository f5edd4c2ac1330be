"""What gossip and hierarchies send, and what that reveals."""

import numpy as np

from vfl._base.disclosures import Disclosures, Exchange, learned
from vfl._base.errors import listing
from vfl._base.leakage import PROGRESS, Content, Form, Leakage, When, also, clear
from vfl._horizontal.membership import Credential
from vfl._horizontal.privacy import Budget
from vfl._horizontal.protocol import Piece, Ready
from vfl._horizontal.topologies import mixing
from vfl._horizontal.topologies.graphs import Adjacency
from vfl._net.handshake import Hello
from vfl_crypto.sums.rounds import Vector

OBSERVER = "this process"
OBSERVED = (
    "The process that calls fit runs every node, and measures each one's model for the histories "
    "and for module_. Nothing goes back to a node."
)

GOSSIP = Leakage(
    both_ways={
        Hello: PROGRESS,
        mixing.Model: PROGRESS,
        Piece: Content(
            Form.OWN_SUM,
            "The whole model of each neighbour, in every exchange[: {neighbours}].",
            When(
                "private",
                "Under a privacy budget, each node adds all of the noise to its own training. "
                "Together, its messages hide one of its rows[, with epsilon {epsilon:.3g} and "
                "delta {delta:g}], even from all the other nodes at once.",
            ),
            When(
                "not private",
                "Without a privacy budget, nothing protects those models. A neighbour's update can "
                "be estimated from them, or worked out exactly, and an update can give away "
                "examples. They also carry the updates of nodes farther off.",
            ),
        ),
        mixing.Weight: clear(
            "Each neighbour's weight in the mean, which is [{weight}|its number of examples, noisy "
            "under a budget, or 1 if the weights are equal]."
        ),
        mixing.Neighbourhood: clear(
            "The total weight of each neighbour and its own neighbours.",
            When("equal", "With equal weights, that shows how many neighbours it has."),
        ),
    }
)
AT_AN_EDGE = Leakage(
    to_guest={
        Credential: also(
            "An edge coordinates its own clients[, {members}, which are the parties below]."
        )
    }
)
AT_THE_CLOUD = Leakage(
    to_host={
        Piece: also(
            "The cloud's model in each round, from which the sum of the other edges' updates "
            "follows.",
            When(
                "remote",
                "A remote edge also gets sums over its own clients, which its own disclosures_ "
                "list.",
            ),
        )
    },
    to_guest={
        Credential: also(
            "The cloud coordinates the edges[ {members}, which are the parties below,] and "
            "exchanges nothing with a client.",
            When(
                "local",
                "It also has all that [{local}|local edges] learned, as they ran in its process.",
            ),
        ),
        Ready: also("A digest of each edge's settings."),
        Vector: also(
            When(
                "not exact",
                "Under a privacy budget the cloud adds no noise: each edge's term is made of that "
                "edge's noisy sums alone.",
            )
        ),
    },
)


def gossip_disclosures(
    names: list[str], linked: Adjacency, counted: str | None, budget: Budget | None, epsilon: float
) -> Disclosures:
    """`counted` is what a node's weight is the number of, if the weights are not equal."""
    figures = {
        "private": bool(budget),
        "epsilon": epsilon,
        "delta": budget and budget.delta,
        "equal": not counted,
        "weight": f"its {'noisy ' * bool(budget)}number of {counted}" if counted else "1",
    }
    disclosures = Disclosures()
    for name, row in zip(names, linked, strict=True):
        neighbours = {"neighbours": listing(names[at] for at in np.flatnonzero(row))}
        disclosures[name] = learned("host", Exchange([GOSSIP], figures | neighbours))
    disclosures[OBSERVER] = [OBSERVED]
    return disclosures
