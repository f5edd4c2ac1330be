"""The folder with a party's key, peers, policy, log and stored model parts."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vfl._base.errors import DataWarning, InputError, listing
from vfl._base.storage import Document, explained
from vfl._net import certificates

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,62}(?<!\.)")
_ADDRESS = re.compile(r"([A-Za-z0-9_.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")


class Identity(Document, tag="vfl/identity"):
    name: str
    key: str
    certificate: str


class Peer(Document, tag="vfl/peer"):
    VERSION = 2
    name: str
    certificate: str
    """The peer's own, or that of a CA which may issue one in the peer's name."""
    address: str | None
    max_ids: int | None = None
    """The most that a table of this host's may have."""
    diffie_hellman: bool = False
    """Whether this host's ids may be matched in no other way."""

    def __post_init__(self) -> None:
        certificates.parse(self.certificate)

    def is_behind(self, presented_pem: str) -> bool:
        presented = certificates.parse(presented_pem)[0]
        trusted = certificates.parse(self.certificate)[0]
        return self.name in certificates.dns_names(presented) and (
            presented == trusted
            or (
                certificates.is_authority(trusted) and certificates.is_issued_by(presented, trusted)
            )
        )


def is_name(name: object) -> bool:
    return isinstance(name, str) and bool(_NAME.fullmatch(name))


def check_name(name: str, what: str) -> None:
    if not is_name(name):
        raise InputError(
            f"{name!r} cannot name a {what}. Use a letter, then up to 62 letters, digits, dots, "
            "hyphens or underscores."
        )


def check_address(address: str) -> None:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise InputError(f"{address!r} is not an address. Write HOST:PORT, or [IPV6]:PORT.")


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def locate(cls) -> Self:
        return cls(Path(os.environ.get("VFL_HOME") or "~/.vfl").expanduser().absolute())

    def has_identity(self) -> bool:
        with explained("read", self.path):
            return self._identity_file.exists()

    def identity(self) -> Identity:
        if not self.has_identity():
            raise InputError(f"There is no key in {self.path}. Run `vfl init NAME` first.")
        return Identity.read(self._identity_file)

    def set_identity(self, identity: Identity) -> None:
        identity.write(self._identity_file)

    def peers(self) -> list[Peer]:
        """One damaged file must not lock out the other peers."""
        peers = []
        for file in sorted((self.path / "peers").glob("*.json")):
            try:
                peers.append(Peer.read(file))
            except InputError as error:
                warnings.warn(f"{error} That peer is not trusted.", DataWarning, stacklevel=2)
        return peers

    def find_peer(self, name: str) -> Peer | None:
        return next((peer for peer in self.peers() if peer.name == name), None)

    def peer(self, name: str) -> Peer:
        if peer := self.find_peer(name):
            return peer
        known = listing(peer.name for peer in self.peers()) or "none"
        raise InputError(
            f"No peer named {name!r} is trusted in {self.path} (trusted: {known}). Run "
            "`vfl trust PEER.crt --address HOST:PORT` first."
        )

    def is_trusted(self, name: str) -> bool:
        return is_name(name) and self._peer_file(name).exists()

    def identify(self, presented: bytes) -> Peer | None:
        """The one peer that a certificate stands for."""
        matches = [peer for peer in self.peers() if peer.is_behind(presented.decode())]
        return matches[0] if len(matches) == 1 else None

    def still_admits(self, name: str, presented: bytes) -> bool:
        """TLS looks at a certificate only as a connection opens, and one can last for months."""
        peer = self.identify(presented)
        if peer is None or peer.name != name:
            return False
        pems = presented.decode(), peer.certificate
        return not any(certificates.has_expired(certificates.parse(pem)[0]) for pem in pems)

    def trust(self, peer: Peer) -> None:
        # Names become file names, and some file systems ignore case.
        for other in self.peers():
            if other.name != peer.name and other.name.lower() == peer.name.lower():
                raise InputError(
                    f"{peer.name!r} differs only in case from peer {other.name!r}, and some file "
                    "systems would confuse the two. Untrust that peer, or use another name."
                )
        peer.write(self._peer_file(peer.name))

    def untrust(self, name: str) -> None:
        file = self._peer_file(name)
        if not self.is_trusted(name):
            raise InputError(f"No peer named {name!r} is trusted in {self.path}.")
        with explained("remove", file):
            file.unlink()

    @property
    def _identity_file(self) -> Path:
        return self.path / "identity.json"

    def _peer_file(self, name: str) -> Path:
        return self.path / "peers" / f"{name}.json"
