"""Lists of the messages that a job may send. Tests hold real runs to them."""

from dataclasses import dataclass

from vfl_crypto.channel import Message

Kinds = tuple[type[Message], ...]


@dataclass(frozen=True)
class Declared:
    to_host: Kinds
    to_guest: Kinds

    def __add__(self, other: "Declared") -> "Declared":
        return Declared(self.to_host + other.to_host, self.to_guest + other.to_guest)


def both_ways(*kinds: type[Message]) -> Declared:
    return Declared(kinds, kinds)
