"""What each party learned in a job, from its declarations and the messages that crossed."""

import textwrap
from collections.abc import Container, Sequence
from dataclasses import dataclass

from vfl._base.leakage import Figures, Leakage, Role, may_hold
from vfl_crypto.channel import Channel, Message


class Disclosures(dict[str, list[str]]):
    """For each party's name, sentences on what it learned. Prints as a report."""

    def __str__(self) -> str:
        lines = []
        for party, sentences in self.items():
            lines.append(f"{party} learned:")
            lines += [
                textwrap.fill(sentence, 96, initial_indent="  - ", subsequent_indent="    ")
                for sentence in sentences
            ]
        return "\n".join(lines)

    __repr__ = __str__


@dataclass(frozen=True)
class Exchange:
    """What one party received from one peer in a job."""

    leakages: Sequence[Leakage]
    figures: Figures
    received: Container[type[Message]] = ()
    is_complete: bool = False
    """If not, as after resuming, whatever the job can send is taken to have been sent."""


def disclose(
    guest: str,
    hosts: Sequence[Channel],
    leakages: Sequence[Sequence[Leakage]],
    figures: Figures,
    *,
    resumed: bool = False,
) -> Disclosures:
    """From the guest's channels, over which everything passes. `leakages` has each one's."""
    names = {"guest": guest, "hosts": " and ".join(host.peer for host in hosts)}
    to_guest, disclosures = [], Disclosures({guest: []})
    for position, (host, own) in enumerate(zip(hosts, leakages, strict=True)):
        values = {name: v[position] if isinstance(v, list) else v for name, v in figures.items()}
        values |= names | {"host": host.peer}
        to_guest.append(Exchange(own, values, host.received, not resumed))
        disclosures[host.peer] = learned("host", Exchange(own, values, host.sent, not resumed))
    disclosures[guest] = learned("guest", *to_guest)
    return disclosures


def learned(receiver: Role, *exchanges: Exchange) -> list[str]:
    """A paragraph for each message that opened something, with none that says nothing new."""
    said: set[tuple[str, str]] = set()
    paragraphs: dict[tuple[str, type[Message]], list[str]] = {}
    for exchange in exchanges:
        for leakage in exchange.leakages:
            occasion, is_counted = leakage.occasion, exchange.is_complete and not leakage.is_later
            for kind, content in leakage.to(receiver).items():
                crossed = kind in exchange.received and not leakage.is_later
                if not crossed and (is_counted or not may_hold(leakage.when, exchange.figures)):
                    continue
                # A caveat that two peers share is stated with each, so neither looks safer.
                sentences = content.sentences(exchange.figures)
                new = [] if all((occasion, s) in said for s in sentences) else sentences
                said.update((occasion, sentence) for sentence in new)
                if text := " ".join(new):
                    text = f"{occasion}: {text[0].lower()}{text[1:]}" if occasion else text
                    paragraphs.setdefault((occasion, kind), []).append(text)
    return [text for texts in paragraphs.values() for text in texts]
