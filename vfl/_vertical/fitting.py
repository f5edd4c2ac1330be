"""The guest's side of a whole training job."""

from dataclasses import dataclass

from vfl._columns import read_features
from vfl._errors import InputError, listing
from vfl._job import running
from vfl._party import Party
from vfl._remote import AnyParty, RemoteParty
from vfl._vertical.alignment import as_host, open_job
from vfl._vertical.checkpoints import Resumption
from vfl._vertical.disclosures import training_disclosures
from vfl._vertical.guest_checkpoints import announce_checkpoint, checkpoint_slot
from vfl._vertical.hosting import LocalHosting
from vfl._vertical.labels import Labels, Problems
from vfl._vertical.parts import GuestPart, HostEntry, HostPart, LinearPart, LogisticSettings
from vfl._vertical.preparation import Choices
from vfl._vertical.protocols.exact_training import guest_train_exact
from vfl._vertical.protocols.final_weights import Solution, guest_finish
from vfl._vertical.protocols.planning import Agreement, Terms, guest_floors, guest_plan
from vfl._vertical.protocols.taylor_training import guest_train_taylor
from vfl._vertical.shared_rows import SharedRows, fingerprint
from vfl._vertical.sigmoid import MAX_BOUND


@dataclass(frozen=True, repr=False)
class Fitted:
    guest: GuestPart
    hosts: dict[str, HostPart]
    """The parts of the hosts in this process."""
    why_unconverged: str | None
    rows: int
    bytes_crossed: int


def fit_logistic(
    parties: list[AnyParty], settings: LogisticSettings, n_jobs: int | None, *, verbose: bool
) -> Fitted:
    guest = _labelled(parties)
    exact = settings.sigmoid == "exact"
    class_weight = settings.given_class_weight()
    if class_weight and not exact and len(parties) > 2:
        raise InputError(
            'sigmoid="taylor" takes class weights with one host only. Use sigmoid="exact".'
        )
    labels = Labels.read(guest)
    labels.check_weights(class_weight)
    columns = read_features(guest)
    hosts = [as_host(party) for party in parties if party is not guest]

    with (
        checkpoint_slot(guest, hosts, settings) as slot,
        running(guest.name, n_jobs, verbose=verbose) as job,
    ):
        found = slot.read()
        aligned = open_job(job, guest, hosts, "train", "lr")
        aligned.require_rows(guest)
        channels, rows = aligned.channels, aligned.rows
        floors = guest_floors(channels, guest._floors)
        floors.check_rows(len(rows))
        problems = Problems.of(labels.subset(rows), class_weight, at_most_one=not exact)
        shared = SharedRows(aligned.keys, rows)
        choices = Choices(guest.name, columns, shared, problems.members, floors)

        data = shared.fingerprint([labels.values, *columns.values()]), choices.fingerprint()
        resumption = Resumption.of(slot, fingerprint(data, floors), found)
        terms = Terms(
            settings.sigmoid,
            settings.key_bits,
            penalty=0.0 if settings.C is None else 1 / (settings.C * problems.weight_scale),
            problems=problems.count,
            weighted=not exact and bool((problems.weights != 1).any()),
            max_passes=settings.max_iter,
            floors=floors,
            resume=resumption.saved.run if resumption.saved else "",
        )
        plan = guest_plan(channels, terms, guest.name, choices, problems)
        if found:
            announce_checkpoint(found, resumed=plan.resumed)
        if exact:
            solution = guest_train_exact(
                channels, plan, problems, resumption, job.workers, job.progress
            )
        else:
            solution = guest_train_taylor(channels, plan, problems, job.workers, job.progress)
        intercept_shares = guest_finish(channels, solution)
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
        disclosures=training_disclosures(guest, aligned, plan, sum(solution.passes)),
    )
    return Fitted(
        part,
        {host.name: host.part for host in hosts if isinstance(host, LocalHosting) and host.part},
        _why_unconverged(solution, plan),
        len(rows),
        sum(channel.bytes_sent + channel.bytes_received for channel in channels),
    )


def _why_unconverged(solution: Solution, plan: Agreement) -> str | None:
    if solution.converged:
        return None
    if solution.out_of_range:
        return (
            f"scores would pass {MAX_BOUND:g}. The classes may be separable, or a column may have "
            "extreme values: lower C, or clip such columns."
        )
    if max(solution.passes) < plan.max_passes:
        return "the loss is so flat that rounding hides its minimum. Lower C."
    if plan.max_passes < plan.terms.max_passes:
        return (
            f"the privacy floor cells_per_sum allows only {plan.max_passes} passes on so few rows. "
            "Lower C or use more rows."
        )
    return f"{plan.max_passes} passes were not enough. Lower C or raise max_iter."


def _labelled(parties: list[AnyParty]) -> Party:
    labelled = [p for p in parties if isinstance(p, Party) and p.label is not None]
    if len(labelled) != 1:
        found = listing(party.name for party in labelled) or "none"
        raise InputError(
            f"Exactly one party, the guest, needs label=... to train. Parties with one: {found}."
        )
    return labelled[0]
