"""What boosted trees send, and what that reveals."""

from vfl._base.leakage import Content, Figures, Form, Leakage, When, clear
from vfl._vertical.boost import held_out_loss, secure_boost
from vfl._vertical.boost.planning import BoostPlan, BoostTerms
from vfl._vertical.boost.trees import Tree
from vfl._vertical.job.column_labels import ColumnLabels
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.joint_scores import ScoreShare
from vfl._vertical.job.leakage import FLOORS, RESUMING, ROUNDING, at_prediction
from vfl._vertical.mpc.leakage import ROW_PRODUCTS, other_hosts
from vfl_crypto import bin_sums
from vfl_crypto.paillier.batches import PaillierKey

TRAINING = Leakage(
    to_host={
        BoostTerms: clear(
            "The settings that shape a tree, the joint floors and the number of classes."
        ),
        PaillierKey: Content(Form.KEY),
        secure_boost.Round: clear("Which rounds use its columns."),
        secure_boost.Sampled: Content(Form.ROWS, "Which rows each of those rounds samples."),
        bin_sums.EncryptedValues: Content(
            Form.PAILLIER, "", "No gradient, gain or leaf value: gradients arrive encrypted."
        ),
        secure_boost.Nodes: Content(
            Form.ROWS,
            "Which rows are in each node above the deepest level, in the[ {trees}] tree(s) that "
            "use its columns.",
            When(
                "mixed_trees",
                "With mixed trees these are values of single rows, which is weaker than a linear "
                "model: rows that stay together are alike in {guest}'s columns and in their "
                "labels, so it can group them by likely label.",
            ),
            "With mixed_trees=False it sees only nodes made from its own columns, and nothing of "
            "the rows in any other tree.",
        ),
        secure_boost.Choice: Content(
            Form.ROWS,
            "Its own[ {splits}] split(s), which show where the label changes most with its "
            "columns, and all the rows of those nodes, sampled or not.",
        ),
        secure_boost.Outline: clear("Who owns each host's split, and the splits above it."),
        secure_boost.Kept: clear(
            "When training stopped.",
            When("held_out", "With early stopping, which round had the lowest held-out loss."),
        ),
    },
    to_guest={
        ColumnLabels: clear(
            "How many columns {host} has[ ({host_columns})], and for each its place in the table "
            "as an alias, or its name if the host publishes that."
        ),
        secure_boost.Sides: Content(
            Form.ROWS,
            "Values of single rows, which is weaker than a linear model: for each of {host}'s"
            "[ {splits}] split(s), the column and which training rows go left, but not the "
            "threshold. Together these rank the rows in [{split_columns} of its column(s)|those "
            "columns], and give away a column with few values.",
        ),
        secure_boost.Offers: clear("How many splits each host could make in each node."),
        bin_sums.MaskedBinSums: Content(Form.MASKED_PAILLIER),
        secure_boost.OfferShare: Content(
            Form.SHARE,
            "In each node[ of {trees} tree(s)], a sum of rounded gradients and Hessians for each "
            "split that {host} could make, shuffled and unnamed.",
            "The Hessians show about how many rows each sum is over. That is [{leaf_rows}|the "
            "least size of a leaf] or more, but it knows every row's gradient, so sums that differ "
            "in few rows, or in one with an extreme gradient, can place those rows.",
        ),
    },
)
EARLY_STOPPING = Leakage(
    to_host={
        held_out_loss.LossTerms: clear(
            "With early stopping, which rows are held out, which loss is used, and for classes a "
            "coarse bound on the scores in each round. No loss, and no node of a held-out row."
        )
    },
    to_guest={
        held_out_loss.LossShare: Content(
            Form.SHARE,
            "With early stopping, one loss after each round, summed over the[ {held_out}] held-out "
            "rows, and no score or direction of any of them.",
        )
    },
    when="held_out",
)
SCORES = Leakage(
    to_guest={
        ScoreShare: Content(
            Form.SHARE,
            "Each scored row's score, and no direction at any split.",
            "It knows the leaf values, so under a few trees the score gives the directions away. "
            "So does scoring one id many times with different columns of its own. A remote host "
            "withholds all scores until it approves the model.",
        )
    }
)


def leakage(request: Request) -> list[Leakage]:
    scoring = [
        SCORES,
        *ROUNDING,
        ROW_PRODUCTS,
        *other_hosts(request.hosts, "the other hosts' directions"),
    ]
    if request.action == "score":
        return scoring
    held_out = "the other hosts' directions for any held-out rows"
    return [
        *(FLOORS, RESUMING, TRAINING, EARLY_STOPPING, ROW_PRODUCTS),
        *other_hosts(request.hosts, held_out),
        *at_prediction(*scoring),
    ]


def figures(plan: BoostPlan, trees: list[Tree]) -> Figures:
    """`trees` includes any that early stopping dropped."""
    hosts, terms = range(1, len(plan.host_columns) + 1), plan.terms
    splits = [[s.column for tree in trees for s in tree.splits if s.party == h] for h in hosts]
    parties = [plan.parties(tree // terms.outputs) for tree in range(len(trees))]
    return {
        "host_columns": [len(labels) for labels in plan.host_columns],
        "splits": [len(columns) for columns in splits],
        "split_columns": [len(set(columns)) for columns in splits],
        "trees": [sum(host in joined for joined in parties) for host in hosts],
        "mixed_trees": plan.settings.mixed_trees,
        "leaf_rows": terms.leaf_rows,
        "held_out": terms.held_out,
    }
