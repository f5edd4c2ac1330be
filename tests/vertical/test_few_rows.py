"""No combination of the opened sums covers only a few rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

import vfl
from vfl._audit.tables import GUEST, LABEL, LEAD, by_columns, numbers
from vfl._audit.watching import watching
from vfl._base.floors import Floors
from vfl._data.encoding import Unused
from vfl._session.recording import recorded_views
from vfl._vertical.fm.gradients import Learner
from vfl._vertical.job.preparation import Preparation
from vfl._vertical.linear import iterative_training
from vfl._vertical.linear.cross_products import CrossShare

ROWS = 400


def prepared(**columns):
    preparation = Preparation("bureau", columns, np.ones((ROWS, 1)), Floors(), indicators=True)
    encoders = preparation.features.encoders
    return sorted(name for e in encoders if not isinstance(e, Unused) for name in e.features())


def flags(seed):
    return np.random.default_rng(seed).integers(2, size=ROWS) * 1.0


def flipped(values, rows):
    return np.where(np.arange(ROWS) < rows, 1 - values, values)


@pytest.mark.parametrize(
    ("differing", "kept"), [(0, "abc"), (2, "ac"), (5, "ac"), (9, "ac"), (10, "abc")]
)
def test_one_of_two_columns_that_differ_in_a_few_rows_is_left_out(differing, kept):
    columns = {"a": flags(0), "b": flipped(flags(0), differing), "c": flags(1)}
    assert prepared(**columns) == prepared(**dict(reversed(columns.items()))) == [*kept]


def test_so_is_a_total_that_is_wrong_in_a_few_rows():
    a, b = flags(0), flags(1)
    assert len(prepared(a=a, b=b, total=a + flipped(b, 4))) == 2


def test_columns_that_are_missing_in_nearly_the_same_rows_lose_only_an_indicator():
    a, b = np.random.default_rng(0).normal(size=(2, ROWS))
    a[:50], b[:53] = np.nan, np.nan
    features = prepared(a=a, b=b)
    assert len(features) == 3
    assert {"a", "b"} < set(features)


def test_columns_that_nearly_share_a_category_lose_only_that_category():
    job, employer = np.random.default_rng(0).choice([*"pqr"], (2, ROWS)).astype(object)
    job[:50], employer[:55] = "none", "none"
    expected = [f"{column}={level}" for column in ("employer", "job") for level in "pqr"]
    assert prepared(job=job, employer=employer) == ["employer=none", *expected]


def test_an_fm_leaves_such_rows_out_and_then_has_no_linear_start():
    table = numbers(GUEST, ROWS, 2).assign(
        **{f"{LEAD}-a": flags(0), f"{LEAD}-b": flipped(flags(0), 3), LABEL: flags(1)}
    )
    model = vfl.HeteroFMRegressor(n_factors=1, epochs=1, gradients="bfv", n_jobs=1)
    steps = []
    with (
        watching((Learner, "learn"), steps.append),
        recorded_views() as views,
        pytest.warns(vfl.PrivacyWarning) as caught,
    ):
        model.fit(by_columns(table))
    assert any("starts from zero" in str(warning.message) for warning in caught)
    sums = next(step.arguments[0].plan.own.sums for step in steps if step.party == LEAD)
    assert (abs(sums.weights).sum(axis=0) == 0).sum() == 3
    assert not any(CrossShare.tag().encode() in crossing.data for crossing in views[GUEST])


def test_training_stops_before_a_gradient_rests_on_the_few_rows_near_a_boundary():
    table = pd.concat([numbers(GUEST, 200, 1), numbers(LEAD, 200, 1)], axis=1)
    table[LABEL] = table.iloc[:, 0] > 0
    model, passes = vfl.HeteroLogisticRegression(C=1e6, gradients="bfv", n_jobs=1), []
    with (
        watching((iterative_training, "guest_gradient"), passes.append),
        pytest.warns(ConvergenceWarning, match="separable"),
    ):
        model.fit(by_columns(table))
    for call in (call for call in passes if call.result):
        _, side, _, outputs, _, (own, _), *_ = call.arguments
        residuals = np.abs(expit(side.block.matrix @ own) - outputs.targets[:, 0])
        assert residuals.sum() ** 2 / np.square(residuals).sum() >= 10
    assert (model.predict(by_columns(table)) == table[LABEL]).mean() > 0.97
