"""Give the guest and the lead host shares of an FM's scores.

The score is a sum of the parties' linear terms and half the squared norm of the sum of their factor
sums. That square is one row product. At prediction the lead then hands its share to the guest.

Guest learns: in training, coarse bounds on each host's scores and factor sums. At prediction,
              the score, and neither a factor sum nor any one party's term.
Host learns:  in training, one bound on the scores, made of all parties' coarse ones.
Not covered:  the guest and the lead host together can read the other hosts' terms. Scoring an id
              again with other guest columns gives another equation in the hosts' factor sum.
"""

import itertools
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._ml.fm import PartialScore
from vfl._ml.losses import LOGISTIC
from vfl._vertical.fm.scales import PREDICTION, Scales, TermScales
from vfl._vertical.mpc.group import Group, Shared
from vfl._vertical.mpc.sigmoid import MAX_BOUND, coarse_bound
from vfl_crypto.channel import Message
from vfl_crypto.shares import Share

_LEAST_BOUND = 0.25
_Bound = Annotated[float, msgspec.Meta(ge=_LEAST_BOUND, le=2 * MAX_BOUND)]


class TermBounds(Message, tag="fm/term-bounds/1"):
    """Host to guest: on its own scores and on the norms of its factor sums, over many rows."""

    score: _Bound
    norm: _Bound


class ScoreRange(Message, tag="fm/score-range/1"):
    """Guest to host: a bound on the whole score. None says that training has diverged."""

    bound: Annotated[float, msgspec.Meta(ge=_LEAST_BOUND, le=MAX_BOUND)] | None


class FinalShare(Share, tag="fm/score-share/1"):
    """Lead to guest, at prediction: its share of each row's score."""


def agreed_bound(
    group: Group, own: PartialScore, scales: Scales, targets: Matrix | float
) -> float | None:
    """A bound on the scores, if every value of the step is then sure not to wrap."""

    def decide(offers: list[TermBounds]) -> ScoreRange:
        norms = [offer.norm for offer in offers]
        bound = sum(offer.score for offer in offers)
        bound += sum(first * second for first, second in itertools.combinations(norms, 2))
        residual = 1.0 if scales.loss is LOGISTIC else bound + float(np.abs(targets).max())
        fits = (
            bound <= MAX_BOUND
            and max(norms) <= scales.terms.norm_limit - 1
            and residual * max(1, sum(norms)) <= scales.product_limit
        )
        return ScoreRange(bound if fits else None)

    bounds = coarse_bound(own.scores, _LEAST_BOUND), coarse_bound(own.norms, _LEAST_BOUND)
    return group.agree(TermBounds(*bounds), decide, ScoreRange).bound


def shared_scores(group: Group, own: PartialScore, scales: TermScales) -> tuple[Shared, Shared]:
    """The scores, and the sums of all parties' factor sums."""
    linear = group.sum(own.linear, scales.linear)
    factor_sums = group.sum(own.factor_sums, scales.factor_sum)
    return linear + group.squared_norms(factor_sums).halved(), factor_sums


def revealed_scores(group: Group, own: PartialScore) -> Matrix:
    scores, _ = shared_scores(group, own, PREDICTION)
    return group.reveal(scores, PREDICTION.score.limit, FinalShare)
