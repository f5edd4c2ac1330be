"""The rounds of any horizontal job: the coordinator sends a query, and gets the responses' sum.

A member is any party with data: a federation's client, a table's owner, or an edge under a cloud.

Under differential privacy, each member adds its own noise, keeps its own ledger, and refuses what
the budget does not cover. So it need not trust the coordinator's accounting.
"""

import functools
import hashlib
import secrets
import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import msgspec

from vfl._base.checkpoints import Slot, announce_checkpoint
from vfl._base.errors import DataWarning, SharedError
from vfl._horizontal.alterations import Alteration, Altered, RoundsOver
from vfl._horizontal.checkpoints import CoordinatorCheckpoint, MemberCheckpoint, Provenance, changed
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.guard import Data, Guard
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.membership import (
    Authenticator,
    Join,
    Membership,
    coordinator_enrol,
    member_enrol,
)
from vfl._horizontal.privacy import Ledger, Release, affords, charged, spent
from vfl._net.handshake import RunId
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.shares import Integers
from vfl_crypto.sums import encrypted, masked, plain, schemes
from vfl_crypto.sums.rounds import Clients, Round, Signer, pack_clients, unpack_records
from vfl_crypto.workers import Workers, even_slices

_PIECE_BYTES = 1 << 24
_Collector = encrypted.Coordinator | masked.Coordinator | plain.Coordinator
_Contributor = encrypted.Client | masked.Client | plain.Client
_Length = Annotated[int, msgspec.Meta(ge=0)]


class Ready(Message, tag="federation/ready/1"):
    """Member to coordinator: its column names and kinds, or the shapes of its module."""

    description: bytes
    can_resume: bool


class Begin(Message, tag="federation/begin/1"):
    """Coordinator to member. The run resumes if this is the id in `Join.resume`."""

    run: RunId


class Task(Message, tag="federation/task/1"):
    """Coordinator to member, followed by the query."""

    number: _Length
    cohort: bytes
    threshold: int
    size: _Length
    release: Release | None
    length: _Length


class Finish(Message, tag="federation/finish/1"):
    """Coordinator to member, followed by the finished model."""

    length: _Length


class Piece(Message, tag="federation/piece/1"):
    """Part of a query or of the finished model. In gossip, part of a node's model."""

    data: bytes


class Stored(Message, tag="federation/stored/1"):
    """Member to coordinator: it has the model. The reply: all have it, so checkpoints can go."""


class Learner(Data, Protocol):
    """One member's data, and the queries on it that the member will respond to."""

    queries: Any
    """The union of their payload types."""
    most_bytes: int
    """The size limit of a query, or of the finished model."""
    memory: bytes
    """The state that it carries between rounds, which the member's checkpoint stores."""
    alterations: frozenset[Alteration] = frozenset()
    """How its responses so far have departed from its data."""

    def describe(self) -> Payload: ...
    def fingerprint(self) -> str: ...
    def respond(self, query: Any, mechanism: Mechanism | None) -> Integers: ...
    def finish(self, model: bytes, run: str) -> None: ...

    def provenance(self, *, whole: bool) -> Provenance:
        """Any more to compare than its fingerprint. If `whole`, it reads all of its data."""
        return {}


class Site(Authenticator, Protocol):
    """A member's data, rules and storage, as one coordinator meets them. Any method may refuse."""

    def learner(self, join: Join) -> Learner: ...
    def guard(self, join: Join, learner: Learner) -> Guard | None: ...
    def approve_sum(self, threshold: int, *, hidden: bool) -> None: ...
    def member_checkpoint(self, run: str) -> Slot[MemberCheckpoint]: ...


@dataclass(frozen=True, repr=False)
class Total:
    values: Integers
    counted: list[int]


class Coordinator:
    """The server's side of a job. `saved` is the checkpoint that `join` asks to resume, if any."""

    def __init__(
        self,
        channels: list[Channel],
        join: Join,
        slot: Slot[CoordinatorCheckpoint],
        saved: CoordinatorCheckpoint,
        workers: Workers,
    ) -> None:
        self.join, self.names = join, [channel.peer for channel in channels]
        self.membership = coordinator_enrol(channels, join)
        replies = [channel.receive(Ready) for channel in channels]
        self.descriptions = [reply.description for reply in replies]
        refusing = [name for name, r in zip(self.names, replies, strict=True) if not r.can_resume]
        if join.resume and refusing and join.keep:
            raise SharedError(
                f"The checkpoint cannot be resumed: {refusing[0]}'s data has changed, or its loss "
                "or module has, or its own checkpoint is missing. To start again, on a new budget, "
                "use another folder."
            )
        if join.resume and not join.keep:
            announce_checkpoint("last finished round", resumed=not refusing)
        if not join.resume or refusing:
            ledgers: list[Ledger] = [()] * len(channels)
            saved = msgspec.structs.replace(
                saved, run=secrets.token_hex(16), ledgers=ledgers, state=b""
            )
        self._slot, self._saved, self._number = slot, saved, 0
        for channel in channels:
            channel.send(Begin(saved.run))
        self.clients = Clients(channels)
        self._collector = _collector(join, self.clients, workers)
        self._reported: set[int] = set()
        self.hid_terms, self.honest = True, 1
        """Whether every sum so far hid its terms, and `Membership.honest` for the last one."""

    @property
    def run(self) -> str:
        return self._saved.run

    @property
    def bytes_crossed(self) -> int:
        return sum(c.bytes_sent + c.bytes_received for c in self.clients.channels)

    @property
    def ledgers(self) -> list[Ledger]:
        return self._saved.ledgers

    @property
    def epsilon(self) -> float:
        """The most that any member has spent."""
        budget = self.join.budget
        return max(spent(ledger, budget) for ledger in self.ledgers) if budget else float("inf")

    def able(self, release: Release | None) -> list[int]:
        """The members that have not dropped out, and whose budget covers that release."""
        live, budget = self.clients.live(), self.join.budget
        self.clients.require_enough(len(live), self.join.threshold)
        return [
            m for m in live if not (budget and release) or affords(self.ledgers[m], release, budget)
        ]

    def affords(self, release: Release) -> bool:
        return len(self.able(release)) >= self.join.threshold

    def restore(self, kind: Any) -> Any:
        return unpack(self._saved.state, kind) if self._saved.state else None

    def save(self, state: Payload) -> None:
        if self._slot.path:
            self._saved.state = pack(state)
            self._slot.write(self._saved)

    def total(
        self,
        query: Payload,
        size: int,
        release: Release | None = None,
        cohort: list[int] | None = None,
    ) -> Total:
        """Aggregate the cohort's responses. `release` is their cost under differential privacy."""
        clients, join = self.clients, self.join
        cohort = (
            self.able(release) if cohort is None else [m for m in cohort if m not in clients.lost]
        )
        if release and len(cohort) < join.threshold <= len(clients.live()):
            raise SharedError(
                "The privacy budget is spent: the rounds of interrupted runs count towards it."
            )
        threshold = max(join.threshold, len(cohort) // 2 + 1)
        clients.require_enough(len(cohort), threshold)
        if release:
            for member in cohort:
                self.ledgers[member] = charged(self.ledgers[member], release)
            self._slot.write(self._saved)

        self._number += 1
        data = pack(query)
        task = Task(self._number, pack_clients(cohort), threshold, size, release, len(data))
        list(clients.each(cohort, lambda _, channel: send_with(channel, task, data)))
        if join.encrypted and join.key_holder not in cohort:
            clients.send([join.key_holder], lambda _: msgspec.structs.replace(task, length=0))
        values, counted = self._collector.collect(_round(self.membership, task, cohort, data))
        self._warn_of_dropouts()
        self.hid_terms &= self.membership.hides_terms(len(cohort), threshold)
        self.honest = self.membership.honest(len(cohort), threshold)
        return Total(values, counted)

    def alterations(self) -> dict[str, tuple[Alteration, ...]]:
        """By member. No round may follow."""
        clients = self.clients
        clients.send(clients.live(), lambda _: RoundsOver())
        replies = clients.each(clients.live(), lambda _, channel: channel.receive(Altered))
        return {self.names[member]: reply.kinds for member, reply in replies}

    def finish(self, model: bytes) -> None:
        clients = self.clients
        list(clients.each(clients.live(), lambda _, c: send_with(c, Finish(len(model)), model)))
        list(clients.each(clients.live(), lambda _, channel: channel.receive(Stored)))
        clients.send(clients.live(), lambda _: Stored())
        self._warn_of_dropouts()
        if not self.join.keep:
            self._slot.clear()

    def _warn_of_dropouts(self) -> None:
        for member in self.clients.lost.keys() - self._reported:
            text = f"{self.clients.lost[member]} The job goes on without {self.names[member]}."
            warnings.warn(text, DataWarning, stacklevel=2)
            self._reported.add(member)


def member_job(coordinator: Channel, join: Join, site: Site, workers: Workers) -> None:
    learner = site.learner(join)
    guard = site.guard(join, learner)
    membership, signer = member_enrol(coordinator, join, site)
    state, earlier = learner.fingerprint(), site.member_checkpoint(join.resume)
    saved = earlier.read() if join.resume else None
    provenance = functools.cache(lambda: learner.provenance(whole=join.keep))
    can_resume = (
        saved is not None
        and (saved.run, saved.fingerprint) == (join.resume, state)
        and not changed(saved.provenance, provenance())
    )
    if guard and not can_resume:
        guard.approve_start()
    coordinator.send(Ready(pack(learner.describe()), can_resume))
    run = coordinator.receive(Begin).run
    require(run and (can_resume or run != join.resume), "a run that cannot be resumed")
    if saved is None or run != join.resume:
        if join.resume:
            earlier.clear()
        saved = MemberCheckpoint(run, state, (), b"")
    slot, learner.memory = site.member_checkpoint(run), saved.memory
    if slot.path and not saved.provenance:
        saved.provenance = provenance()
    slot.write(saved)

    contributor, last = _contributor(join, coordinator, signer, workers), 0
    while isinstance(task := coordinator.receive(Task, RoundsOver, Finish), Task):
        cohort = sorted(unpack_records(task.cohort, 0, range(join.members)))
        require(task.number > last, "a round that it had sent before")
        require(
            max(join.threshold, len(cohort) // 2 + 1) <= task.threshold <= len(cohort),
            "a threshold that is too low",
        )
        last, data = task.number, receive_pieces(coordinator, task.length, learner.most_bytes)
        round = _round(membership, task, cohort, data)
        if join.position not in cohort:
            require(isinstance(contributor, encrypted.Client), "a round to a member outside it")
            assert isinstance(contributor, encrypted.Client)
            contributor.decrypt(round)
            continue
        site.approve_sum(task.threshold, hidden=membership.hides_terms(len(cohort), task.threshold))
        mechanism = None
        if join.budget:
            if not (task.release and affords(saved.ledger, task.release, join.budget)):
                raise SharedError("Its privacy budget does not cover this round.")
            saved.ledger = charged(saved.ledger, task.release)
            mechanism = Mechanism(
                join.budget, task.release, membership.honest(len(cohort), task.threshold)
            )
        query = unpack(data, learner.queries)
        if guard:
            guard.charge(query, task.release)
        response = learner.respond(query, mechanism)
        require(len(response) == task.size, "a query of the wrong size")
        if mechanism or learner.memory:
            saved.memory = learner.memory
            slot.write(saved)
        contributor.contribute(round, response)

    if isinstance(task, RoundsOver):
        coordinator.send(Altered(tuple(sorted(learner.alterations))))
        task = coordinator.receive(Finish)
    assert isinstance(task, Finish)
    learner.finish(receive_pieces(coordinator, task.length, learner.most_bytes), run)
    coordinator.send(Stored())
    coordinator.receive(Stored)
    if not join.keep:
        slot.clear()


def _round(membership: Membership, task: Task, cohort: list[int], query: bytes) -> Round:
    seed = hashlib.sha256(membership.session + task.number.to_bytes(8)).digest()
    context = hashlib.sha256(seed + msgspec.msgpack.encode(task))
    context.update(query)
    shape = task.threshold, membership.colluders, task.size
    return Round(context.digest(), seed, sorted(cohort), *shape)


def send_with(peer: Channel, header: Message, data: bytes) -> None:
    peer.send(header)
    for piece in even_slices(len(data), _PIECE_BYTES):
        peer.send(Piece(data[piece]))


def receive_pieces(peer: Channel, length: int, most: int) -> bytes:
    require(length <= most, "a query or a model that is too large")
    data = b"".join(peer.receive(Piece).data for _ in even_slices(length, _PIECE_BYTES))
    require(len(data) == length, "pieces of the wrong size")
    return data


def _collector(join: Join, clients: Clients, workers: Workers) -> _Collector:
    if join.encrypted:
        return encrypted.Coordinator(clients, join.key_holder, _scheme(join, workers))
    return (
        masked.Coordinator(clients) if join.aggregation == "secure" else plain.Coordinator(clients)
    )


def _contributor(join: Join, peer: Channel, signer: Signer, workers: Workers) -> _Contributor:
    if join.encrypted:
        return encrypted.Client(peer, signer, join.key_holder, _scheme(join, workers))
    if join.aggregation == "secure":
        return masked.Client(peer, signer)
    return plain.Client(peer)


def _scheme(join: Join, workers: Workers) -> encrypted.MakeScheme:
    if join.aggregation == "ckks":
        return schemes.Ckks
    return functools.partial(schemes.Paillier, join.key_bits, workers)
