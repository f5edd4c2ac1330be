"""What a claim is, and the ways in which its check can end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vfl._audit.runs import Evidence, Sample

FALSE_ALARM = 1e-9
"""The probability that one statistical test fails on a sound protocol."""


class BrokenClaimError(Exception):
    """The check found the claim to be false."""


class UncheckedError(Exception):
    """The check needs something that is not installed."""


@dataclass(frozen=True)
class Scores:
    """How well one simulated attack did. Higher is a better guess at the secret."""

    measure: str
    no_protocol: float
    real: float
    control: float
    """In a deliberately leaky set-up."""
    real_at_most: float
    control_at_least: float

    def fault(self) -> str | None:
        if not self.real <= self.real_at_most:
            return f"the attack scored {self.real:.2f}, over the limit of {self.real_at_most:.2f}"
        if not self.control >= self.control_at_least:
            return f"the attack scored only {self.control:.2f} on its control, so it shows nothing"
        return None


Check = Callable[[Evidence], str | Scores]
"""Returns what it measured."""


@dataclass(frozen=True)
class Claim:
    run: Check
    check: str
    samples: Sequence[Sample]

    @property
    def name(self) -> str:
        return self.run.__name__


def claim(check: str, samples: Sequence[Sample]) -> Callable[[Check], Claim]:
    return lambda run: Claim(run, check, samples)


def played(evidence: Evidence) -> Scores:
    """For a sample that runs its attack and its control itself, and needs no record of them."""
    scores: Scores = evidence.sample.play()
    return scores


def expect(condition: object, fault: str) -> None:
    if not condition:
        raise BrokenClaimError(fault)


def expect_plausible(p_value: float, fault: str) -> None:
    expect(p_value > FALSE_ALARM, fault)


def counted(count: int, things: str) -> str:
    """A check that met nothing to check has not passed."""
    expect(count, f"the run had no {things}")
    return f"{count:,} {things}"
