"""The messages that a protocol may send, how each is protected, and what each opens.

The audit holds real runs to these, and the table in `docs/security.md` is made from them.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from vfl_crypto.channel import Message


class Form(enum.Enum):
    """How a message's contents travel. The audit has its own checks for each."""

    CLEAR = "clear"
    """Settings, counts, and shares that open a sum. Too short to hold a value for each row."""
    ROWS = "clear, for each row"
    POSITIONS = "shuffled positions"
    POOLED = "clear, from all parties"
    """A horizontal sum, or what the coordinator made of such sums."""
    OWN_SUM = "clear, from one party"
    KEY = "public key"
    BLINDED = "blinded ids"
    TRANSFER = "oblivious transfer"
    PAILLIER = "Paillier"
    MASKED_PAILLIER = "masked Paillier"
    BFV = "BFV"
    MASKED_BFV = "masked BFV"
    CKKS = "CKKS"
    SHARE = "masked share"
    MASKED_VECTOR = "masked vector"
    RECOVERY = "shares of masks"


@dataclass(frozen=True)
class Content:
    form: Form
    opens: str = ""
    """What the receiver learns, as a noun phrase. Empty if that is only a step's progress."""


Contents = Mapping[type[Message], Content]


@dataclass(frozen=True)
class Leakage:
    """One protocol. In a horizontal one, the coordinator stands where a guest does."""

    title: str
    to_host: Contents = field(default_factory=dict)
    to_guest: Contents = field(default_factory=dict)

    def __add__(self, other: "Leakage") -> "Leakage":
        return Leakage(
            self.title, {**self.to_host, **other.to_host}, {**self.to_guest, **other.to_guest}
        )


def clear(opens: str = "") -> Content:
    return Content(Form.CLEAR, opens)


def both_ways(contents: Contents) -> Leakage:
    return Leakage("", contents, contents)
