"""What screening and scorecards send, and what that reveals."""

from vfl._base.leakage import Content, Contents, Form, Leakage, clear
from vfl._vertical.job import column_labels, handshake
from vfl._vertical.job.handshake import Request
from vfl._vertical.linear import (
    cross_products,
)
from vfl._vertical.linear.inference import leakage as inference
from vfl._vertical.linear.leakage import LINEAR, LINEAR_HOSTS, PASSES, SCORE, SCORE_HOSTS
from vfl._vertical.mpc.leakage import BFV_GRADIENTS, COLUMNS, LOGISTIC, PRODUCTS, SERIES
from vfl._vertical.scorecard import bin_counts, correlations, evidence_tables, scoring
from vfl_crypto import bin_sums
from vfl_crypto.paillier.batches import PaillierKey

_LABELS: Contents = {
    column_labels.ColumnLabels: clear(
        "aliases of each host's columns, or names if it publishes them"
    )
}
BINS = Leakage(
    "Screening or a scorecard, which open **counts for bins**",
    to_host={
        bin_counts.BinTerms: clear("the settings"),
        PaillierKey: Content(Form.KEY),
        bin_sums.EncryptedValues: Content(Form.PAILLIER),
    },
    to_guest={
        handshake.HostFloors: clear("each host's floors"),
        **_LABELS,
        bin_counts.BinShapes: clear("each host column's kind, and its bins' numbers of rows"),
        bin_sums.MaskedBinSums: Content(Form.MASKED_PAILLIER),
        bin_counts.EventShare: clear("each bin's number of events"),
    },
)
CORRELATIONS = Leakage(
    "Screening with **correlations**, besides",
    to_host={
        correlations.GuestWidth: clear("the guest's number of columns of numbers"),
        correlations.HostWidths: clear("each host's"),
        **COLUMNS,
        **PRODUCTS,
    },
    to_guest={
        correlations.OwnCorrelations: clear("the correlations among each host's columns"),
        **COLUMNS,
        **PRODUCTS,
        cross_products.CrossShare: clear("those between parties, with no secret rotation"),
    },
)
SCORECARD = Leakage(
    "A scorecard, besides bins and a logistic regression",
    to_host={
        evidence_tables.Merges: clear("which of its bins are merged and columns left out"),
        evidence_tables.Evidence: clear("its bins' weights of evidence, and so their event counts"),
    },
    to_guest={evidence_tables.Merges: clear("which further bins a host merged")},
)
POINTS = Leakage(
    "A scorecard's prediction, besides a linear one",
    to_host={scoring.PointsWanted: clear("how many reasons are wanted")},
    to_guest={
        scoring.ReasonsGiven: clear(),
        **_LABELS,
        scoring.Reason: Content(
            Form.ROWS,
            "if a host publishes reasons, each row's worst columns there and their points",
        ),
    },
)
STABILITY = Leakage(
    "Population stability",
    to_host={scoring.StabilityWanted: clear()},
    to_guest={**_LABELS, scoring.Stability: clear("one index for each host column")},
)


def leakage(request: Request) -> list[Leakage]:
    several = request.hosts > 1
    if request.action == "summary":
        return inference.leakage(request)
    if request.stability:
        return [STABILITY]
    if request.action == "score":
        return [SCORE_HOSTS if several else SCORE, POINTS]
    if request.algorithm == "screen":
        return [BINS, CORRELATIONS, BFV_GRADIENTS]
    regression = [LINEAR, *[LINEAR_HOSTS] * several, PASSES, LOGISTIC, SERIES]
    return [*regression, BINS, SCORECARD, BFV_GRADIENTS]
