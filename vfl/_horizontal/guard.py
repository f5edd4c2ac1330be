"""What a member enforces when its sums leave its organisation, whether it serves or coordinates.

Without a budget, a table keeps the floors and a module takes no part. With one, each release is
charged to a total over all jobs. Either way, the ledger has a sum before it is sent.
"""

import sqlite3
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, cast

from vfl._base.errors import Error, SharedError
from vfl._horizontal.accounts import (
    FURTHER_READINGS,
    WINDOW_DAYS,
    Account,
    Contents,
    Cost,
    at_level,
)
from vfl._horizontal.codec import Payload
from vfl._horizontal.membership import Join
from vfl._horizontal.privacy import Budget, Release, affords, left, share_of
from vfl._horizontal.rules import HorizontalRules
from vfl._net.ledger import Ledger


class Data(Protocol):
    unsafe_share_models: bool = False
    """Whether its owner accepts that other organisations can reconstruct its examples."""

    is_edge: bool = False
    """An edge has no examples, and its clients each have a guard of their own."""

    def contents(self) -> Contents:
        raise AssertionError("An edge has no contents.")


class _Table(Data, Protocol):
    unsafe_algorithms: frozenset[str]

    def keep_floors(self, opened: int) -> int | None:
        """Refuse if it cannot. Return how far the count of `opened` sums may rise, if limited."""

    def cost(self, query: Payload) -> Cost: ...

    def prepare(self, key: bytes, *, grouped: bool = False) -> None:
        """Set the dithering of its next answers, and whether they come from groups of rows."""


def _own_refusal(rule: str, explanation: str) -> Error:
    return SharedError(f"The coordinator's own data is kept back ({rule}): {explanation}")


@dataclass(frozen=True, repr=False)
class Custody:
    """An organisation's rules and ledger, as they apply to one job."""

    ledger: Ledger
    rules: HorizontalRules
    refusal: Callable[[str, str], Error] = _own_refusal
    job: str = field(default_factory=lambda: uuid.uuid4().hex)


class Guard:
    """`name` is the one that the data is served under, if it is."""

    def __init__(self, custody: Custody, join: Join, data: Data, name: str = "") -> None:
        self._custody, self._budget, self._account = custody, join.budget, None
        self._table: _Table | None = None
        self._most_sums: int | None = None
        rules, is_module = custody.rules, join.algorithm == "federation"
        self._has_total = rules.max_epsilon is not None or not data.unsafe_share_models
        if data.is_edge:
            return
        self._check_budget(is_module=is_module, unsafe_share_models=data.unsafe_share_models)
        if is_module and not join.budget:
            return
        contents = data.contents()
        with custody.ledger.transaction() as db:
            self._account = Account.open(db, contents, name, custody.job)
            opened = self._account.sums(db)
        if join.budget:
            return
        table, is_fm = cast(_Table, data), join.algorithm == "homo-fm"
        if is_fm and join.algorithm not in table.unsafe_algorithms:
            raise custody.refusal(
                "unsafe_algorithms",
                "an FM's exact gradients show the label of anyone who is alone on a pair of "
                f"values. Train with {rules.strong_budget}. Or every party can accept that: a "
                'server with unsafe_algorithms = ["homo-fm"] among the limits in its policy, and a '
                'local party with Party(..., unsafe_algorithms=["homo-fm"]) or '
                "--unsafe-algorithm homo-fm.",
            )
        self._most_sums = table.keep_floors(opened)
        contents = table.contents()
        with custody.ledger.transaction() as db:
            self._account = Account.open(db, contents, name, custody.job)
            self._account.dither_key(db, {})
        self._table = None if is_fm else table  # No allowance would make an FM's sums safe.

    def approve_start(self) -> None:
        """Refuse a new job that would run out part of the way. A resumed one has paid in part."""
        budget, total = self._budget, self._custody.rules.total
        if not (budget and self._account and self._has_total):
            return
        with self._custody.ledger.transaction() as db:
            earlier = self._account.releases(db, total.level)
        whole = at_level(share_of(budget, 1), budget.level, total.level)
        assert whole
        if not affords(earlier, whole, total):
            raise self._spent(left(earlier, total, budget.delta))

    def charge(self, query: Payload, release: Release | None) -> None:
        """A refusal rolls the entry back."""
        if not (account := self._account):
            return
        if self._budget and release:
            with self._custody.ledger.transaction() as db:
                self._add_release(db, account, release, self._budget)
        elif self._table:
            cost = self._table.cost(query)
            with self._custody.ledger.transaction() as db:
                key = self._dither_key(db, account, cost)
                is_new = not account.has_answered(db, cost.question)
                grouped = is_new and account.rounds(db) >= cost.exact_rounds
                self._add_sums(db, account, cost, grouped=grouped)
            self._table.prepare(key, grouped=grouped)

    def _dither_key(self, db: sqlite3.Connection, account: Account, cost: Cost) -> bytes:
        if (key := account.dither_key(db, cost.readings)) is None:
            raise self._custody.refusal(
                "rows_per_value",
                f"the table has been read with other bounds or categories {FURTHER_READINGS} times "
                f"in {WINDOW_DAYS} days, and the differences could reveal single rows. Use those "
                "of an earlier job, train with a privacy budget, or wait until the table changes.",
            )
        return key

    def _add_release(
        self, db: sqlite3.Connection, account: Account, release: Release, budget: Budget
    ) -> None:
        total = self._custody.rules.total
        earlier = account.releases(db, total.level)
        account.add_release(db, release, budget.level)
        *rest, last = account.releases(db, total.level)
        if self._has_total and not affords(tuple(rest), last, total):
            raise self._spent(left(earlier, total, budget.delta))

    def _add_sums(
        self, db: sqlite3.Connection, account: Account, cost: Cost, *, grouped: bool
    ) -> None:
        earlier = account.sums(db)
        if not grouped:
            account.add_sums(db, cost.question, cost.sums)
        if cost.products:
            account.add_sums(db, *cost.products)
        if self._most_sums is not None and account.sums(db) > max(earlier, self._most_sums):
            raise self._custody.refusal(
                "cells_per_sum",
                f"the table has given as many exact sums, in this job or in {WINDOW_DAYS} days, as "
                "its cells allow, and more could be solved for its rows. Train with a privacy "
                "budget or fewer rounds, or wait for more rows or for earlier jobs to expire. Its "
                "owner can lower cells_per_sum among its unsafe floors.",
            )

    def _check_budget(self, *, is_module: bool, unsafe_share_models: bool) -> None:
        rules, budget, refusal = self._custody.rules, self._budget, self._custody.refusal
        if rules.max_epsilon is not None and not (budget and budget.delta <= rules.max_delta):
            raise refusal(
                "horizontal.max_epsilon",
                f"a job needs a privacy budget of at most epsilon {rules.max_epsilon:g} and delta "
                f"{rules.max_delta:g}.",
            )
        if rules.level and not (budget and budget.level == rules.level):
            raise refusal("horizontal.level", f"a job needs a budget with level={rules.level!r}.")
        if rules.is_strong(budget) or unsafe_share_models or (budget and rules.unsafe_weak_budgets):
            return
        strong = rules.strong_budget
        if is_module:
            raise refusal(
                "unsafe_share_models",
                f"examples can be recovered from a module's updates. Train with {strong}, or the "
                "examples' owner can accept that with unsafe_share_models=True.",
            )
        if budget:
            raise refusal(
                "horizontal.unsafe_weak_budgets",
                f"so little noise does not replace the privacy floors. Use {strong}, or none.",
            )

    def _spent(self, epsilon: float) -> Error:
        total = self._custody.rules.total
        doubled = self._budget is not None and self._budget.level != total.level
        return self._custody.refusal(
            "horizontal.max_epsilon",
            f"all jobs on this data may together spend epsilon {total.epsilon:g} at delta "
            f"{total.delta:g}, and what is left covers a job of epsilon {epsilon:g}"
            f"{' for a row, or about half that for a client' * doubled}. Use a smaller budget, or "
            "its operator can raise max_epsilon under [horizontal] in policy.toml.",
        )
