"""Every message that may cross in each kind of vertical job, and what it opens."""

from vfl._base.leakage import Content, Contents, Declared, Form, both_ways, clear
from vfl._net.handshake import Hello
from vfl._vertical.boost import held_out_loss, secure_boost
from vfl._vertical.boost import planning as boost_planning
from vfl._vertical.boost import scoring as boost_scores
from vfl._vertical.fm import descent, gradients, score_shares
from vfl._vertical.fm import planning as fm_planning
from vfl._vertical.job import calls, column_labels, epochs, handshake, refits
from vfl._vertical.linear import (
    cross_products,
    final_weights,
    gradient,
    planning,
    proximal_rounds,
    residuals,
    sample_steps,
    scoring,
)
from vfl._vertical.linear.inference import hessian, summary_terms, variances
from vfl._vertical.mpc import group, host_streams
from vfl._vertical.scorecard import bin_counts, correlations, evidence_tables, points
from vfl._vertical.svd import averaging
from vfl_crypto import bin_sums, column_products, lattice_columns, padded_sums, row_products
from vfl_crypto.ot import base, iknp
from vfl_crypto.paillier.batches import PaillierKey
from vfl_psi import diffie_hellman as psi
from vfl_psi import known_ids, prepared
from vfl_psi.kkrt import matching, oprf, shuffle

_COLUMNS: Contents = {
    PaillierKey: Content(Form.KEY),
    column_products.EncryptedRows: Content(Form.PAILLIER),
}
_PRODUCTS: Contents = {column_products.MaskedProducts: Content(Form.MASKED_PAILLIER)}
_HOST_KEYS = both_ways({host_streams.HostKey: Content(Form.KEY)})
_ROW_PRODUCTS = Declared(
    "",
    {row_products.LatticeKey: Content(Form.KEY), row_products.EncryptedFactors: Content(Form.BFV)},
    {row_products.MaskedRowProducts: Content(Form.MASKED_BFV)},
)
_EPOCHS = Declared(
    "",
    {epochs.Run: clear(), final_weights.Finished: clear()},
    {epochs.CanResume: clear(), epochs.Saved: clear()},
)

ALIGN = Declared(
    "Alignment, which begins every vertical job",
    to_host={
        handshake.Request: clear("the job, and the guest's number of ids"),
        psi.Tags: Content(Form.BLINDED, "how many ids the two share"),
        psi.Selection: Content(Form.POSITIONS, "which ids all parties share"),
    },
    to_guest={
        handshake.Accepted: clear("each host's number of ids"),
        psi.Matches: Content(Form.POSITIONS, "which of its own ids each host holds"),
        psi.Confirmed: clear(),
    },
) + both_ways({Hello: clear(), psi.BlindedIds: Content(Form.BLINDED)})
TRANSFERS = Declared(
    "Alignment of 2,048 ids or more, after the same handshake",
    to_host={
        base.SenderKey: Content(Form.KEY),
        matching.Start: clear(),
        iknp.Choices: Content(Form.TRANSFER),
        matching.Candidates: Content(
            Form.BLINDED, "how many ids the two share, and if it is the only host, which"
        ),
        matching.Selection: clear(),
        matching.SharedIds: Content(Form.BLINDED, "which ids all parties share"),
    },
    to_guest={
        base.PointPairs: Content(Form.KEY),
        shuffle.Switches: Content(Form.TRANSFER),
        oprf.MaskedWords: Content(Form.TRANSFER),
        matching.Matches: Content(Form.POSITIONS, "which of its own ids each host holds"),
    },
)
KNOWN_IDS = Declared(
    "A job on a split's or a fold's rows, in place of the intersection",
    to_host={
        known_ids.NamedIds: Content(Form.BLINDED, "which of the shared ids the job is on"),
        known_ids.Held: Content(Form.POSITIONS, "which of them all hosts still hold"),
    },
    to_guest={
        known_ids.Held: Content(Form.POSITIONS, "which of those ids each host still holds"),
        known_ids.Agreed: clear(),
    },
) + both_ways({known_ids.TagKey: Content(Form.KEY)})
PREPARED = Declared(
    "Alignment with a prepared table, which is **weaker** as its jobs share a key, besides",
    to_host={
        psi.BlindedIds: Content(
            Form.BLINDED,
            "which of the guest's ids recur in those jobs, also among the ids that it lacks, and "
            "so any id that all parties shared in one of them",
        )
    },
    to_guest={prepared.Kept: clear("whether a host's list of ids is still the prepared one")},
)
CALLS = Declared(
    "An open connection, besides each call's prediction",
    to_host={calls.CallsOver: clear("when each call comes")},
)
REFITS = Declared(
    "Cross-validation, which is **weaker** as its fits overlap, besides each fit and prediction",
    to_host={
        refits.RefitPlan: clear("the numbers of folds and models"),
        refits.RefitModel: clear("each model's algorithm and number of classes"),
        refits.FoldRows: Content(Form.POSITIONS, "each fold's training and test ids"),
        refits.NextFit: clear(),
        refits.RefitsOver: clear(),
    },
    to_guest={
        refits.RefitFloors: clear("each host's floors and number of columns"),
        refits.RefitsAllowed: clear(),
    },
)

LINEAR = Declared(
    "Any linear model, and a machine's linear start",
    to_host={
        planning.Terms: clear(
            "the settings, which show to within a factor of 2 the size of any class weights, the "
            "spread of an amount or the mean of a count, and can show the total exposure"
        ),
        planning.Plan: clear(
            "each party's number of columns, and whether its own flags for gaps, and the guest's, "
            "fit the floors"
        ),
        **_PRODUCTS,
        final_weights.FinalWeights: clear("its own weights"),
        final_weights.Finished: clear(),
    },
    to_guest={
        planning.HostFloors: clear("each host's floors"),
        planning.Offer: clear("each host's number of columns, with and without flags for gaps"),
        **_COLUMNS,
        cross_products.CrossShare: clear(
            "cross-products over all rows, and the weights that follow, with a host's block in "
            "that host's secret coordinates"
        ),
        final_weights.InterceptShare: clear("each host's share of the intercept"),
    },
)
PASSES = (
    Declared(
        "A logistic or Poisson regression, besides",
        to_host={**_COLUMNS, gradient.Step: clear("its own weights in each pass")},
        to_guest={
            **_PRODUCTS,
            gradient.GradientShare: clear("each pass's gradient, in the same coordinates"),
        },
    )
    + _ROW_PRODUCTS
)
SAMPLE = Declared(
    "Such a regression on a long table, besides",
    to_host={
        sample_steps.SampleFits: clear(
            "whether every party clears the floors on one fixed sample of the rows, and then its "
            "own weights in steps on that sample"
        ),
        sample_steps.SampleOver: clear(),
    },
    to_guest={
        sample_steps.SampleFits: clear(
            "whether each host clears the floors on that sample, and then gradients over it"
        )
    },
)
_SUM_BOUND = clear("if the parties' scores mostly cancel, a coarse bound on their sum")
LOGISTIC = Declared(
    "The exact sigmoid with one host, besides",
    to_host={
        residuals.Expansion: clear(
            "coarse bounds on the guest's least and greatest score in each pass, and roughly how "
            "near the optimum it is"
        ),
        residuals.SumBound: _SUM_BOUND,
    },
    to_guest={residuals.ScoreSpan: clear("coarse bounds on the host's least and greatest score")},
)
SERIES = Declared(
    "The exact sigmoid with several hosts, or its summary, besides",
    {
        residuals.AgreedBound: clear("a coarse bound on the scores in each pass"),
        residuals.SumBound: _SUM_BOUND,
    },
    {residuals.ScoreBound: clear("a coarse bound on each host's scores in each pass")},
)
BFV_GRADIENTS = Declared("BFV gradients, in place of Paillier's messages") + both_ways(
    {
        row_products.LatticeKey: Content(Form.KEY),
        lattice_columns.EncryptedTile: Content(Form.BFV),
        lattice_columns.MaskedSums: Content(Form.MASKED_BFV),
    }
)
POISSON = Declared(
    "A Poisson regression, besides",
    {residuals.RateBound: clear("the residuals' size in each pass, as a power of two")},
    {residuals.RateBound: clear("a power of two above each host's exp(score) in each pass")},
)
LASSO = Declared(
    "An L1 penalty, besides",
    to_host={
        proximal_rounds.Target: clear(
            "targets for its own weights, which can show how well the others' columns explain its "
            "own, and the loss's curvature as a power of two"
        ),
        proximal_rounds.LastStiffness: clear(),
    },
    to_guest={
        proximal_rounds.Shrunk: clear(
            "each host's blurred proximal steps in its secret coordinates, which show roughly how "
            "many of its weights are zero and the span of the others, but not which they are. If "
            "only one is zero, or only one is not, that is a direction in its columns, with no name"
        )
    },
)
LINEAR_HOSTS = (
    Declared(
        "A linear model with several hosts, besides",
        _COLUMNS,
        {**_PRODUCTS, residuals.ScoreShare: Content(Form.SHARE)},
    )
    + _HOST_KEYS
)
OUT_OF_RANGE = Declared(
    "Any prediction",
    to_guest={
        scoring.OutOfRange: Content(
            Form.ROWS, "the rows in which a host has a value far outside its range in training"
        )
    },
)
SCORE = Declared(
    "Linear prediction with one host",
    to_guest={scoring.ScoreTerms: Content(Form.ROWS, "the host's term of each row's score")},
)
SCORE_HOSTS = (
    Declared(
        "Linear prediction with several hosts",
        to_guest={
            scoring.ScoreTerms: Content(Form.SHARE, "the hosts' joint term of each row's score")
        },
    )
    + _HOST_KEYS
)

FM = (
    Declared(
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
            planning.HostFloors: clear("each host's floors"),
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
    + _EPOCHS
    + _ROW_PRODUCTS
)
FM_HOSTS = (
    Declared(
        "A machine with several hosts, besides",
        to_guest={score_shares.TermShare: Content(Form.SHARE)},
    )
    + _HOST_KEYS
)
SCORE_FM = (
    Declared(
        "A machine's prediction",
        to_guest={score_shares.FinalShare: Content(Form.SHARE, "each row's score")},
    )
    + _ROW_PRODUCTS
)

_USER_VALUES = "number of ratings, and bias and factors after each epoch, for each shared user"
SVD = (
    Declared(
        "A rating model, which is **weaker**",
        to_host={
            averaging.SvdTerms: clear("the settings"),
            averaging.UserTotal: Content(Form.ROWS, f"the others' joint {_USER_VALUES}"),
        },
        to_guest={averaging.UserShare: Content(Form.ROWS, f"the host's {_USER_VALUES}")},
    )
    + both_ways({averaging.Bounded: clear()})
    + _EPOCHS
)
SVD_HOSTS = (
    Declared(
        "A rating model with several hosts, instead",
        to_guest={averaging.UserShare: Content(Form.SHARE, f"the hosts' joint {_USER_VALUES}")},
    )
    + _HOST_KEYS
)

BOOST = (
    Declared(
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
            planning.HostFloors: clear("each host's floors"),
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
    + _EPOCHS
)
BOOST_LOSS = (
    Declared(
        "Boosted trees with early stopping, besides",
        to_host={
            held_out_loss.LossTerms: clear(
                "for classes, a coarse bound on the scores in each round"
            )
        },
        to_guest={
            boost_scores.FactorShare: Content(Form.SHARE),
            held_out_loss.LossShare: Content(Form.SHARE, "one summed loss a round"),
        },
    )
    + _ROW_PRODUCTS
    + _HOST_KEYS
)
SCORE_BOOST = (
    Declared(
        "Prediction with boosted trees",
        to_guest={boost_scores.SumShare: Content(Form.SHARE, "each row's score")},
    )
    + _ROW_PRODUCTS
)
SCORE_BOOST_HOSTS = (
    Declared(
        "Prediction with boosted trees and several hosts, besides",
        to_guest={boost_scores.FactorShare: Content(Form.SHARE)},
    )
    + _HOST_KEYS
)

_LABELS: Contents = {
    column_labels.ColumnLabels: clear(
        "aliases of each host's columns, or names if it publishes them"
    )
}
BINS = Declared(
    "Screening or a scorecard, which open **counts for bins**",
    to_host={
        bin_counts.BinTerms: clear("the settings"),
        PaillierKey: Content(Form.KEY),
        bin_sums.EncryptedValues: Content(Form.PAILLIER),
        final_weights.Finished: clear(),
    },
    to_guest={
        planning.HostFloors: clear("each host's floors"),
        **_LABELS,
        bin_counts.BinShapes: clear("each host column's kind, and its bins' numbers of rows"),
        bin_sums.MaskedBinSums: Content(Form.MASKED_PAILLIER),
        bin_counts.EventShare: clear("each bin's number of events"),
        epochs.Saved: clear(),
    },
)
CORRELATIONS = Declared(
    "Screening with **correlations**, besides",
    to_host={
        correlations.GuestWidth: clear("the guest's number of columns of numbers"),
        correlations.HostWidths: clear("each host's"),
        **_COLUMNS,
        **_PRODUCTS,
    },
    to_guest={
        correlations.OwnCorrelations: clear("the correlations among each host's columns"),
        **_COLUMNS,
        **_PRODUCTS,
        cross_products.CrossShare: clear("those between parties, with no secret rotation"),
    },
)
SCORECARD = Declared(
    "A scorecard, besides bins and a logistic regression",
    to_host={
        evidence_tables.Merges: clear("which of its bins are merged and columns left out"),
        evidence_tables.Evidence: clear("its bins' weights of evidence, and so their event counts"),
    },
    to_guest={evidence_tables.Merges: clear("which further bins a host merged")},
)
POINTS = Declared(
    "A scorecard's prediction, besides a linear one",
    to_host={points.PointsWanted: clear("how many reasons are wanted")},
    to_guest={
        points.ReasonsGiven: clear(),
        **_LABELS,
        points.Reason: Content(
            Form.ROWS,
            "if a host publishes reasons, each row's worst columns there and their points",
        ),
    },
)
STABILITY = Declared(
    "Population stability",
    to_host={points.StabilityWanted: clear()},
    to_guest={**_LABELS, points.Stability: clear("one index for each host column")},
)

SUMMARY = (
    Declared(
        "A **summary**",
        to_host={
            summary_terms.SummaryTerms: clear("the settings, as in training"),
            variances.VarianceScale: clear(
                "its weights' greatest variance as a power of two, a linear regression's "
                "residual variance and rank, and a mean count as a power of two"
            ),
            variances.VarianceShare: Content(Form.SHARE, "its own weights' variances"),
        },
        to_guest={
            planning.HostFloors: clear(),
            summary_terms.Width: clear(),
            summary_terms.Origin: clear(
                "each host's all-zero row in its secret coordinates, and that row's score"
            ),
            hessian.HessianShare: Content(
                Form.SHARE,
                "the Hessian, with a host's block in that host's secret coordinates, and a linear "
                "regression's residual variance. For classes and counts, that would show the score "
                "of a row that dominates a product of two of the guest's columns, so the guest "
                "leaves such rows out or stops",
            ),
            epochs.Saved: clear(),
        },
    )
    + _ROW_PRODUCTS
)
SUMMARY_HOSTS = (
    Declared(
        "A summary with several hosts, besides", to_guest={group.PooledShare: Content(Form.SHARE)}
    )
    + _HOST_KEYS
)

PROTOCOLS = [
    *(ALIGN, TRANSFERS),
    *(LINEAR, PASSES, SAMPLE, LOGISTIC, SERIES, POISSON, LASSO, LINEAR_HOSTS, BFV_GRADIENTS),
    *(OUT_OF_RANGE, SCORE, SCORE_HOSTS),
    *(FM, FM_HOSTS, SCORE_FM, SVD, SVD_HOSTS),
    *(BOOST, BOOST_LOSS, SCORE_BOOST, SCORE_BOOST_HOSTS),
    *(KNOWN_IDS, PREPARED, CALLS, REFITS),
    *(SUMMARY, SUMMARY_HOSTS),
    *(BINS, CORRELATIONS, SCORECARD, POINTS, STABILITY),
]


def protocols_of(request: handshake.Request) -> list[Declared]:
    """What a job may run. Where two declare one message, the later applies."""
    routes = [TRANSFERS, *[KNOWN_IDS] * request.known, *[PREPARED] * request.prepared]
    return [*_protocols_of_action(request), *routes]


def _protocols_of_action(request: handshake.Request) -> list[Declared]:
    several = request.hosts > 1
    if request.action == "validate":
        return [ALIGN, REFITS]
    if request.action == "connect":
        return [ALIGN, CALLS]
    if request.action in ("align", "prepare"):
        return [ALIGN]
    if request.action == "summary":
        bounds = {"linear": [], "poisson": [POISSON]}.get(request.algorithm, [SERIES])
        return [ALIGN, SUMMARY, *bounds, *[SUMMARY_HOSTS] * several]
    if request.stability:
        return [ALIGN, STABILITY]
    if request.action == "score":
        if request.algorithm == "fm":
            return [ALIGN, OUT_OF_RANGE, SCORE_FM, *[FM_HOSTS] * several]
        if request.algorithm == "boost":
            return [ALIGN, OUT_OF_RANGE, SCORE_BOOST, *[SCORE_BOOST_HOSTS] * several]
        on_a_card = [POINTS] * (request.algorithm == "scorecard")
        return [ALIGN, OUT_OF_RANGE, SCORE_HOSTS if several else SCORE, *on_a_card]
    linear = [ALIGN, LINEAR, *[LINEAR_HOSTS] * several]
    return {
        "linear": [*linear, LASSO, BFV_GRADIENTS],
        "lr": [*linear, PASSES, SAMPLE, LOGISTIC, SERIES, LASSO, BFV_GRADIENTS],
        "poisson": [*linear, PASSES, SAMPLE, POISSON, LASSO, BFV_GRADIENTS],
        "fm": [*linear, PASSES, LOGISTIC, SERIES, FM, *[FM_HOSTS] * several, BFV_GRADIENTS],
        "boost": [ALIGN, BOOST, BOOST_LOSS],
        "screen": [ALIGN, BINS, CORRELATIONS, BFV_GRADIENTS],
        "scorecard": [*linear, PASSES, LOGISTIC, SERIES, BINS, SCORECARD, BFV_GRADIENTS],
        "svd": [ALIGN, SVD, *[SVD_HOSTS] * several],
    }[request.algorithm]
