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

    guest, *hosts = (party.name for party in job.parties)
    sizes = [f"{n} has {size:,} users" for n, size in zip(hosts, job.host_sizes, strict=True)]
    seen = [f"That {' and '.join(sizes)}, and which of its own users each has."]
    seen += _everyone_saw(hosts[0] if len(hosts) == 1 else None, rater)
    disclosures = {guest: seen} | {
        name: _host_saw(guest, len(job.inputs.keys), len(hosts), rater) for name in hosts
    }
    header = job.header(journal.run)
    return job.finish(
        SvdGuestPart(**header, disclosures=disclosures, settings=settings, ratings=rater.part())
    )


def host_train(job: HostJob) -> None:
    guest, request = job.guest, job.request
    rater = _rater(job, guest.receive(SvdTerms))
    journal = Journal(job.resume(EpochCheckpoint, rater.fingerprint))
    group = Group.at_host(guest, request.position, request.hosts, job.workers)
    host_train_svd(group, rater, journal)
    part = SvdHostPart(
        **job.header(journal.run),
        settings=SvdSettings(**msgspec.structs.asdict(rater.terms)),
        ratings=rater.part(),
        disclosures=_host_saw(guest.peer, request.ids, request.hosts, rater),
    )
    job.finish(part)


def _rater(job: GuestJob | HostJob, terms: SvdTerms) -> Rater:
    assert isinstance(job.inputs, RatingInputs)
    return Rater(job.inputs.ratings, job.rows, terms, job.party._floors.rows_per_value)


def _host_saw(guest: str, guests_users: int, hosts: int, rater: Rater) -> list[str]:
    seen = f"That {guest} has {guests_users:,} users, how many the two share, and the settings."
    return [seen, *_everyone_saw(guest if hosts == 1 else None, rater)]


def _everyone_saw(only_other: str | None, rater: Rater) -> list[str]:
    consequence = (
        f"With two parties, it can take away its own and work out {only_other}'s counts and user "
        "factors."
        if only_other
        else "It can take away its own, which leaves the other parties' sum."
    )
    return [
        f"The {len(rater.counts):,} users that all parties share.",
        "For each of those users: the number of ratings at all parties, and the averaged bias and "
        f"{rater.terms.n_factors} factors after each of {rater.terms.epochs} epochs. {consequence}",
        "That is a value for each person, and weaker than what the other models promise. It shows "
        "how high a user rates at the other parties, and which users rate alike. A party adds "
        "nothing for a user who has fewer ratings there than its floor rows_per_value.",
        "No item's id or factors, and no single rating, was sent. Prediction sends nothing.",
    ]
