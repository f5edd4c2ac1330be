"""What the regressions send, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, clear
from vfl._vertical.job import handshake
from vfl._vertical.job.handshake import Request
from vfl._vertical.linear import (
    cross_products,
    final_weights,
    gradient,
    planning,
    proximal_rounds,
    sample_steps,
    scoring,
)
from vfl._vertical.linear.inference import leakage as inference
from vfl._vertical.mpc.leakage import (
    BFV_GRADIENTS,
    COLUMNS,
    LOGISTIC,
    OTHER_HOSTS,
    POISSON,
    PRODUCTS,
    ROW_PRODUCTS,
    SERIES,
)

LINEAR = Leakage(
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
        **PRODUCTS,
        final_weights.FinalWeights: clear("its own weights"),
    },
    to_guest={
        handshake.HostFloors: clear("each host's floors"),
        planning.Offer: clear("each host's number of columns, with and without flags for gaps"),
        **COLUMNS,
        cross_products.CrossShare: clear(
            "cross-products over all rows, and the weights that follow, with a host's block in "
            "that host's secret coordinates"
        ),
        final_weights.InterceptShare: clear("each host's share of the intercept"),
    },
)
PASSES = (
    Leakage(
        "A logistic or Poisson regression, besides",
        to_host={**COLUMNS, gradient.Step: clear("its own weights in each pass")},
        to_guest={
            **PRODUCTS,
            gradient.GradientShare: clear("each pass's gradient, in the same coordinates"),
        },
    )
    + ROW_PRODUCTS
)
SAMPLE = Leakage(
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
LASSO = Leakage(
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
    Leakage(
        "A linear model with several hosts, besides",
        COLUMNS,
        PRODUCTS,
    )
    + OTHER_HOSTS
)
SCORE = Leakage(
    "Linear prediction with one host",
    to_guest={scoring.ScoreTerms: Content(Form.ROWS, "the host's term of each row's score")},
)
SCORE_HOSTS = (
    Leakage(
        "Linear prediction with several hosts",
        to_guest={
            scoring.ScoreTerms: Content(Form.SHARE, "the hosts' joint term of each row's score")
        },
    )
    + OTHER_HOSTS
)


def leakage(request: Request) -> list[Leakage]:
    several = request.hosts > 1
    if request.action == "summary":
        return inference.leakage(request)
    if request.action == "score":
        return [SCORE_HOSTS if several else SCORE]
    passes = {
        "linear": [],
        "lr": [PASSES, SAMPLE, LOGISTIC, SERIES],
        "poisson": [PASSES, SAMPLE, POISSON],
    }[request.algorithm]
    return [LINEAR, *[LINEAR_HOSTS] * several, *passes, LASSO, BFV_GRADIENTS]
