"""Each party encrypts its columns once, under its own key, for the parties that multiply them.

The guest gets every host's columns, and each host those of the hosts after it, by way of the
guest. If there will be passes, the lead host also gets the guest's.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from vfl._vertical.linear.scales import Scales
from vfl._vertical.linear.whitening import Block
from vfl_crypto import bfv_columns, column_products
from vfl_crypto.channel import Channel, Message
from vfl_crypto.shares import Integers
from vfl_crypto.workers import Tick, Workers

Owner = column_products.Owner | bfv_columns.Owner
Multiplier = column_products.Multiplier | bfv_columns.Multiplier


class Widths(Protocol):
    @property
    def guest_width(self) -> int: ...
    @property
    def host_widths(self) -> list[int]: ...


@dataclass(frozen=True, repr=False)
class Side:
    """What one party holds after the exchange."""

    block: Block
    columns: Integers
    """The block in fixed point."""
    owner: Owner | None
    """None for a guest that had no need to encrypt."""
    guest_columns: Multiplier | None
    host_columns: list[Multiplier]
    scales: Scales
    workers: Workers

    @property
    def own(self) -> Owner:
        assert self.owner is not None
        return self.owner

    def decrypt(self, peer: Channel, multipliers: int) -> Integers:
        """Receive the products of this party's columns, and return its share of them."""
        masked = self.own.layout.receive_products(peer, multipliers)
        return self.own.share(masked, multipliers, self.workers)


def guest_exchange(
    hosts: list[Channel],
    block: Block,
    plan: Widths,
    scales: Scales,
    workers: Workers,
    tick: Tick,
) -> Side:
    columns = scales.columns(block.matrix)
    owner: Owner | None = None
    own_messages: Iterable[Message] = []
    if scales.iterative:
        owner, own_messages = scales.layout(block.width).encrypt(columns, workers, tick)
    layouts = [scales.layout(width) for width in plan.host_widths]
    encrypted = [layout.receive_columns(host) for layout, host in zip(layouts, hosts, strict=True)]
    hosts[0].send_all(own_messages)
    for position, host in enumerate(hosts):
        for messages in encrypted[position + 1 :]:
            host.send_all(messages)
    theirs = [layout.multiplier(encrypted.pop(0), workers) for layout in layouts]
    return Side(block, columns, owner, None, theirs, scales, workers)


def host_exchange(
    guest: Channel, position: int, block: Block, plan: Widths, scales: Scales, workers: Workers
) -> Side:
    def receive(width: int) -> Multiplier:
        layout = scales.layout(width)
        return layout.multiplier(layout.receive_columns(guest), workers)

    columns = scales.columns(block.matrix)
    owner, messages = scales.layout(block.width).encrypt(columns, workers)
    guest.send_all(messages)
    del messages  # Frees their file.
    guest_columns = receive(plan.guest_width + 1) if scales.iterative and position == 0 else None
    later = [receive(width) for width in plan.host_widths[position + 1 :]]
    return Side(block, columns, owner, guest_columns, later, scales, workers)
