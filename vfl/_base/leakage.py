"""What a protocol reveals, stated once: its messages, their protection, and what each opens.

A channel sends only the messages that its job declares. `disclosures_`, transcripts and
`docs/security/who-learns-what.md` are all rendered from the same declarations.

Each sentence is a template over a job's public figures, and must also read well without them:

    "Its own weights in each pass[ ({passes} in all)]."   The bracket needs `passes`, or is dropped.
    "A sum over [{rows} rows|the shared rows]."           After the bar is what replaces it.

`{guest}`, `{host}` and `{hosts}` always have a value.
"""

import dataclasses
import enum
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from vfl_crypto.channel import Message

Role = Literal["guest", "host"]
"""In a horizontal job, the coordinator stands where the guest does."""
Figures = Mapping[str, object]
"""A job's public names, counts and settings. A list has one value for each host."""

_ROLES = {"guest": "the guest", "host": "the host", "hosts": "the hosts"}
_BRACKET = re.compile(r"\[([^|\]]*)\|?([^\]]*)\]")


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
    OT = "oblivious transfer"
    PAILLIER = "Paillier"
    MASKED_PAILLIER = "masked Paillier"
    BFV = "BFV"
    MASKED_BFV = "masked BFV"
    CKKS = "CKKS"
    SHARE = "masked share"
    MASKED_VECTOR = "masked vector"
    RECOVERY = "shares of masks"

    @property
    def hides(self) -> bool:
        return not self.value.startswith("clear") and self not in (Form.POSITIONS, Form.KEY)


@dataclass(frozen=True)
class When:
    """A sentence that is left out if the figures refute a condition: "private and not fm".

    The manual lists it whatever the figures, so its own words must say when it holds.
    """

    condition: str
    sentence: str


class Content:
    """One message's protection, and what its receiver learns.

    `opens` is stated whenever the message has crossed, and is followed by the `caveats`.
    """

    def __init__(self, form: Form | None, opens: str = "", *caveats: str | When) -> None:
        self.form, self.opens, self.caveats = form, opens, caveats

    def sentences(self, figures: Figures) -> list[str]:
        caveats = [When("", c) if isinstance(c, str) else c for c in self.caveats]
        templates = [self.opens, *(c.sentence for c in caveats if may_hold(c.condition, figures))]
        return [filled(template, figures) for template in templates if template]


Contents = Mapping[type[Message], Content]
PROGRESS = Content(Form.CLEAR)
"""Of a message that only keeps the parties in step."""


def clear(opens: str, *caveats: str | When) -> Content:
    return Content(Form.CLEAR, opens, *caveats)


def also(*caveats: str | When) -> Content:
    """More that a message reveals in this protocol. Another protocol must declare the message."""
    return Content(None, "", *caveats)


@dataclass(frozen=True)
class Leakage:
    """What one protocol sends in each direction."""

    to_host: Contents = field(default_factory=dict)
    to_guest: Contents = field(default_factory=dict)
    both_ways: Contents = field(default_factory=dict)
    not_covered: tuple[str, ...] = ()
    """What a malicious party, colluding parties or several jobs could add. For the manual."""
    when: str = ""
    """The condition under which it runs. This decides only where the traffic was not counted, as
    in the earlier run of a resumed job."""
    occasion: str = ""
    """Goes before each sentence, as in "At prediction: ..."."""
    is_later: bool = False
    """Whether a later job sends these. This one may not, but its disclosures foretell them."""

    def to(self, receiver: Role) -> Contents:
        return {**(self.to_host if receiver == "host" else self.to_guest), **self.both_ways}


def on(occasion: str, *leakages: Leakage) -> list[Leakage]:
    return [dataclasses.replace(leakage, occasion=occasion) for leakage in leakages]


def later(occasion: str, *leakages: Leakage) -> list[Leakage]:
    return [dataclasses.replace(leakage, is_later=True) for leakage in on(occasion, *leakages)]


def declared(leakages: Iterable[Leakage], receiver: Role) -> Contents:
    """The messages that a job may send to that role. Of two declarations, the later applies."""
    return {
        kind: content
        for leakage in leakages
        for kind, content in leakage.to(receiver).items()
        if content.form and not leakage.is_later
    }


def may_hold(condition: str, figures: Figures) -> bool:
    """True unless the figure says otherwise, so that a forgotten figure hides nothing."""
    terms = {term.removeprefix("not "): term for term in condition.split(" and ")}
    return all(bool(figures[n]) == (n == term) for n, term in terms.items() if n in figures)


def filled(template: str, figures: Figures) -> str:
    known = {name: value for name, value in figures.items() if value is not None}
    values = _ROLES | {name: f"{v:,}" if type(v) is int else v for name, v in known.items()}

    def choose(bracket: re.Match[str]) -> str:
        return bracket[1] if set(re.findall(r"{(\w+)", bracket[1])) <= set(values) else bracket[2]

    return _BRACKET.sub(choose, template).format_map(values)
