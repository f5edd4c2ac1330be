"""The checkpoints of a horizontal job. A release enters the ledger on disk before it is made."""

import math
from typing import ClassVar

import msgspec

from vfl._base.checkpoints import Checkpoint
from vfl._horizontal.privacy import Ledger

Facts = dict[str, str | float]
Provenance = dict[str, Facts]
"""For a torch module: facts about the job's "loss", its "module" and its "examples".

They are compared one by one and not as a digest, since numbers need a tolerance, and since another
release of torch may give a layer other attributes. Version 1 of either checkpoint has none.
"""


class CoordinatorCheckpoint(Checkpoint, tag="vfl/coordinator-checkpoint"):
    VERSION: ClassVar[int] = 2
    ledgers: list[Ledger]
    """One for each member."""
    state: bytes
    """The model and its optimiser, or empty until the first is saved."""
    provenance: Provenance = msgspec.field(default_factory=dict)


class MemberCheckpoint(Checkpoint, tag="vfl/member-checkpoint"):
    VERSION: ClassVar[int] = 2
    ledger: Ledger
    memory: bytes
    """Whatever the member carries from round to round."""
    provenance: Provenance = msgspec.field(default_factory=dict)


def difference(one: Facts, other: Facts) -> str | None:
    """The name of a fact on which they disagree. With none in common, they disagree on all."""

    def agree(a: str | float, b: str | float) -> bool:
        if isinstance(a, str) or isinstance(b, str):
            return a == b
        return math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-9)

    common = [name for name in one if name in other]
    if not common:
        return "all"
    return next((name for name in common if not agree(one[name], other[name])), None)


def changed(saved: Provenance, now: Provenance) -> str | None:
    """Describe the first difference, for an error message."""
    for part in sorted(saved.keys() & now.keys()):
        if fact := difference(saved[part], now[part]):
            texts = {"loss": "another loss", "module": f"a module that differs in its {fact!r}"}
            return texts.get(part, f"other {part}")
    return None
