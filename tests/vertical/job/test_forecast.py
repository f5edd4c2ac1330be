import re

import pytest

import vfl
from tests.support import made_table, parties_of
from vfl._vertical.job import forecast

PARTIES = parties_of(made_table(300))
FM = {"epochs": 1, "n_factors": 1, "start": "zero"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        vfl.HeteroLogisticRegression(max_iter=2),
        vfl.HeteroLinearRegression(gradients="bfv"),
        vfl.HeteroFMRegressor(gradients="bfv", **FM),
        vfl.HeteroBoostClassifier(n_estimators=2, max_depth=1),
    ],
)
def test_the_forecast_is_printed_and_has_the_traffic_that_crosses(monkeypatch, capsys, model):
    costs, announce = [], forecast.announce
    monkeypatch.setattr(forecast, "_LONG", 0)
    monkeypatch.setattr(forecast, "announce", lambda *a: (costs.append(a[1]), announce(*a)))
    model.set_params(n_jobs=1).fit(PARTIES)
    printed = capsys.readouterr()
    assert re.search(r"Training should take about \d+ seconds.*MB.*of memory a party", printed.err)
    assert not printed.out
    keys = 1.3e6 * (model.get_params().get("gradients") is not None)  # Left out of the forecast.
    expected = sum(cost.traffic for cost in costs)
    assert 0.7 * expected < model._training.bytes_crossed < 1.3 * expected + 3 * keys


def test_a_short_job_prints_nothing(capsys):
    vfl.HeteroLinearRegression(n_jobs=1).fit(PARTIES)
    assert not capsys.readouterr().err
