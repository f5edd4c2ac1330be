"""Each side of a whole job that trains boosted trees."""

from collections.abc import Callable

from vfl._base.arrays import Rows
from vfl._base.checkpoints import Slot, fingerprint
from vfl._data.columns import Cells, read_features
from vfl._data.encoding import Categories, CodedNumbers
from vfl._data.labels import Amounts, Labels
from vfl._data.party import Party
from vfl._ml.problems import Problems
from vfl._session.remote import AnyParty
from vfl._session.session import running
from vfl._vertical.boost.booster import Booster
from vfl._vertical.boost.disclosures import boost_disclosures
from vfl._vertical.boost.held_out_loss import GuestLoss, HeldOut, HostLoss
from vfl._vertical.boost.parts import BoostGuestPart, BoostHostPart, BoostSettings, Forest
from vfl._vertical.boost.planning import guest_boost_plan, host_boost_plan
from vfl._vertical.boost.secure_boost import guest_train_boost, host_train_boost
from vfl._vertical.boost.trees import GUEST
from vfl._vertical.job import forecast
from vfl._vertical.job.alignment import as_host, host_entries, local_parts, open_job
from vfl._vertical.job.checkpoints import EpochCheckpoint
from vfl._vertical.job.epochs import guest_resume, host_resume
from vfl._vertical.job.guest_checkpoints import checkpoint_stem
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.hosting import Hosting, keep_part, slots_at
from vfl._vertical.job.shared_rows import SharedRows, batch_order
from vfl._vertical.linear.planning import guest_floors, host_floors
from vfl._vertical.linear.training import Fitted, Training, labelled
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers


def fit_boost(
    parties: list[AnyParty],
    settings: BoostSettings,
    read_label: Callable[[Party], Labels | Amounts],
    n_jobs: int | None,
    *,
    verbose: bool,
) -> Fitted[BoostGuestPart]:
    guest = labelled(parties)
    labels, columns = read_label(guest), read_features(guest)
    hosts = [as_host(party) for party in parties if party is not guest]
    with (
        checkpoint_stem(guest, hosts, ("boost", type(labels).__name__)) as stem,
        running(guest.name, n_jobs, verbose=verbose) as job,
    ):
        aligned = open_job(job, guest, hosts, "train", "boost")
        aligned.require_rows(guest)
        channels, rows = aligned.channels, batch_order(aligned.keys, aligned.rows)
        floors = guest_floors(channels, guest._floors)
        floors.check_rows(len(rows))
        problems = Problems.of_label(labels.subset(rows))
        plan = guest_boost_plan(channels, settings, floors, guest.name, columns, rows, problems)
        size = len(rows), max(len(columns), *map(len, plan.host_columns))
        forecast.announce("Training", forecast.boosting(plan), *size, job.workers, job.progress)

        shared = SharedRows(aligned.keys, rows)
        data = shared.fingerprint([labels.values, *columns.values()])
        # A saved rule on categories or codes has a meaning only under the same encoder.
        coded = [e for e in plan.binned.encoders if isinstance(e, Categories | CodedNumbers)]
        state = fingerprint(data, settings, plan.terms, plan.host_columns, *coded)
        journal = guest_resume(channels, Slot.at(EpochCheckpoint, stem), state)
        seed = shared.seed([labels.values, *columns.values()])
        booster = Booster(settings, problems, plan.terms.leaf_rows, seed)
        tick = job.progress.stage("Growing trees")
        loss = None
        if count := plan.terms.held_out:
            held_out = HeldOut(GUEST, plan.binned.encoders, problems.count, columns, rows[-count:])
            loss = GuestLoss(channels, held_out, problems, job.workers)
        guest_train_boost(channels, plan, booster, loss, journal, job.workers, tick)
        journal.guest_finish(channels)

    kept = booster.trees[: booster.best_rounds * problems.count]
    part = BoostGuestPart(
        run=journal.run,
        party=guest.name,
        id_columns=guest._id_columns,
        disclosures=boost_disclosures(guest, aligned, plan, booster.trees),
        hosts=host_entries(hosts),
        label=labels.name,
        classes=problems.classes.tolist(),
        settings=settings,
        forest=Forest.of(GUEST, plan.binned.encoders, problems.count, kept),
        host_columns=plan.host_columns,
        base=booster.base,
        unit=problems.unit,
        shift=problems.shift,
        rounds=booster.rounds,
        losses=[loss * problems.unit**2 for loss in booster.losses],
    )
    return Fitted(part, local_parts(hosts), None, Training.of(parties, aligned))


def host_fit_boost(
    guest: Channel,
    hosting: Hosting,
    request: Request,
    party: Party,
    keys: list[bytes],
    columns: dict[str, Cells],
    agreed: Rows,
    workers: Workers,
) -> None:
    host_floors(guest, party._floors)
    rows = batch_order(keys, agreed)
    terms, binned = host_boost_plan(guest, party, columns, rows)

    data = SharedRows(keys, rows).fingerprint(columns.values())
    state = fingerprint(data, terms, binned.encoders)
    journal = host_resume(guest, slots_at(hosting, EpochCheckpoint), state)
    number, loss = 1 + request.position, None
    if count := terms.held_out:
        held_out = HeldOut(number, binned.encoders, terms.problems, columns, rows[-count:])
        loss = HostLoss(guest, request, held_out, workers)
    trees = host_train_boost(guest, request, terms, binned, loss, journal, workers)

    forest = Forest.of(number, binned.encoders, terms.problems, trees)
    part = BoostHostPart(journal.run, party.name, party._id_columns, guest.peer, forest)
    keep_part(hosting, party, rows, part, journal.slot.clear)
    journal.host_finish(guest)
