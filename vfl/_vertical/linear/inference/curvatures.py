"""Give the guest and the lead host shares of every row's weight in the Hessian.

That is 4 p (1 - p) for a logistic regression, and the expected count for a Poisson one,
scaled to at most 1.

Guest learns: a coarse bound on each host's scores.
Host learns:  for a logistic regression, the series' range, which is a coarse bound on the scores.
Not covered:  the guest and the lead host together can read the other hosts' scores.
"""

import math
from dataclasses import dataclass

import numpy as np

from vfl._base.arrays import Mask, Matrix
from vfl._base.errors import SharedError
from vfl._vertical.linear.inference.scales import FACTOR, HessianScales
from vfl._vertical.linear.residuals import MAX_SCALE_BITS, AgreedBound, RateBound, ScoreBound
from vfl._vertical.mpc.group import Group, Shared
from vfl._vertical.mpc.sigmoid import MAX_BOUND, SlopeSeries, coarse_bound
from vfl_crypto.channel import require

_TOO_LARGE = (
    "A party's part of the scores is too large for a summary. If two parties hold nearly "
    "the same column, their weights grow huge with opposite signs: drop it at one party. "
    "If a column has extreme values, clip them. Otherwise raise the penalty. Then fit again."
)


@dataclass(frozen=True, repr=False)
class Curvatures:
    values: Shared
    scale: float = 1.0
    """At the guest, what they were divided by."""
    error: float = 0.0


def constant(group: Group, scales: HessianScales) -> Curvatures:
    """For least squares."""
    return Curvatures(group.from_guest(np.ones(scales.rows), scales.curvature))


def logistic(group: Group, scores: Matrix, kept: Mask | bool = True) -> Curvatures:
    """Rows that the guest has not `kept` get no weight, and the hosts cannot tell which."""

    def decide(offers: list[ScoreBound]) -> AgreedBound:
        bound = SlopeSeries.bound_for([offer.bound or math.inf for offer in offers])
        if not bound <= MAX_BOUND:
            raise SharedError(_TOO_LARGE)
        return AgreedBound(bound)

    bound = group.agree(ScoreBound(coarse_bound(scores)), decide, AgreedBound).bound
    require(bound, "no bound")
    assert bound is not None
    slopes = group.series(scores, SlopeSeries(bound), FACTOR, FACTOR, kept)
    return Curvatures(_truncated(group, slopes), error=SlopeSeries.ERROR)


def poisson(group: Group, scores: Matrix) -> Curvatures:
    """Each host divides its factor by a bound, and the guest makes up for those."""
    if group.is_guest:
        offered = [host.receive(RateBound).bits for host in group.peers]
        require(None not in offered, "no bound")
        scores = scores + math.log(2) * sum(bits or 0 for bits in offered)
    bits = math.ceil(max(0.0, float(scores.max())) / math.log(2))
    if bits > MAX_SCALE_BITS:
        raise SharedError(_TOO_LARGE)
    if not group.is_guest:
        group.peers[0].send(RateBound(bits))
    expected = group.product(np.ldexp(np.exp(scores), -bits), FACTOR)
    return Curvatures(_truncated(group, expected), 2.0**bits, 2.0**-FACTOR.bits)


def _truncated(group: Group, values: Shared) -> Shared:
    return group.truncate(values, HessianScales(len(values.share)).curvature.bits)
