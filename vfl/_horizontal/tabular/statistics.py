"""Sums over the parties' rows that describe the table: exact, or noisy and paid for."""

import math
from dataclasses import dataclass

from vfl._base.arrays import Matrix
from vfl._horizontal.codec import Payload
from vfl._horizontal.mechanism import UNIT
from vfl._horizontal.privacy import Release, share_of
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.rows import Rows
from vfl_crypto.errors import ProtocolError
from vfl_crypto.shares import Integers


class Question(Payload):
    """A statistic of the table. A party refuses it in any form that the subclass does not give."""

    def exact(self, rows: Rows) -> Integers:
        raise ProtocolError("A peer sent a noisy question with no DP budget.")

    def bounded(self, rows: Rows) -> Matrix:
        """A sum to which one row adds an L2 norm of at most 1."""
        raise ProtocolError("A peer sent an exact question under a DP budget.")


@dataclass(frozen=True)
class Statistics:
    coordinator: Coordinator

    @property
    def private(self) -> bool:
        return self.coordinator.join.budget is not None

    def total(self, question: Payload, size: int, share: float = 0) -> tuple[Matrix, float]:
        """The sum and its noise's standard deviation. Without DP it is of whole numbers."""
        budget = self.coordinator.join.budget
        if budget is None:
            return self.coordinator.total(question, size).values.astype(float), 0.0
        return self.noisy_total(question, size, share_of(budget, share))

    def noisy_total(self, question: Payload, size: int, release: Release) -> tuple[Matrix, float]:
        total = self.coordinator.total(question, size, release)
        surplus = len(total.counted) / self.coordinator.honest
        return total.values / UNIT, release.multiplier * math.sqrt(surplus)
