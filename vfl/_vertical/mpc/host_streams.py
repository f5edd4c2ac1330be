"""Give the lead host a secret random stream in common with each other host.

Hosts need not reach each other: the guest passes on their fresh X25519 keys.

Guest learns: public keys only.
Not covered:  a guest that swaps the keys for its own, or that colludes with the lead host.
"""

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from vfl_crypto.channel import Channel, Message
from vfl_crypto.errors import ProtocolError
from vfl_crypto.randomness import ByteSource, key_stream


class HostKey(Message, tag="hosts/key/1"):
    """Host to guest, and on to another host."""

    key: bytes


def guest_relay_keys(hosts: list[Channel]) -> None:
    lead, *others = hosts
    if not others:
        return
    lead_key = lead.receive(HostKey)
    for other in others:
        lead.send(other.receive(HostKey))
        other.send(lead_key)


def host_streams(guest: Channel, position: int, hosts: int) -> list[ByteSource]:
    """The lead gets a stream for each other host, and any other host gets one."""
    if hosts == 1:
        return []
    key = X25519PrivateKey.generate()
    own = key.public_key().public_bytes_raw()
    guest.send(HostKey(own))
    streams = []
    for _ in range(1 if position else hosts - 1):
        theirs = guest.receive(HostKey).key
        try:
            secret = key.exchange(X25519PublicKey.from_public_bytes(theirs))
        except ValueError:
            raise ProtocolError("A peer sent an invalid X25519 key.") from None
        streams.append(key_stream(secret, b"vfl/1/host-stream" + b"".join(sorted([own, theirs]))))
    return streams
