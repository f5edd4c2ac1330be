"""What a summary sends, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, also, clear, on
from vfl._vertical.dithering.leakage import DITHERING
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.leakage import FLOORS
from vfl._vertical.linear.inference.hessian import HessianShare
from vfl._vertical.linear.inference.planning import Origin, RowsShown, SummaryTerms, Width
from vfl._vertical.linear.inference.variances import VarianceScale, VarianceShare
from vfl._vertical.linear.residuals import AgreedBound, RateBound, ScoreBound
from vfl._vertical.mpc.leakage import ROW_PRODUCTS, other_hosts

SUMMARY = Leakage(
    to_host={
        SummaryTerms: clear(
            "The penalty, the floors, the number of passes in training and every party's number of "
            "columns."
        ),
        RowsShown: clear("Whether some row dominates a product of two of {guest}'s columns."),
        VarianceShare: Content(
            Form.SHARE,
            "The variances of its own weights, which show how well the other columns explain each "
            "of its own, and how much of each could be rounding.",
        ),
        VarianceScale: clear(
            "Its weights' greatest variance in any direction, to within a factor of 2."
        ),
    },
    to_guest={
        Width: clear("Each host's number of independent columns."),
        Origin: clear(
            "Where each host's all-zero row lies in its rotated coordinates, and that row's score."
        ),
        HessianShare: Content(
            Form.SHARE,
            "The Hessian, a sum over all [{rows}|shared] rows. It sees the columns of {hosts} only "
            "in secretly rotated coordinates.",
        ),
    },
)
LEAST_SQUARES = Leakage(
    to_host={
        VarianceScale: also(
            "In a linear regression, the residuals' variance and the rank of all parties' columns."
        )
    },
    to_guest={HessianShare: also("In a linear regression, the sum of the squared residuals.")},
)
_BOUND = clear(
    "In a logistic or Poisson regression, a coarse bound on the scores of {hosts}.",
    "That Hessian tells as much about a row's score as the row's leverage among products of two of "
    "{guest}'s own columns. The guest keeps this within max_leverage, by leaving rows out or "
    "stopping, and above 0.5 a remote host asks for an approval.",
)
_UNCHECKED = (
    "A malicious guest could keep a row that dominates a product of two of its columns, and read "
    "that row's score from the Hessian.",
)
LOGISTIC = Leakage(
    to_host={AgreedBound: clear("In a logistic regression, a coarse bound on the scores.")},
    to_guest={ScoreBound: _BOUND},
    not_covered=_UNCHECKED,
)
POISSON = Leakage(
    to_host={
        VarianceScale: also("In a Poisson regression, the mean count to within a factor of 2.")
    },
    to_guest={RateBound: _BOUND},
    not_covered=_UNCHECKED,
)


def leakage(request: Request) -> list[Leakage]:
    loss = {"linear": LEAST_SQUARES, "poisson": POISSON}.get(request.algorithm, LOGISTIC)
    exposed = "the other hosts' scores, and their columns in secretly rotated coordinates"
    hosts = other_hosts(request.hosts, exposed)
    return [FLOORS, *on("For a summary", SUMMARY, DITHERING, loss, ROW_PRODUCTS, *hosts)]
