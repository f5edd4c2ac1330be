"""`vfl init`, `vfl trust`, `vfl untrust` and `vfl peers`."""

from pathlib import Path
from typing import Annotated

import typer

from vfl._base.errors import InputError
from vfl._base.storage import explained, write_files
from vfl._net import certificates
from vfl._net.home import Home, Identity, Peer, check_address, check_name


def init(
    name: Annotated[str, typer.Argument(metavar="NAME", help="What other parties will call you.")],
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Use this key, which your own CA has certified."),
    ] = None,
    certificate: Annotated[
        Path | None, typer.Option(metavar="FILE", help="That key's certificate, with its chain.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Discard the current key for good.")
    ] = False,
) -> None:
    """Make this party's key and certificate.

    The key stays in the home folder, which VFL_HOME can name. Hand NAME.crt to the other parties.
    """
    check_name(name, "party")
    if (key is None) != (certificate is None):
        raise InputError("Give both --key and --certificate, or neither.")
    home, export = Home.locate(), Path(f"{name}.crt")
    old = home.identity() if home.has_identity() else None
    if old and not replace and (old.name != name or key):
        raise InputError(
            f"{home.path} already holds the key of {old.name!r}. Set VFL_HOME to another folder, "
            "or pass --replace to discard that key."
        )
    if key and certificate:
        identity = Identity(name, *certificates.issued_pair(name, key, certificate))
        home.set_identity(identity)
        print(
            f"{name}'s key is in {home.path}. Hand your CA's certificate to the other parties, who "
            f"trust it with --name {name}."
        )
        return
    identity = old if old and not replace else Identity(name, *certificates.self_signed(name))
    with explained("read", export):
        if export.exists() and export.read_bytes() != (old.certificate.encode() if old else None):
            raise InputError(f"{export} exists and is not this party's. Move it away first.")
    home.set_identity(identity)
    write_files(dict.fromkeys([home.path / export, export], identity.certificate.encode()))
    export.chmod(0o644)
    print(f"{name}'s key is in {home.path}. Hand {export} to the other parties.")
    print(f"Fingerprint: {certificates.fingerprint(identity.certificate)}")


def trust(
    file: Annotated[
        Path, typer.Argument(metavar="PEER.crt", help="The peer's certificate, or its CA's.")
    ],
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where the peer serves, if it is a host."),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="With a CA's certificate: the peer's name."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Accept a new certificate for a known name.")
    ] = False,
    max_ids: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=0,
            help="As a guest, refuse this host's tables of more ids. 0 lifts the cap.",
        ),
    ] = None,
    diffie_hellman: Annotated[
        bool | None,
        typer.Option(
            help="As a guest, match ids with this host only by Diffie-Hellman. It is slower, and "
            "holds even a malicious host to the number of ids that it declares."
        ),
    ] = None,
) -> None:
    """Trust a peer's certificate.

    Confirm its fingerprint with the peer through another channel, such as a phone call. Run it
    again to change an option: the others stay as they were.
    """
    chain = certificates.read_chain(file, own=False)
    names = certificates.dns_names(chain[0])
    if not certificates.is_issued_by(chain[-1], chain[-1]) or (
        len(chain) > 1 and not certificates.is_authority(chain[0])
    ):
        raise InputError(
            f"{file} was issued by a CA. Trust that CA's certificate, followed by any above it up "
            "to the root, and give the peer's name with --name."
        )
    if not all(map(certificates.is_issued_by, chain, chain[1:])):
        raise InputError(f"{file} holds certificates that do not form one chain.")
    if name is None and len(names) != 1:
        raise InputError(f"{file} does not name one party. Give the peer's name with --name.")
    name = names[0] if name is None else name
    check_name(name, "party")
    if name not in names and not certificates.is_authority(chain[0]):
        raise InputError(f"{file} is not a CA's certificate, and is not for {name!r}.")
    if address is not None:
        check_address(address)

    home, pem = Home.locate(), certificates.to_pem(chain)
    known = home.find_peer(name)
    if known and known.certificate != pem and not replace:
        raise InputError(
            f"{name} is already trusted with another certificate, "
            f"{certificates.fingerprint(known.certificate)}. Pass --replace if it has changed its "
            "key: the new holder gets its rights and its models."
        )
    known = known or Peer(name, pem, None)
    peer = Peer(
        name,
        pem,
        address or known.address,
        known.max_ids if max_ids is None else max_ids or None,
        known.diffie_hellman if diffie_hellman is None else diffie_hellman,
    )
    home.trust(peer)
    print(f"Now trusting {_describe(peer)}")


def untrust(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The peer's name.")],
) -> None:
    """Stop trusting a peer. A running server ends its jobs and refuses new ones."""
    Home.locate().untrust(name)
    print(f"{name} is no longer trusted.")


def peers() -> None:
    """List the trusted peers."""
    print("\n".join(map(_describe, Home.locate().peers())) or "No peer is trusted.")


def _describe(peer: Peer) -> str:
    place = f" at {peer.address}" if peer.address else ""
    lines = [f"{peer.name}{place}", f"Fingerprint: {certificates.fingerprint(peer.certificate)}"]
    if peer.max_ids:
        lines.append(f"Its tables may have up to {peer.max_ids:,} ids.")
    if peer.diffie_hellman:
        lines.append("Its ids are matched only by Diffie-Hellman.")
    return "\n  ".join(lines)
