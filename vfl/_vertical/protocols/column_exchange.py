"""Each party encrypts its columns once, under its own key, for the parties that multiply them.

The guest gets every host's columns, and each host those of the hosts after it, by way of the
guest. If there will be passes, the lead host also gets the guest's.

Each learns: public keys and ciphertexts.
"""

from dataclasses import dataclass
from typing import Protocol

from vfl._vertical.scales import Scales
from vfl._vertical.whitening import Block
from vfl_crypto.channel import Channel, Message
from vfl_crypto.column_products import Multiplier, Owner, receive_columns
from vfl_crypto.shares import Integers
from vfl_crypto.workers import Tick, Workers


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


def guest_exchange(
    hosts: list[Channel],
    block: Block,
    plan: Widths,
    scales: Scales,
    workers: Workers,
    tick: Tick,
) -> Side:
    columns = scales.feature.encode(block.matrix)
    owner = None
    own_messages: list[Message] = []
    if scales.iterative:
        owner, own_messages = Owner.encrypt(scales.layout(block.width), columns, workers, tick)
    layouts = [scales.layout(width) for width in plan.host_widths]
    encrypted = list(map(receive_columns, hosts, layouts))
    for message in own_messages:
        hosts[0].send(message)
    for position, host in enumerate(hosts):
        for messages in encrypted[position + 1 :]:
            for message in messages:
                host.send(message)
    theirs = [Multiplier(layout, encrypted.pop(0), workers) for layout in layouts]
    return Side(block, columns, owner, None, theirs, scales, workers)


def host_exchange(
    guest: Channel, position: int, block: Block, plan: Widths, scales: Scales, workers: Workers
) -> Side:
    def receive(width: int) -> Multiplier:
        layout = scales.layout(width)
        return Multiplier(layout, receive_columns(guest, layout), workers)

    columns = scales.feature.encode(block.matrix)
    owner, messages = Owner.encrypt(scales.layout(block.width), columns, workers)
    while messages:
        guest.send(messages.pop(0))
    guest_columns = receive(plan.guest_width + 1) if scales.iterative and position == 0 else None
    later = [receive(width) for width in plan.host_widths[position + 1 :]]
    return Side(block, columns, owner, guest_columns, later, scales, workers)
