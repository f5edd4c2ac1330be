"""Compute an FM's scores on shares.

The score is the sum of the parties' linear terms, plus half the squared norm of the sum of their
factor sums. That square is one row product.
"""

from vfl._ml.fm import PartialScore
from vfl._vertical.fm.parts import FmGuestPart, FmHostPart
from vfl._vertical.fm.scales import PREDICTION, TermScales
from vfl._vertical.job.joint_scores import JointScores, rounded
from vfl._vertical.job.parties import Job
from vfl._vertical.mpc.group import Group, Shared


def scores(job: Job, group: Group, part: FmGuestPart | FmHostPart) -> JointScores:
    own, far = part.factors.terms(job.columns, job.rows)
    job.out_of_range |= far
    found = rounded(job, group, shared_scores(group, own, PREDICTION)[0], PREDICTION.score.limit)
    if isinstance(part, FmHostPart):
        return JointScores(*found)
    return JointScores(*found, part.unit, part.shift)


def shared_scores(group: Group, own: PartialScore, scales: TermScales) -> tuple[Shared, Shared]:
    """The scores, and the sums of all parties' factor sums."""
    linear = group.sum(own.linear, scales.linear)
    factor_sums = group.sum(own.factor_sums, scales.factor_sum)
    return linear + group.squared_norms(factor_sums).halved(), factor_sums
