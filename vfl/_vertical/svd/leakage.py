"""What a rating model sends, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, both_ways, clear
from vfl._vertical.job.handshake import Request
from vfl._vertical.mpc.leakage import OTHER_HOSTS
from vfl._vertical.svd import averaging

_USER_VALUES = "number of ratings, and bias and factors after each epoch, for each shared user"
SVD = Leakage(
    "A rating model, which is **weaker**",
    to_host={
        averaging.SvdTerms: clear("the settings"),
        averaging.UserTotal: Content(Form.ROWS, f"the others' joint {_USER_VALUES}"),
    },
    to_guest={averaging.UserShare: Content(Form.ROWS, f"the host's {_USER_VALUES}")},
) + both_ways({averaging.Bounded: clear()})
SVD_HOSTS = (
    Leakage(
        "A rating model with several hosts, instead",
        to_guest={averaging.UserShare: Content(Form.SHARE, f"the hosts' joint {_USER_VALUES}")},
    )
    + OTHER_HOSTS
)


def leakage(request: Request) -> list[Leakage]:
    return [SVD, *[SVD_HOSTS] * (request.hosts > 1)]
