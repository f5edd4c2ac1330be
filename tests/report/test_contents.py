"""What a report says of each kind of model, against plain fits of the same rows."""

import functools

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from tests.report.pages import page_of
from tests.support import (
    SAMPLES,
    banks_of,
    fit,
    in_one_process,
    made_ratings,
    made_table,
    parties_of,
    pooled,
    raters,
)
from vfl._session.recording import recorded_views

TABLE = made_table(520).assign(id=lambda t: "person-" + t.id, g1=lambda t: 1000 * t.g1)
TRAINING, TEST = TABLE[:220], TABLE[220:]
STORED = sorted(path.parent.name for path in SAMPLES.glob("*/guest.json"))
OWN = ["g0", "g1"]
SHOWN = {"abs": 6e-5}
"""Four decimals."""


@functools.cache
def logistic():
    """The host lacks the first 20 of the guest's rows."""
    guest, host = parties_of(TRAINING)[0], parties_of(TRAINING[20:])[1]
    model = fit([guest, host], C=0.05)
    guest.table = TEST  # What becomes of a party after the fit must not reach the report.
    return model


def test_a_classifiers_report_has_its_quality_gain_weights_and_record(tmp_path):
    model, test = logistic(), parties_of(TEST)
    page = page_of(model, tmp_path, test)
    assert {"ROC", "KS", "Calibration", "Lift"} <= set(page.headings)
    joint = model.predict_proba(test)[1].to_numpy()
    alone = pooled(TRAINING[OWN][20:], TRAINING.y[20:], C=0.05).predict_proba(TEST[OWN])[:, 1]
    for name, measure in [("AUC", metrics.roc_auc_score), ("Log-loss", metrics.log_loss)]:
        expected = measure(TEST.y, joint), measure(TEST.y, alone)
        found = page.table("Metrics").loc[name, ["This model", "bank alone", "Difference"]]
        assert [*found.astype(float)] == pytest.approx([*expected, np.subtract(*expected)], **SHOWN)
        assert page.table("Metrics").Verdict[name] == "better"
    found = model.evaluate(test)
    assert list(found.index) == ["roc_auc", "ks", "log_loss"]
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(TEST.y, joint), abs=1e-9)
    events = TEST.y.to_numpy()[np.argsort(-joint)].reshape(10, -1).sum(axis=1)
    assert page.numbers("Bands of prediction", "Events").tolist() == events.tolist()

    for party in ("bank", "bureau"):
        weights = model.coef_[party]
        standardised = weights * TRAINING[weights.index][20:].std(ddof=0)
        for column, expected in [("Weight", weights), ("Standardised", standardised)]:
            assert dict(page.numbers(party, column)) == pytest.approx(dict(expected), rel=1e-3)
        assert all(sentence in page.text for sentence in model.disclosures_[party])
    assert page.facts["Training rows"] == "200 matched, of the guest's 220"
    assert page.facts["Sent between parties"] == f"{model._training.bytes_crossed / 1e6:.1f} MB"
    assert "bureau's server would score with it at once" in page.text
    assert "person-" not in page.source
    assert "optimistic" not in page.text


def test_without_test_rows_nothing_is_scored(tmp_path):
    model = logistic()
    with recorded_views() as views:
        page = page_of(model, tmp_path)
    assert not views
    assert "Quality" not in page.sections
    assert "pass test=" in page.text


def test_doubtful_test_rows_are_counted_at_the_top(tmp_path):
    table = TABLE[180:300].assign(y=lambda t: t.y.mask(t.index >= 295, 7))
    test = [parties_of(table)[0], parties_of(table[15:])[1]]
    with pytest.warns(vfl.DataWarning) as caught:
        page = page_of(logistic(), tmp_path, test)
    assert "5 of 120 test rows have a label that is not one" in str(caught[0].message)
    for caution in [
        "25 of the 100 test rows have ids",
        "5 test rows are left out",
        "15 of the 120",
    ]:
        assert caution in page.text


def test_a_screening_that_saw_the_test_rows_or_took_a_column_from_the_guest_is_flagged(tmp_path):
    guest, host = parties_of(TABLE[220:420].assign(g_twin=lambda t: t.h0))
    screening = in_one_process(vfl.HeteroScreening, [guest, host], bins=3, correlations=False)
    page = page_of(logistic(), tmp_path, parties_of(TABLE[400:460]), screening)
    assert "20 of the 60 test rows have ids that the screening saw" in page.text
    assert "do without 'g_twin'" in page.text


def test_a_loaded_model_says_what_it_lacks(tmp_path):
    logistic().save(tmp_path)
    page = page_of(vfl.load(tmp_path).set_params(n_jobs=1, C=9), tmp_path, parties_of(TEST[:60]))
    assert "Difference" not in page.table("Metrics")
    assert "no gain over the guest alone" in page.text
    assert "no record of its training's time" in page.text
    assert page.facts["Settings"].startswith("C=0.05,")


@pytest.mark.parametrize("sample", [name for name in STORED if "screening" not in name])
def test_every_stored_model_gets_a_report(sample, tmp_path):
    model = vfl.load(SAMPLES / sample)
    page = page_of(model, tmp_path)
    assert page.facts["Estimator"] == type(model).__name__
    assert all(sentence in page.text for seen in model.disclosures_.values() for sentence in seen)


def test_bad_arguments_are_refused_before_any_row_is_scored(tmp_path):
    model, path, (guest, host) = logistic(), tmp_path / "report.html", parties_of(TEST)
    unlabelled = vfl.Party("bank", guest.table, id="id")
    for arguments, cause in [
        ((vfl.HeteroLogisticRegression(), path), "not fitted"),
        ((path, model), "takes a fitted vfl model"),
        ((vfl.load(SAMPLES / "screening-v1"), path), "as screening="),
        ((model, path, [guest, host], model), "takes a HeteroScreening"),
        ((model, path, [guest, host], vfl.HeteroScreening()), "not fitted"),
        ((model, [guest, host]), "then the file to write"),
        ((model, tmp_path, [guest, host]), "it is a folder"),
        ((model, path, TEST), "list of vfl.Party"),
        ((model, path, [unlabelled, host]), "need their true values"),
        ((model, path, [vfl.Party("other", guest.table, "id", "y"), host]), "named 'bank'"),
        ((model, path, parties_of(TEST[:19])), "needs 20 or more"),
        ((model, path, parties_of(TEST.assign(y=1))), "hardly varies"),
        ((model, path, parties_of(TEST.assign(y="yes"))), "not one of the model's classes"),
    ]:
        with recorded_views() as views, pytest.raises(vfl.Error, match=cause):
            vfl.write_report(*arguments)
        assert not views
    assert not path.exists()


def test_several_classes_and_a_guest_with_no_columns(tmp_path):
    table = TABLE.drop(columns=OWN).assign(
        y=np.array(["a", "b", "c"])[np.digitize(TABLE.h0, [0, 1])]
    )
    model, test = fit(parties_of(table[:220]), sigmoid="taylor"), parties_of(table[420:])
    page, chances, labels = page_of(model, tmp_path, test), model.predict_proba(test), table.y[420:]
    title = "AUC of each class against the rest"
    expected = {name: metrics.roc_auc_score(labels == name, chances[name]) for name in "abc"}
    assert dict(page.numbers(title, "This model")) == pytest.approx(expected, **SHOWN)
    assert set(page.numbers(title, "bank alone")) == {0.5}
    confusion = metrics.confusion_matrix(labels, chances.idxmax(axis=1))
    assert page.table("Confusion matrix").astype(int).to_numpy().tolist() == confusion.tolist()
    weights = page.table("bureau, by class").astype(float)
    np.testing.assert_allclose(weights, model.coef_.loc["bureau"], rtol=1e-3)


def test_a_linear_regression_is_compared_with_ridge(tmp_path):
    table = TABLE.assign(y=TABLE.g0 + TABLE.h0 + TABLE.y)
    training, test = table[:220], table[420:]
    model = in_one_process(vfl.HeteroLinearRegression, parties_of(training), alpha=50)
    assert "Standard errors" not in page_of(model, tmp_path).headings
    errors = model.summary().std_error.tolist()
    page = page_of(model, tmp_path, parties_of(test))
    assert page.numbers("Standard errors", "Standard error").tolist() == pytest.approx(
        errors, rel=1e-3
    )
    alone = make_pipeline(StandardScaler(), Ridge(50)).fit(training[OWN], training.y)
    expected = alone.score(test[OWN], test.y)
    assert page.numbers("Metrics", "bank alone")["R²"] == pytest.approx(expected, **SHOWN)
    assert page.table("Metrics").Verdict["RMSE"] == "better"
    assert "Residuals" in page.headings
    assert "Lift" not in page.headings  # Some amounts are negative.


def test_counts_are_measured_by_their_deviance(tmp_path):
    model = vfl.load(SAMPLES / "poisson-v1").set_params(n_jobs=1)
    rows = pd.read_csv(SAMPLES / "poisson-v1/rows.csv")
    rows = pd.concat([rows] * 10).assign(id=lambda t: range(len(t)), y=lambda t: t.id % 4)
    page = page_of(model, tmp_path, parties_of(rows, hosts=len(model._part.hosts)))
    expected = metrics.mean_poisson_deviance(rows.y, rows.score)
    assert float(page.facts["Poisson deviance"]) == pytest.approx(expected, rel=1e-3)
    assert "Lift" in page.headings


def test_a_scorecards_report_has_every_bins_points_and_the_screening(tmp_path):
    card, screening = (vfl.load(SAMPLES / f"{name}-v1") for name in ("scorecard", "screening"))
    rows = made_table(100).assign(k1=lambda t: np.where(t.k1 > 0, "high", "low"))
    test = parties_of(rows, hosts=len(card._part.hosts))
    page = page_of(card.set_params(n_jobs=1), tmp_path, test, screening)
    for party, own in card.points_.groupby("party"):
        table = page.table(f"{party}: points")
        assert table.Bin.tolist() == own.index.get_level_values("bin").tolist()
        assert table.Points.astype(int).tolist() == own.points.tolist()
    assert "If it saw the test rows" in page.text
    weights = dict(page.numbers("bureau: columns", "Weight"))
    assert weights == pytest.approx(dict(card.coef_["bureau"]), rel=1e-3)
    bands = [page.numbers("Bands of prediction", name) for name in ("Mean points", "Rows")]
    assert np.average(bands[0], weights=bands[1]) == pytest.approx(
        card.predict_points(test).mean(), abs=0.5
    )
    for party in ("bank", "bureau"):
        found = page.numbers(f"{party}: screened columns", "IV")
        assert dict(found) == pytest.approx(dict(screening.columns_.iv[party]), **SHOWN)
        assert all(sentence in page.text for sentence in screening.disclosures_[party])


def test_the_guest_alone_may_split_on_columns_that_the_joint_trees_do_without(tmp_path):
    generator = np.random.default_rng(0)
    table = TABLE[["id", "g0", "h0"]].assign(y=(TABLE.h0 > 0).astype(int))
    table["g0"] = (table.y ^ (generator.random(len(table)) < 0.2)).astype(float)
    training, test = table[:220], table[420:]
    settings = {"n_estimators": 1, "max_depth": 1}
    model = in_one_process(vfl.HeteroBoostClassifier, parties_of(training), **settings)
    page = page_of(model, tmp_path, parties_of(test))
    assert dict(page.numbers("bank", "Importance")) == {"g0": 0}
    assert dict(page.numbers("bureau", "Importance")) == {"x1": 1}
    expected = metrics.roc_auc_score(test.y, test.g0)
    assert page.numbers("Metrics", "bank alone")["AUC"] == pytest.approx(expected, **SHOWN)

    with pytest.warns(vfl.DataWarning, match="lacks the gain over bank alone.*'g0'"):
        page = page_of(model, tmp_path, parties_of(test.drop(columns="g0")))
    assert "Difference" not in page.table("Metrics")
    assert "no gain over the guest alone" in page.text


def test_a_horizontal_model_is_measured_on_every_test_partys_rows(tmp_path):
    model = in_one_process(vfl.HomoLogisticRegression, banks_of(made_table(600)))
    test = made_table(100, seed=1)
    page = page_of(model, tmp_path, banks_of(test, 2))
    expected = metrics.roc_auc_score(test.y, model.predict_proba(test)[1])
    assert float(page.facts["AUC"]) == pytest.approx(expected, **SHOWN)
    assert dict(page.numbers("All parties", "Weight")) == pytest.approx(dict(model.coef_), rel=1e-3)
    assert {"Training", "Sent between parties"} <= page.facts.keys()
    assert "alone" not in page.table("Metrics").to_string()


def test_a_rating_model_shows_its_errors_and_no_users_factors(tmp_path):
    ratings = made_ratings(200, 10)
    parties = raters(ratings)
    model = in_one_process(vfl.HeteroSVD, parties, epochs=1, n_factors=2)
    page = page_of(model, tmp_path, parties)
    actual = pd.concat([party.table.stars for party in parties])
    expected = metrics.root_mean_squared_error(actual, model.predict(parties))
    assert float(page.facts["RMSE"]) == pytest.approx(expected, rel=1e-3)
    assert "Variables" not in page.sections
