"""What a rating model sends, and what that reveals."""

from vfl._base.leakage import Content, Form, Leakage, When, clear
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.leakage import RESUMING
from vfl._vertical.mpc.leakage import other_hosts
from vfl._vertical.svd.training import Bounded, SvdTerms, UserShare, UserTotal


def _user_values(form: Form, other: str) -> Content:
    return Content(
        form,
        "For each shared user: the number of ratings at all parties, and the averaged bias and"
        "[ {n_factors}] factors after each epoch[ ({epochs} in all)].",
        When(
            "not several",
            f"With two parties, it can subtract its own and work out {other}'s counts and user "
            "factors.",
        ),
        When(
            "several",
            "With more than two parties, subtracting its own leaves the other parties' sum.",
        ),
        "That is a value for each person, and weaker than what the other models promise. It shows "
        "how high a user rates at the other parties, and which users rate alike. A party adds "
        "nothing for a user who has fewer ratings there than its floor rows_per_value.",
        "No item's id or factors, no single rating and nothing of a user who is not shared is "
        "sent. Prediction sends nothing.",
    )


def leakage(request: Request) -> list[Leakage]:
    several = request.hosts > 1
    training = Leakage(
        to_host={SvdTerms: clear("The settings."), UserTotal: _user_values(Form.ROWS, "{guest}")},
        to_guest={UserShare: _user_values(Form.SHARE if several else Form.ROWS, "{host}")},
        both_ways={Bounded: clear("After each epoch, whether training has diverged.")},
    )
    exposed = "each other host's own counts and user factors"
    return [RESUMING, training, *other_hosts(request.hosts, exposed)]
