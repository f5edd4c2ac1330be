"""Each side of a whole job that trains a rating model."""

import msgspec

from vfl._vertical.job.epochs import EpochCheckpoint, Journal
from vfl._vertical.job.guest import Fitted, GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.mpc.group import Group
from vfl._vertical.svd.averaging import Rater, SvdTerms, guest_train_svd, host_train_svd
from vfl._vertical.svd.parts import SvdGuestPart, SvdHostPart, SvdSettings
from vfl._vertical.svd.ratings import RatingInputs


def guest_train(job: GuestJob, settings: SvdSettings) -> Fitted[SvdGuestPart]:
    rater = _rater(job, SvdTerms(**msgspec.structs.asdict(settings)))
    for host in job.channels:
        host.send(rater.terms)
    journal = Journal(job.resume(EpochCheckpoint, rater.fingerprint))
    group = Group.at_guest(job.channels, job.workers)
    guest_train_svd(group, rater, journal, job.progress.stage("Training"))
    part = SvdGuestPart(**job.header(journal.run), settings=settings, ratings=rater.part())
    return job.finish(part, msgspec.structs.asdict(rater.terms))


def host_train(job: HostJob) -> None:
    guest, request = job.guest, job.request
    rater = _rater(job, guest.receive(SvdTerms))
    journal = Journal(job.resume(EpochCheckpoint, rater.fingerprint))
    resumed = journal.latest is not None
    group = Group.at_host(guest, request.position, request.hosts, job.workers)
    host_train_svd(group, rater, journal)
    part = SvdHostPart(
        **job.header(journal.run),
        settings=SvdSettings(**msgspec.structs.asdict(rater.terms)),
        ratings=rater.part(),
        disclosures=job.learned(msgspec.structs.asdict(rater.terms), resumed=resumed),
    )
    job.finish(part)


def _rater(job: GuestJob | HostJob, terms: SvdTerms) -> Rater:
    assert isinstance(job.inputs, RatingInputs)
    return Rater(job.inputs.ratings, job.rows, terms, job.party._floors.rows_per_value)
