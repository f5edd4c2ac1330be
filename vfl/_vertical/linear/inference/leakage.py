"""What a summary sends, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, clear
from vfl._vertical.job import handshake, resuming
from vfl._vertical.job.handshake import Request
from vfl._vertical.linear.inference import hessian, summary_terms, variances
from vfl._vertical.mpc.leakage import OTHER_HOSTS, POISSON, ROW_PRODUCTS, SERIES

SUMMARY = (
    Leakage(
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
            handshake.HostFloors: clear(),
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
            resuming.Saved: clear(),
        },
    )
    + ROW_PRODUCTS
)
SUMMARY_HOSTS = Leakage("A summary with several hosts, besides") + OTHER_HOSTS


def leakage(request: Request) -> list[Leakage]:
    bounds = {"linear": [], "poisson": [POISSON]}.get(request.algorithm, [SERIES])
    return [SUMMARY, *bounds, *[SUMMARY_HOSTS] * (request.hosts > 1)]
