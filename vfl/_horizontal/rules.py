"""The `[horizontal]` section of a party's policy."""

from typing import Annotated, Literal

import msgspec

from vfl._horizontal.privacy import Budget
from vfl._net.home import Home
from vfl._net.policy_file import POLICY_FILE, read_policy

_DEFAULT_EPSILON = 10.0
"""The total if the policy sets none. A job with more is too weak to stand in for the floors."""
_WEAKEST_DELTA = 1e-3
_Count = Annotated[int, msgspec.Meta(ge=0)]


class HorizontalRules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    unsafe_plain_sums: bool = False
    min_other_parties: _Count = 0
    max_epsilon: Annotated[float, msgspec.Meta(gt=0)] | None = None
    max_delta: Annotated[float, msgspec.Meta(gt=0)] = 1e-5
    min_colluders: _Count = 1
    level: Literal["record", "client"] | None = None
    unsafe_weak_budgets: bool = False

    @staticmethod
    def of(home: Home) -> "HorizontalRules":
        return read_policy(home.path / POLICY_FILE, _Policy).horizontal

    @property
    def total(self) -> Budget:
        """What all jobs on one table may spend together."""
        epsilon = self.max_epsilon or _DEFAULT_EPSILON
        return Budget(epsilon, min(self.max_delta, 0.1), self.level or "record", None, 0)

    @property
    def strong_budget(self) -> str:
        delta = min(self.max_delta, _WEAKEST_DELTA)
        return f"a privacy budget of at most epsilon {_DEFAULT_EPSILON:g} and delta {delta:g}"

    def is_strong(self, budget: Budget | None) -> bool:
        """Whether one job's noise is enough to protect the rows by itself."""
        delta = min(self.max_delta, _WEAKEST_DELTA)
        return bool(budget and budget.epsilon <= _DEFAULT_EPSILON and budget.delta <= delta)


class _Policy(msgspec.Struct):
    horizontal: HorizontalRules = HorizontalRules()
