"""Turn the other hosts' values into shares that the guest and the lead host hold.

Each such host sends the guest its values less a stream, which the lead host also has.

Guest learns: uniform shares.
Not covered:  the guest and the lead host together can read those values.
"""

from dataclasses import dataclass
from typing import Self

from vfl._vertical.mpc.host_streams import guest_arithmetic, host_arithmetic
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.channel import Channel
from vfl_crypto.randomness import ByteSource
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Workers


class PooledShare(Share, tag="summary/pooled-share/1"):
    """Other host to guest: one column of its values, less a stream that the lead host adds."""


@dataclass(frozen=True, repr=False)
class Group:
    """Every party makes the same calls in the same order."""

    place: int
    """0 for the guest, 1 for the lead host, and so on."""
    other_hosts: int
    peers: list[Channel]
    arithmetic: Arithmetic | None
    """None at a host that is not the lead."""
    streams: list[ByteSource]

    @classmethod
    def at_guest(cls, hosts: list[Channel], workers: Workers) -> Self:
        return cls(0, len(hosts) - 1, hosts, guest_arithmetic(hosts, workers), [])

    @classmethod
    def at_host(cls, guest: Channel, position: int, hosts: int, workers: Workers) -> Self:
        arithmetic, streams = host_arithmetic(guest, position, hosts, workers)
        return cls(1 + position, hosts - 1, [guest], arithmetic, streams)

    @property
    def is_guest(self) -> bool:
        return self.place == 0

    def of_other_hosts(self, own: Integers, widths: list[int]) -> list[Integers]:
        """A share of each other host's matrix, all as tall as `own`. Such a host gets nothing."""
        rows = len(own)
        if self.is_guest:
            senders = zip(self.peers[1:], widths, strict=True)
            return [shares.receive_columns(host, PooledShare, rows, w) for host, w in senders]
        if self.arithmetic is not None:
            pads = zip(self.streams, widths, strict=True)
            return [shares.uniform(rows, width, source=stream) for stream, width in pads]
        pad = shares.uniform(*own.shape, source=self.streams[0])
        shares.send_columns(self.peers[0], PooledShare, shares.add(own, -pad))
        return []

    def total(self, own: Integers) -> Integers:
        """A share of the sum of every party's vector."""
        others = self.of_other_hosts(own[:, None], [1] * self.other_hosts)
        return shares.add(own, *(other[:, 0] for other in others))
