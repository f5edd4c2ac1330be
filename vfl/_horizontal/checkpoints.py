"""What each side of a horizontal job keeps. A release is written down before it is made."""

from vfl._checkpoints import Checkpoint
from vfl._horizontal.privacy import Ledger


class CoordinatorCheckpoint(Checkpoint, tag="vfl/coordinator-checkpoint"):
    ledgers: list[Ledger]
    """One for each member."""
    state: bytes
    """The model and its optimiser, or empty until the first is saved."""


class MemberCheckpoint(Checkpoint, tag="vfl/member-checkpoint"):
    ledger: Ledger
    memory: bytes
    """Whatever the member carries from round to round."""
