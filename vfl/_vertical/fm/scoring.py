"""Open to the guest each row's score under an FM."""

from vfl._base.arrays import Matrix
from vfl._vertical.fm.parts import FmGuestPart
from vfl._vertical.fm.score_shares import guest_predict, host_predict
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob


def guest_score(job: GuestJob, part: FmGuestPart) -> Matrix:
    own = part.factors.terms(part.party, job.columns, job.rows)
    return part.unit * guest_predict(job.channels, own, job.workers) + part.shift


def host_score(job: HostJob) -> None:
    job.report_out_of_range()
    own = job.part.factors.terms(job.party.name, job.columns, job.rows)
    host_predict(job.guest, job.request, own, job.workers)
