"""What boosted trees send, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, clear
from vfl._vertical.boost import held_out_loss, secure_boost
from vfl._vertical.boost import planning as boost_planning
from vfl._vertical.boost import scoring as boost_scores
from vfl._vertical.job import column_labels, handshake
from vfl._vertical.job.handshake import Request
from vfl._vertical.mpc.leakage import OTHER_HOSTS, ROW_PRODUCTS
from vfl_crypto import bin_sums
from vfl_crypto.paillier.batches import PaillierKey

BOOST = Leakage(
    "Boosted trees, which are **weaker**",
    to_host={
        boost_planning.BoostTerms: clear("the settings"),
        PaillierKey: Content(Form.KEY),
        secure_boost.Round: clear(),
        secure_boost.Sampled: Content(Form.ROWS, "which rows each round samples"),
        bin_sums.EncryptedValues: Content(Form.PAILLIER),
        secure_boost.Nodes: Content(
            Form.ROWS, "which rows are in each node above the last level, which hints at labels"
        ),
        secure_boost.Choice: Content(
            Form.ROWS, "its own splits, and the unsampled rows of those nodes"
        ),
        secure_boost.Outline: clear("who owns each host's split and those above it"),
        secure_boost.Kept: clear("which round had the lowest held-out loss"),
    },
    to_guest={
        handshake.HostFloors: clear("each host's floors"),
        column_labels.ColumnLabels: clear("an alias or a published name for each column"),
        secure_boost.Offers: clear("how many splits a host could make in each node"),
        bin_sums.MaskedBinSums: Content(Form.MASKED_PAILLIER),
        secure_boost.OfferShare: Content(
            Form.SHARE,
            "their sums of rounded gradients and Hessians, shuffled and unnamed, "
            "and so about how many rows each has",
        ),
        secure_boost.Sides: Content(
            Form.ROWS, "each chosen split's column and the rows that go left, which ranks them"
        ),
    },
)
BOOST_LOSS = (
    Leakage(
        "Boosted trees with early stopping, besides",
        to_host={
            held_out_loss.LossTerms: clear(
                "for classes, a coarse bound on the scores in each round"
            )
        },
        to_guest={
            held_out_loss.LossShare: Content(Form.SHARE, "one summed loss a round"),
        },
    )
    + ROW_PRODUCTS
    + OTHER_HOSTS
)
SCORE_BOOST = (
    Leakage(
        "Prediction with boosted trees",
        to_guest={boost_scores.SumShare: Content(Form.SHARE, "each row's score")},
    )
    + ROW_PRODUCTS
)
SCORE_BOOST_HOSTS = (
    Leakage("Prediction with boosted trees and several hosts, besides") + OTHER_HOSTS
)


def leakage(request: Request) -> list[Leakage]:
    if request.action == "score":
        return [SCORE_BOOST, *[SCORE_BOOST_HOSTS] * (request.hosts > 1)]
    return [BOOST, BOOST_LOSS]
