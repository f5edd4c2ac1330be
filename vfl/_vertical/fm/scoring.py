"""Open to the guest each row's score under an FM."""

from vfl._base.arrays import Matrix
from vfl._vertical.fm.parts import FmGuestPart
from vfl._vertical.fm.score_shares import revealed_scores
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.mpc.group import Group


def guest_score(job: GuestJob, part: FmGuestPart) -> Matrix:
    own = part.factors.terms(part.party, job.columns, job.rows)
    return part.unit * revealed_scores(Group.at_guest(job.channels, job.workers), own) + part.shift


def host_score(job: HostJob) -> None:
    job.report_out_of_range()
    own = job.part.factors.terms(job.party.name, job.columns, job.rows)
    group = Group.at_host(job.guest, job.request.position, job.request.hosts, job.workers)
    revealed_scores(group, own)
