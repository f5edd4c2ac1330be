"""Agree on who takes part in a job, and on a key with which each signs for the rest of it.

Each member signs its fresh key with its long-term one, and checks the others' signatures against
the peers that it trusts. So the coordinator, which relays the keys, cannot impersonate a member.
"""

import collections
import hashlib
from dataclasses import dataclass
from typing import Annotated, Literal, Protocol

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from vfl._base.errors import SharedError
from vfl._horizontal.codec import Payload, pack, unpack
from vfl._horizontal.privacy import Budget
from vfl._net import certificates
from vfl._net.handshake import RunId, Word
from vfl._net.home import Home, Identity
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.sums.rounds import MAX_CLIENTS, Signer

Algorithm = Literal["homo-lr", "homo-fm", "federation"]
Aggregation = Literal["secure", "paillier", "ckks", "plain"]
_Position = Annotated[int, msgspec.Meta(ge=0, lt=MAX_CLIENTS)]
_MOST_MEMBER_BYTES = 1 << 14


class Join(Message, tag="federation/join/1"):
    """Coordinator to member."""

    algorithm: Algorithm
    aggregation: Aggregation
    members: Annotated[int, msgspec.Meta(ge=2, le=MAX_CLIENTS)]
    threshold: Annotated[int, msgspec.Meta(ge=2, le=MAX_CLIENTS)]
    """The fewest members in any sum."""
    budget: Budget | None
    key_bits: int
    key_holder: _Position
    resume: RunId
    """The run that the coordinator would like to continue, or empty."""
    keep: bool
    """Whether checkpoints outlive the job, so that more rounds can follow."""
    table: Word = ""
    position: _Position = 0
    announced: bytes = b""
    """For a module: the coordinator's loss and layers, which each member compares with its own."""

    @property
    def encrypted(self) -> bool:
        return self.aggregation in ("paillier", "ckks")

    def common(self) -> bytes:
        return msgspec.msgpack.encode(msgspec.structs.replace(self, table="", position=0))


class Credential(Message, tag="federation/credential/1"):
    """Member to coordinator. In a job within one process, only `key` is filled."""

    key: bytes
    signer: Word
    certificate: str
    signature: bytes


class Roster(Message, tag="federation/roster/1"):
    """Coordinator to member: every member's credential."""

    credentials: bytes


class _Credentials(Payload):
    members: list[Credential]


class Authenticator(Protocol):
    def identity(self) -> Identity | None: ...
    def approve_members(self, join: Join, members: list[Credential]) -> None: ...


@dataclass(frozen=True, repr=False)
class Membership:
    join: Join
    session: bytes
    """A digest of the settings and of every member's fresh key."""
    colluders: int
    is_rehearsal: bool
    """Whether every member is in the coordinator's process."""

    def hides_terms(self, cohort: int, threshold: int) -> bool:
        """Whether even a malicious coordinator cannot open one member's term of a sum.

        Under encryption it could pass one term to the key holder as the sum. With enough colluders
        it could have two groups confirm different lists of survivors.
        """
        return self.join.aggregation == "secure" and 2 * threshold > cohort + self.colluders

    def honest(self, cohort: int, threshold: int) -> int:
        """The fewest members that do not collude whose noise is in any value that can be opened."""
        if not self.hides_terms(cohort, threshold):
            return 1
        return max(1, self.join.threshold - self.colluders)


def coordinator_enrol(channels: list[Channel], join: Join) -> Membership:
    members = [channel.receive(Credential) for channel in channels]
    roster = Roster(pack(_Credentials(members)))
    for channel in channels:
        channel.send(roster)
    return _membership(join, roster, members)


def member_enrol(
    coordinator: Channel, join: Join, site: Authenticator
) -> tuple[Membership, Signer]:
    require(
        max(join.position, join.key_holder, join.threshold - 1) < join.members, "unusable settings"
    )
    key, identity = Ed25519PrivateKey.generate(), site.identity()
    own = Credential(key.public_key().public_bytes_raw(), "", "", b"")
    if identity:
        signature = certificates.sign(identity.key, _statement(join, join.position, own.key))
        own = Credential(own.key, identity.name, identity.certificate, signature)
    coordinator.send(own)

    roster = coordinator.receive(Roster)
    require(len(roster.credentials) <= join.members * _MOST_MEMBER_BYTES, "an oversized roster")
    members: list[Credential] = unpack(roster.credentials, _Credentials).members
    keys = {member.key for member in members if len(member.key) == len(own.key)}
    require(
        len(members) == len(keys) == join.members and members[join.position] == own,
        "a roster that does not fit the job",
    )
    site.approve_members(join, members)
    others = [Ed25519PublicKey.from_public_bytes(member.key) for member in members]
    return _membership(join, roster, members), Signer(join.position, key, others)


def verify_members(home: Home, coordinator: str, join: Join, members: list[Credential]) -> None:
    """Only the coordinator may speak for several members: those in its own process."""
    peers = {peer.name: peer for peer in home.peers()}
    for position, member in enumerate(members):
        if position == join.position:
            continue
        if member.signer not in peers:
            raise SharedError(
                f"It does not trust {member.signer or 'one of the parties'}. In a horizontal job "
                "every party needs `vfl trust` on every other's certificate."
            )
        statement = _statement(join, position, member.key)
        try:
            genuine = peers[member.signer].is_behind(
                member.certificate
            ) and certificates.has_signed(member.certificate, member.signature, statement)
        except certificates.MALFORMED:
            genuine = False
        require(genuine, f"a key that {member.signer} did not sign for this job")
    outsiders = [member.signer for member in members if member.signer != coordinator]
    require(len(set(outsiders)) == len(outsiders), "a roster with one party twice")
    holder = members[join.key_holder].signer
    require(
        not join.encrypted or holder != coordinator, "settings in which it holds the decryption key"
    )


def _statement(join: Join, position: int, key: bytes) -> bytes:
    return b"vfl/1/federation-member" + position.to_bytes(2) + key + join.common()


def _membership(join: Join, roster: Roster, members: list[Credential]) -> Membership:
    # Members that one organisation speaks for collude, whatever the budget assumes.
    together = collections.Counter(member.signer for member in members if member.signer)
    own = max(together.values(), default=0) - 1
    colluders = (join.budget.colluders if join.budget else 1) + max(0, own)
    session = hashlib.sha256(join.common() + roster.credentials).digest()
    return Membership(join, session, colluders, is_rehearsal=not together)
