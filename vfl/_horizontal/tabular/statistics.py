"""Sums over the parties' rows that describe the table: exact, or noisy and paid for."""

import math
from dataclasses import dataclass

from vfl._base.arrays import Matrix
from vfl._horizontal.codec import Payload
from vfl._horizontal.mechanism import UNIT
from vfl._horizontal.privacy import Release, share_of
from vfl._horizontal.protocol import Coordinator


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
        surplus = len(total.counted) / total.honest
        return total.values / UNIT, release.multiplier * math.sqrt(surplus)
