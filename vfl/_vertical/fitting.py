"""The guest's side of a whole training job."""

import uuid
import warnings
from dataclasses import dataclass

from vfl._columns import read_features
from vfl._errors import DataWarning, InputError, listing
from vfl._job import running
from vfl._party import Party
from vfl._remote import AnyParty, RemoteParty
from vfl._vertical.alignment import Host, as_host, open_job
from vfl._vertical.checkpoints import GuestCheckpoint, Slot, fingerprint, rows_fingerprint
from vfl._vertical.disclosures import training_disclosures
from vfl._vertical.hosting import LocalHosting
from vfl._vertical.labels import ClassWeight, Labels, Problems
from vfl._vertical.parts import GuestPart, HostEntry, HostPart, LinearPart, LogisticSettings
from vfl._vertical.preparation import Choices
from vfl._vertical.protocols import training
from vfl._vertical.protocols.planning import Terms, guest_plan


@dataclass(frozen=True, repr=False)
class Fitted:
    guest: GuestPart
    hosts: dict[str, HostPart]
    """The parts of the hosts in this process."""
    converged: bool
    out_of_range: bool
    rows: int
    bytes_crossed: int


def fit_logistic(
    parties: list[AnyParty], settings: LogisticSettings, n_jobs: int | None, *, verbose: bool
) -> Fitted:
    guest = _labelled(parties)
    exact = settings.sigmoid == "exact"
    listed = settings.class_weight
    class_weight: ClassWeight = dict(listed) if isinstance(listed, list) else listed
    if class_weight and not exact and len(parties) > 2:
        raise InputError(
            'sigmoid="taylor" takes class weights with one host only. Use sigmoid="exact".'
        )
    labels = Labels.read(guest)
    labels.check_weights(class_weight)
    columns = read_features(guest)
    hosts = [as_host(party) for party in parties if party is not guest]
    slot = _arrange_checkpoints(guest, hosts, settings)
    saved = slot.read()

    with running(guest.name, n_jobs, verbose=verbose) as job:
        aligned = open_job(job, guest, hosts, "train", "lr")
        aligned.require_rows(guest)
        channels, rows = aligned.channels, aligned.rows
        guest._floors.check_rows(guest.name, len(rows))
        problems = Problems.of(labels.subset(rows), class_weight, at_most_one=not exact)
        shared = {name: cells[rows] for name, cells in columns.items()}
        choices = Choices(guest.name, shared, len(rows), guest._floors)

        data = rows_fingerprint(guest._keys(), rows, [labels.values, *columns.values()])
        state = fingerprint(data, guest._floors)
        terms = Terms(
            settings.sigmoid,
            settings.key_bits,
            penalty=0.0 if settings.C is None else 1 / (settings.C * problems.weight_scale),
            problems=problems.count,
            weighted=not exact and bool((problems.weights != 1).any()),
            max_passes=settings.max_iter,
            resume=saved.run if saved and saved.fingerprint == state else "",
        )
        new_run = uuid.uuid4().hex
        plan = guest_plan(channels, terms, new_run, guest.name, guest._floors, choices, problems)
        if saved:
            _announce(resumed=plan.resumed, passes=sum(search.passes for search in saved.searches))
        if exact:
            saved = saved if plan.resumed else None
            solution = training.guest_train_exact(
                channels, terms, plan, problems, slot, saved, state, job.workers, job.progress
            )
        else:
            solution = training.guest_train_taylor(
                channels, terms, plan, problems, job.workers, job.progress
            )
        intercept_shares = training.guest_finish(channels, solution)
    slot.clear()

    part = GuestPart(
        run=plan.run,
        party=guest.name,
        id_columns=guest._id_columns,
        label=labels.name,
        classes=problems.classes.tolist(),
        settings=settings,
        linear=LinearPart.of(solution.block, solution.weights[0]),
        intercept=solution.weights[0][0],
        hosts=[
            HostEntry(host.name, isinstance(host, RemoteParty), share)
            for host, share in zip(hosts, intercept_shares, strict=True)
        ],
        passes=solution.passes,
        disclosures=training_disclosures(guest, aligned, terms, plan, sum(solution.passes)),
    )
    return Fitted(
        part,
        {host.name: host.part for host in hosts if isinstance(host, LocalHosting) and host.part},
        solution.converged,
        solution.out_of_range,
        len(rows),
        sum(channel.bytes_sent + channel.bytes_received for channel in channels),
    )


def _arrange_checkpoints(
    guest: Party, hosts: list[Host], settings: LogisticSettings
) -> Slot[GuestCheckpoint]:
    """Only a job with a remote host has a home folder to keep them in, and a network to fail."""
    homes = [host._home for host in hosts if isinstance(host, RemoteParty)]
    if not homes or settings.sigmoid != "exact":
        return Slot(GuestCheckpoint, None)
    tables = [(h.name, h._table_name if isinstance(h, RemoteParty) else "") for h in hosts]
    columns = guest._feature_names(), str(guest.label)
    job = fingerprint(guest.name, columns, tables, settings.C, settings.class_weight)[:32]
    folder = homes[0].path / "checkpoints"
    for number, host in enumerate(hosts, 1):
        if isinstance(host, LocalHosting):
            host.checkpoint_path = folder / f"{job}-host-{number}.json"
    return Slot(GuestCheckpoint, folder / f"{job}.json")


def _announce(*, resumed: bool, passes: int) -> None:
    text = (
        f"Resuming an interrupted run of this job after its {passes} finished pass(es)."
        if resumed
        else "An interrupted run of this job starts again from the beginning: a party's data or "
        "floors have changed, or its checkpoint is gone."
    )
    warnings.warn(text, DataWarning, stacklevel=4)


def _labelled(parties: list[AnyParty]) -> Party:
    labelled = [p for p in parties if isinstance(p, Party) and p.label is not None]
    if len(labelled) != 1:
        found = listing(party.name for party in labelled) or "none"
        raise InputError(
            f"Exactly one party, the guest, needs label=... to train. Parties with one: {found}."
        )
    return labelled[0]
