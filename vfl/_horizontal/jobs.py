"""Starts a horizontal job: the coordinator in this thread, and each local member in its own."""

import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import msgspec

from vfl._base.arguments import choice, whole
from vfl._base.checkpoints import Slot, fingerprint, locked_stem
from vfl._base.errors import InputError, PrivacyWarning
from vfl._base.leakage import declared
from vfl._base.progress import Progress
from vfl._horizontal.checkpoints import CoordinatorCheckpoint, MemberCheckpoint, Provenance, changed
from vfl._horizontal.guard import Custody, Guard
from vfl._horizontal.leakage import leakage
from vfl._horizontal.membership import Aggregation, Algorithm, Credential, Join
from vfl._horizontal.privacy import Budget
from vfl._horizontal.protocol import Coordinator, Learner, Site, member_job
from vfl._horizontal.rules import HorizontalRules
from vfl._net.cluster.address import Cluster
from vfl._net.handshake import greet
from vfl._net.home import Home, Identity
from vfl._net.ledger import Ledger
from vfl._session.remote import RemoteParty
from vfl._session.session import Session, open_session
from vfl_crypto.channel import Channel
from vfl_crypto.paillier.keys import check_key_bits
from vfl_crypto.sums.rounds import MAX_CLIENTS
from vfl_crypto.workers import Workers

COORDINATOR = "coordinator"
Member = Learner | RemoteParty


class Protection(msgspec.Struct, forbid_unknown_fields=True):
    """The aggregation and privacy arguments that every horizontal estimator takes."""

    aggregation: Aggregation
    budget: Budget | None
    threshold: int | None
    key_bits: int

    @classmethod
    def of(cls, model: Any) -> "Protection":
        check_key_bits(model.key_bits)
        given = model.threshold
        return cls(
            choice("aggregation", model.aggregation, *get_args(Aggregation)),
            Budget.of(model.privacy),
            None if given is None else whole("threshold", given, 2, MAX_CLIENTS),
            int(model.key_bits),
        )

    def threshold_for(self, cohort: int) -> int:
        threshold = self.threshold or 2 * cohort // 3 + 1
        if not cohort // 2 < threshold <= cohort:
            raise InputError(
                f"With {cohort} parties in a round, threshold must be from {cohort // 2 + 1} to "
                f"{cohort}. At half or less, a malicious coordinator could unmask a party."
            )
        return threshold


@dataclass(frozen=True)
class Plan:
    algorithm: Algorithm
    protection: Protection
    cohort: int
    """The number of members in a round."""
    job: str
    """A digest of whatever a resumed run must have in common with this one."""
    folder: Path | None = None
    """For checkpoints that the user asked for. Otherwise only a networked job keeps any."""
    resumable: bool = True
    name: str = COORDINATOR
    """The coordinator's name in transcripts and errors."""
    clusters: Mapping[str, Cluster | None] = field(default_factory=dict)
    """Where local members compute, by name."""
    announced: bytes = b""
    """See `Join.announced`."""
    provenance: Provenance = field(default_factory=dict)
    """Describes the coordinator's module and loss, for checkpoints in `folder`."""
    exposed_at: Home | None = None
    """For an edge under a cloud with remote parties: the home of this process."""


@dataclass(frozen=True, repr=False)
class _LocalSite:
    """A member in the coordinator's process, which trusts the roster."""

    data: Learner
    own_identity: Identity | None
    stem: Path | None
    custody: Custody | None
    """None in a rehearsal. Otherwise the remote parties see every model, and so its sums."""

    def learner(self, join: Join) -> Learner:
        return self.data

    def guard(self, join: Join, learner: Learner) -> Guard | None:
        return Guard(self.custody, join, learner) if self.custody else None

    def identity(self) -> Identity | None:
        return self.own_identity

    def approve_members(self, join: Join, members: list[Credential]) -> None:
        """Its own process has authenticated each of them."""

    def approve_sum(self, threshold: int, *, hidden: bool) -> None:
        """Its own process chose the aggregation."""

    def member_checkpoint(self, run: str) -> Slot[MemberCheckpoint]:
        return Slot.at(MemberCheckpoint, self.stem)

    def run(self, workers: Workers, coordinator: Channel) -> None:
        greet(coordinator)
        run_member(coordinator, coordinator.receive(Join), self, workers)


def run_member(coordinator: Channel, join: Join, site: Site, workers: Workers) -> None:
    coordinator.declare(declared(leakage(join), "guest"))
    member_job(coordinator, join, site, workers)


def check_names(names: list[str]) -> None:
    if not 2 <= len(names) <= MAX_CLIENTS:
        raise InputError(f"A job needs 2 to {MAX_CLIENTS:,} parties, not {len(names):,}.")
    if repeated := [name for name in names if [COORDINATOR, *names].count(name) > 1]:
        raise InputError(f"Each party needs a name of its own, and {repeated[0]!r} is taken.")


@contextlib.contextmanager
def coordinating(
    members: Mapping[str, Member],
    plan: Plan,
    n_jobs: int | None,
    *,
    verbose: bool,
    stacklevel: int = 4,
) -> Iterator[tuple[Coordinator, Progress]]:
    protection, threshold = plan.protection, plan.protection.threshold_for(plan.cohort)
    if threshold < 3 and protection.aggregation != "plain":
        warnings.warn(
            "A sum may have only two parties in it, and then gives each the other's update. Use "
            "three or more parties, and a threshold of at least 3.",
            PrivacyWarning,
            stacklevel=stacklevel,
        )
    remote = {at: m for at, m in enumerate(members.values()) if isinstance(m, RemoteParty)}
    home = next((member._home for member in remote.values()), None)
    tables = [member._table_name for member in remote.values()]
    job_name = fingerprint(plan.algorithm, plan.job, protection, list(members), tables)

    with contextlib.ExitStack() as stack:
        stem = None
        if plan.folder:
            stem = stack.enter_context(locked_stem(plan.folder, COORDINATOR))
            if stem is None:
                raise InputError(f"Another job is using the checkpoints in {plan.folder}.")
        elif home and plan.resumable:
            stem = stack.enter_context(locked_stem(home.path / "checkpoints", job_name[:32]))
        slot = Slot.at(CoordinatorCheckpoint, stem)
        saved = _earlier(slot, job_name, plan)
        # The key holder must not be in the coordinator's process, which has every ciphertext.
        holder = max(remote, default=len(members) - 1)
        join = Join(
            plan.algorithm,
            protection.aggregation,
            len(members),
            threshold,
            protection.budget,
            protection.key_bits,
            holder,
            resume=saved.run,
            keep=bool(plan.folder),
            announced=plan.announced,
        )
        custody = None
        if (exposed_at := home or plan.exposed_at) and len(remote) < len(members):
            ledger = stack.enter_context(Ledger(exposed_at))
            custody = Custody(ledger, HorizontalRules.of(exposed_at))
        job = stack.enter_context(open_session(plan.name, n_jobs, verbose=verbose))
        identity, channels = home.identity() if home else None, []
        # A guard changes a table's dithering and grouping mid-job, which a copy would miss.
        keeps_floors = custody and not protection.budget and plan.algorithm == "homo-lr"
        placed = members if keeps_floors else _placed(members, plan, job)
        for position, (name, member) in enumerate(placed.items()):
            if isinstance(member, RemoteParty):
                channel, table = job.dial(member, dispensable=True), member._table_name
            else:
                own_stem = stem and stem.with_name(f"{stem.name}-member-{position + 1}")
                workers = job.pools.at(plan.clusters.get(name))
                site = _LocalSite(member, identity, own_stem, custody)
                channel, table = job.start_local(name, functools.partial(site.run, workers)), ""
            channel.declare(declared(leakage(join), "host"))
            greet(channel)
            channel.send(msgspec.structs.replace(join, table=table, position=position))
            channels.append(channel)
        yield Coordinator(channels, join, slot, saved, job.workers), job.progress


def _placed(members: Mapping[str, Member], plan: Plan, job: Session) -> dict[str, Member]:
    """Each cluster gets the members that named it, and no others."""
    placed = dict(members)
    for cluster in set(plan.clusters.values()) - {None}:
        from vfl._horizontal.simulating import simulated  # Dask is an extra.

        learners = {
            name: member
            for name, member in members.items()
            if plan.clusters.get(name) == cluster and not isinstance(member, RemoteParty)
        }
        placed |= simulated(job.pools.at(cluster), learners, torch=plan.algorithm == "federation")
    return placed


def _earlier(slot: Slot[CoordinatorCheckpoint], job: str, plan: Plan) -> CoordinatorCheckpoint:
    """The checkpoint to resume, or an empty one. One in a user's folder is never replaced."""
    if plan.folder and slot.path and slot.path.exists():
        found: CoordinatorCheckpoint | None = CoordinatorCheckpoint.read(slot.path)
    else:
        found = slot.read()
    if found and found.fingerprint != job:
        raise InputError(
            f"{slot.path} is the checkpoint of a job with other parties, settings or another "
            "module. Only the number of rounds may change. Use another folder."
        )
    found = found or CoordinatorCheckpoint("", job, [], b"")
    if change := changed(found.provenance, plan.provenance):
        raise InputError(
            f"{slot.path} is the checkpoint of a job with {change}. Only the number of rounds may "
            "change. To start again, on a new budget, use another folder."
        )
    found.provenance = found.provenance or plan.provenance
    return found
