"""Each plaintext baseline against a reference. Stand-ins hold what a stored part would."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from tests.support import SAMPLES, made_table, pooled
from vfl._base.floors import Floors
from vfl._data.columns import read_features
from vfl._data.encoding import Numbers
from vfl._vertical.fm.family import FM
from vfl._vertical.fm.features import Features
from vfl._vertical.job.baseline import GuestRows
from vfl._vertical.linear.family import LINEAR

TABLE = made_table(300).assign(g1=lambda t: 1e4 * t.g1, years=lambda t: t.index % 3 + 1)
COLUMNS = ["g0", "g1", "h0", "k0"]


def rows_of(table):
    return GuestRows(vfl.Party("bank", table, "id", "y"), np.arange(len(table)))


def linear(estimator, table):
    encoders = [Numbers(name, 0.0, False) for name in COLUMNS]
    part = SimpleNamespace(settings=estimator._settings(), encoders=encoders)
    return LINEAR.baseline.predict(part, rows_of(table[:200]), rows_of(table[200:]))


def plain(model, labels, **arguments):
    pipeline = make_pipeline(StandardScaler(), model)
    return pipeline.fit(TABLE[COLUMNS][:200], labels[:200], **arguments)


@pytest.mark.parametrize(
    ("labels", "settings"),
    [
        (TABLE.y, {"C": np.inf}),
        (TABLE.y, {"C": 0.1, "class_weight": {0: 1, 1: 5}}),
        (TABLE.y + (TABLE.g0 > 0), {"C": 0.1, "class_weight": "balanced"}),
    ],
)
def test_logistic_regression(labels, settings):
    found = linear(vfl.HeteroLogisticRegression(**settings), TABLE.assign(y=labels))
    expected = pooled(TABLE[COLUMNS][:200], labels[:200], **settings)
    np.testing.assert_allclose(found, expected.predict_proba(TABLE[COLUMNS][200:]), atol=1e-6)


def test_l1_penalties():
    found = linear(vfl.HeteroLogisticRegression(C=0.05, l1_ratio=0.7), TABLE)
    model = linear_model.LogisticRegression(
        C=0.05, l1_ratio=0.7, solver="saga", tol=1e-10, max_iter=5000
    )
    expected = plain(model, TABLE.y).predict_proba(TABLE[COLUMNS][200:])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    amounts = 100 * (TABLE.g0 + TABLE.y)
    found = linear(vfl.HeteroLinearRegression(alpha=9, l1_ratio=0.9), TABLE.assign(y=amounts))
    expected = plain(linear_model.ElasticNet(9, l1_ratio=0.9, tol=1e-12), amounts)
    np.testing.assert_allclose(found, expected.predict(TABLE[COLUMNS][200:]), atol=1e-4)


def test_the_taylor_sigmoid():
    found = linear(vfl.HeteroLogisticRegression(C=0.1, sigmoid="taylor"), TABLE)
    line = plain(linear_model.Ridge(40), 4 * TABLE.y - 2)
    np.testing.assert_allclose(found[:, 1], expit(line.predict(TABLE[COLUMNS][200:])), atol=1e-6)


def test_poisson_regression_at_each_rows_exposure():
    counts = np.random.default_rng(0).poisson(TABLE.years * np.exp(2 + TABLE.g0 / 2))
    found = linear(vfl.HeteroPoissonRegression(alpha=0.3, exposure="years"), TABLE.assign(y=counts))
    weights = {"poissonregressor__sample_weight": TABLE.years[:200]}
    rates = plain(
        linear_model.PoissonRegressor(alpha=0.3, tol=1e-10), counts / TABLE.years, **weights
    )
    np.testing.assert_allclose(
        found, (rates.predict(TABLE[COLUMNS]) * TABLE.years)[200:], rtol=1e-5
    )


@pytest.mark.parametrize("classes", [[0, 1], []])
def test_a_machine_learns_how_the_guests_columns_interact(classes):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(2000, 2)), columns=["a", "b"])
    truth = 2 * table.a * table.b + table.a
    truth = expit(truth) if classes else 5 + truth / 5
    rows = rows_of(
        table.assign(id=table.index, y=generator.random(2000) < truth if classes else truth)
    )
    features = Features.fit("bank", read_features(rows.party), Floors(), indicators=True)
    part = SimpleNamespace(
        factors=SimpleNamespace(features=features),
        encoders=features.encoders,
        settings=vfl.HeteroFMClassifier(learning_rate=0.05)._settings(),
        classes=classes,
        epochs=150,
    )
    found = FM.baseline.predict(part, rows, rows)
    assert np.abs((found[:, 1] if classes else found) - truth).mean() < 0.02


def test_a_scorecard_is_refitted_on_the_guests_weights_of_evidence():
    card = vfl.load(SAMPLES / "scorecard-v1")
    evidence = {}
    for column, bins in card.points_.loc["bank"].groupby("column"):
        ends = bins.index.get_level_values("bin").str.extract(r", (.+)\]")[0].astype(float)
        evidence[column] = bins.woe.to_numpy()[np.searchsorted(ends, TABLE[column])]
    evidence = pd.DataFrame(evidence)
    expected = pooled(evidence[:200], TABLE.y[:200]).predict_proba(evidence[200:])
    found = card._FAMILY.baseline.predict(card._part, rows_of(TABLE[:200]), rows_of(TABLE[200:]))
    np.testing.assert_allclose(found, expected, atol=1e-6)
