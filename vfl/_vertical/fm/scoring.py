"""Compute an FM's scores on shares, and at prediction open them to the guest.

The score is the sum of the parties' linear terms, plus half the squared norm of the sum of their
factor sums. That square is one row product.
"""

from vfl._base.arrays import Matrix
from vfl._ml.fm import PartialScore
from vfl._vertical.fm.parts import FmGuestPart, FmHostPart
from vfl._vertical.fm.scales import PREDICTION, TermScales
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.job.parties import Job
from vfl._vertical.mpc.group import Group, Shared
from vfl_crypto.shares import Share


class FinalShare(Share, tag="fm/score-share/1"):
    """Lead to guest, at prediction: its share of each row's score."""


def guest_score(job: GuestJob, part: FmGuestPart) -> Matrix:
    return part.unit * _revealed_scores(job, part) + part.shift


def host_score(job: HostJob) -> None:
    job.report_out_of_range()
    _revealed_scores(job, job.part)


def shared_scores(group: Group, own: PartialScore, scales: TermScales) -> tuple[Shared, Shared]:
    """The scores, and the sums of all parties' factor sums."""
    linear = group.sum(own.linear, scales.linear)
    factor_sums = group.sum(own.factor_sums, scales.factor_sum)
    return linear + group.squared_norms(factor_sums).halved(), factor_sums


def _revealed_scores(job: Job, part: FmGuestPart | FmHostPart) -> Matrix:
    own = part.factors.terms(part.party, job.columns, job.rows)
    group = job.group()
    scores, _ = shared_scores(group, own, PREDICTION)
    return group.reveal(scores, PREDICTION.score.limit, FinalShare)
