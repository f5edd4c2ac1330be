"""Each side of a whole job that trains a rating model."""

import msgspec

from vfl._base.arrays import Rows
from vfl._base.checkpoints import Slot
from vfl._data.party import Party
from vfl._session.remote import AnyParty
from vfl._session.session import running
from vfl._vertical.job.alignment import as_host, host_entries, local_parts, open_job
from vfl._vertical.job.checkpoints import EpochCheckpoint
from vfl._vertical.job.epochs import guest_resume, host_resume
from vfl._vertical.job.guest_checkpoints import checkpoint_stem
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, keep_part, slots_at
from vfl._vertical.job.parts import BaseHostPart
from vfl._vertical.svd.averaging import Rater, SvdTerms, guest_train_svd, host_train_svd
from vfl._vertical.svd.parts import SvdGuestPart, SvdHostPart, SvdSettings
from vfl._vertical.svd.ratings import Ratings
from vfl_crypto.channel import Channel


def fit_svd(
    parties: list[AnyParty], settings: SvdSettings, n_jobs: int | None, *, verbose: bool
) -> tuple[SvdGuestPart, dict[str, BaseHostPart]]:
    """The first local party drives, as the guest."""
    guest = next(party for party in parties if isinstance(party, Party))
    ratings = Ratings.read(guest)
    hosts = [as_host(party) for party in parties if party is not guest]
    terms = SvdTerms(**msgspec.structs.asdict(settings))
    with (
        checkpoint_stem(guest, hosts, ("svd",)) as stem,
        running(guest.name, n_jobs, verbose=verbose) as job,
    ):
        aligned = open_job(job, guest, hosts, "train", "svd", keys=ratings.users)
        aligned.require_rows(guest)
        channels, rater = (
            aligned.channels,
            Rater(ratings, aligned.rows, terms, guest._floors.rows_per_value),
        )
        for host in channels:
            host.send(terms)
        journal = guest_resume(channels, Slot.at(EpochCheckpoint, stem), rater.fingerprint)
        guest_train_svd(channels, rater, journal, job.progress.stage("Training"))
        journal.guest_finish(channels)

    names = [guest.name, *(host.name for host in hosts)]
    sizes = [
        f"{n} has {size:,} users" for n, size in zip(names[1:], aligned.host_sizes, strict=True)
    ]
    disclosures = {
        name: _host_saw(guest.name, len(ratings.users), len(hosts), rater) for name in names[1:]
    }
    seen = [f"That {' and '.join(sizes)}, and which of its own users each has."]
    seen += _everyone_saw(names[1] if len(hosts) == 1 else None, rater)
    disclosures = {guest.name: seen, **disclosures}
    part = SvdGuestPart(
        *(journal.run, guest.name, guest._id_columns, disclosures),
        *(host_entries(hosts), settings, rater.part()),
    )
    return part, local_parts(hosts)


def host_fit_svd(
    guest: Channel, hosting: Hosting, request: Request, party: Party, ratings: Ratings, shared: Rows
) -> None:
    rater = Rater(ratings, shared, guest.receive(SvdTerms), party._floors.rows_per_value)
    journal = host_resume(guest, slots_at(hosting, EpochCheckpoint), rater.fingerprint)
    host_train_svd(guest, request, rater, journal)
    part = SvdHostPart(
        *(journal.run, party.name, party._id_columns, guest.peer),
        SvdSettings(**msgspec.structs.asdict(rater.terms)),
        rater.part(),
        _host_saw(guest.peer, request.ids, request.hosts, rater),
    )
    keep_part(hosting, party, shared, part, journal.slot.clear)
    journal.host_finish(guest)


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
