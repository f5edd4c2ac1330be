"""What a factorization machine sends, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, both_ways, clear
from vfl._vertical.fm import descent, gradients, score_shares
from vfl._vertical.fm import planning as fm_planning
from vfl._vertical.job import epochs, handshake
from vfl._vertical.job.handshake import Request
from vfl._vertical.linear.leakage import LINEAR, LINEAR_HOSTS, PASSES
from vfl._vertical.mpc.leakage import BFV_GRADIENTS, LOGISTIC, OTHER_HOSTS, ROW_PRODUCTS, SERIES
from vfl_crypto import padded_sums
from vfl_crypto.paillier.batches import PaillierKey

FM = (
    Leakage(
        "A factorization machine",
        to_host={
            fm_planning.FmTerms: clear("the settings"),
            fm_planning.Proposal: clear("the number of batches, which bounds the rarest class"),
            fm_planning.FmPlan: clear(
                "each party's numbers of features and sums, and with BFV of those for one batch"
            ),
            epochs.Next: clear("whether each epoch lowered the held-out loss"),
            score_shares.ScoreRange: clear("a bound on the scores in each step"),
        },
        to_guest={
            handshake.HostFloors: clear("each host's floors"),
            fm_planning.Shape: clear(
                "each host's numbers of features and sums, and with BFV of those for one batch"
            ),
            score_shares.TermBounds: clear("coarse bounds on each host's scores and factor sums"),
            descent.LossShare: clear("with early stopping, one summed loss an epoch"),
        },
    )
    + both_ways(
        {
            PaillierKey: Content(Form.KEY),
            padded_sums.EncryptedPads: Content(Form.PAILLIER),
            padded_sums.MaskedPadSums: Content(Form.MASKED_PAILLIER),
            gradients.PadSumShare: Content(Form.SHARE),
            gradients.PaddedShare: Content(Form.SHARE, "its own gradient in each step"),
        }
    )
    + ROW_PRODUCTS
)
FM_HOSTS = Leakage("A machine with several hosts, besides") + OTHER_HOSTS
SCORE_FM = (
    Leakage(
        "A machine's prediction",
        to_guest={score_shares.FinalShare: Content(Form.SHARE, "each row's score")},
    )
    + ROW_PRODUCTS
)


def leakage(request: Request) -> list[Leakage]:
    several = request.hosts > 1
    if request.action == "score":
        return [SCORE_FM, *[FM_HOSTS] * several]
    start = [LINEAR, *[LINEAR_HOSTS] * several, PASSES, LOGISTIC, SERIES]
    return [*start, FM, *[FM_HOSTS] * several, BFV_GRADIENTS]
