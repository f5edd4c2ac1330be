"""What cross-validation sends around its fits, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, clear
from vfl._vertical.job.handshake import Request
from vfl._vertical.validation import refits

REFITS = Leakage(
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


def leakage(request: Request) -> list[Leakage]:
    return [REFITS]
