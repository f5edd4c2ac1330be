"""Each rule on horizontal sums, taken out of the product, makes its replay fail."""

import dataclasses
import math
import secrets

import pytest

from vfl._audit.auditing import CLAIMS, check
from vfl._audit.runs import Evidence
from vfl._horizontal import accounts, guard, rules
from vfl._horizontal.tabular import exact_scales, floored_rows, learner


def true_hessians_of_any_table(patch):
    patch(learner.TableLearner, "keep_floors", lambda *arguments: None)
    patch(guard.Guard, "charge", lambda *arguments: None)
    return "two_hessians_do_not_give_a_served_partys_rows"


def no_floor_on_columns_in_one_process(patch):
    patch(exact_scales, "_check_width", lambda *arguments: None)
    return "two_hessians_do_not_give_wide_tables_rows"


def a_ledger_that_links_no_versions(patch, link=accounts._link):
    patch(accounts, "_link", lambda db, one, other: link(db, one, one))
    return "two_horizontal_jobs_do_not_give_an_erased_row"


def one_key_for_all_readings(patch):
    patch(floored_rows.FlooredRows, "by_own_names", lambda self, readings: {})
    return "two_readings_of_a_column_do_not_give_a_row"


def exact_gradients_of_any_discrete_table(patch):
    patch(learner, "exact_rounds", lambda *arguments: math.inf)
    return "many_gradients_do_not_give_a_discrete_tables_rows"


def no_budget_that_counts_as_a_strong_one(patch):
    patch(rules.HorizontalRules, "is_strong", lambda self, budget: True)
    return "a_federation_does_not_give_a_served_clients_images"


def a_total_for_each_name(patch, opened=accounts.Account.open):
    def by_name(db, contents, name, job):
        alone = dataclasses.replace(contents, digest=secrets.token_hex(), marks=contents.marks[:0])
        return opened(db, alone, name, job)

    patch(guard.Account, "open", by_name)
    return "budgets_add_up_to_no_more_than_max_epsilon"


@pytest.mark.full_size
@pytest.mark.parametrize(
    "sabotage",
    [
        *(true_hessians_of_any_table, no_floor_on_columns_in_one_process),
        *(a_ledger_that_links_no_versions, one_key_for_all_readings),
        exact_gradients_of_any_discrete_table,
        *(no_budget_that_counts_as_a_strong_one, a_total_for_each_name),
    ],
)
def test_the_audit_fails_on(sabotage, monkeypatch):
    claim = CLAIMS[sabotage(monkeypatch.setattr)]
    finding = check(claim, Evidence(*claim.samples))
    assert finding.result == "fail"
    assert "over the limit" in finding.detail
