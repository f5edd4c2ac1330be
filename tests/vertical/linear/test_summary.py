"""`summary`, against statsmodels on the joined table."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import vfl
from tests.support import SAMPLES, fit, in_one_process, made_table, parties_of
from vfl._audit.watching import watching
from vfl._base.floors import Floors
from vfl._cli import credit
from vfl._vertical.job.estimates import Estimates
from vfl._vertical.linear.inference import exposed_rows
from vfl._vertical.linear.inference.exposed_rows import rows_to_leave_out
from vfl._vertical.linear.inference.hessian import SharedColumns
from vfl._vertical.mpc.sigmoid import SlopeSeries, coarse_bound
from vfl_crypto import shares

FIGURES = ["std_error", "p_value", "ci_low", "ci_high"]


def mixed_table():
    """Columns far from zero and of other sizes, and text at both parties."""
    table, generator = made_table(), np.random.default_rng(5)
    kinds = {name: generator.choice(list("abc"), 400, p=[0.5, 0.3, 0.2]) for name in ("gt", "ht")}
    return table.assign(g0=1e4 * table.g0 + 3e4, h1=table.h1 / 50 + 0.1, **kinds)


def regression_table():
    table = mixed_table()
    noise = np.random.default_rng(6).normal(size=len(table))
    return table.assign(y=700 + 40 * (table.g1 - table.h0 + (table.ht == "b") + noise))


def design(table):
    columns = table.drop(columns=["id", "y"])
    dummies = pd.get_dummies(columns, prefix_sep="=", drop_first=True, dtype=float)
    return dummies.assign(**{"(intercept)": 1.0})


def least_squares(table, hosts=1, **settings):
    settings = {"alpha": 0, **settings}
    return in_one_process(vfl.HeteroLinearRegression, parties_of(table, hosts), **settings)


def assert_matches(summary, plain, names=None):
    names = plain.params.index if names is None else names
    found, errors = summary.droplevel("party").loc[names], plain.bse[names]
    np.testing.assert_allclose(found.std_error, errors, rtol=1e-3)
    np.testing.assert_allclose(found.iloc[:, 2], plain.tvalues[names], atol=0.01)
    np.testing.assert_allclose(found.p_value, plain.pvalues[names], atol=5e-3)
    ends = found[["ci_low", "ci_high"]].to_numpy() - plain.conf_int().loc[names]
    assert ends.abs().div(errors, axis=0).max(axis=None) < 0.01


@pytest.fixture(scope="module")
def linear():
    return least_squares(regression_table())


@pytest.mark.parametrize("sizes", [(3, 4), (2, 60), (25, 30, 3)])
def test_the_series_gives_the_sigmoids_slope(sizes):
    scores = np.random.default_rng(0).uniform(-1, 1, (len(sizes), 2000)) * np.c_[list(sizes)]
    series = SlopeSeries(SlopeSeries.bound_for([*map(coarse_bound, scores)]))
    own, *others = map(series.phases, scores)
    found = (series.guest_factors(own) * series.host_factors(shares.add(*others))).sum(axis=1)
    probabilities = expit(scores.sum(axis=0))
    assert np.abs(found - 4 * probabilities * (1 - probabilities)).max() < 2 * series.ERROR


def test_a_logistic_regression_matches_statsmodels():
    table = mixed_table()
    model = fit(parties_of(table), C=np.inf)
    with pytest.raises(vfl.Error, match=r"too few cells .* for a summary"):
        model.summary(parties_of(table, unsafe_floors={"cells_per_sum": 15}))
    summary = model.summary()
    assert summary.columns.tolist() == ["coef", "std_error", "z", *FIGURES[1:], "note"]
    assert_matches(summary, sm.Logit(table.y, design(table)).fit(disp=0))
    reference = summary.loc["bureau", "ht=a"]
    assert (reference.coef, reference.note) == (0, "reference value")
    assert reference[FIGURES].isna().all()


def rare_pair(rows=400):
    """Two binary columns that meet in the first row alone."""
    at = np.arange(rows)
    return made_table(rows).assign(g0=1.0 * (at % 5 == 0), g1=1.0 * ((at % 5 == 1) | (at == 0)))


@pytest.mark.full_size
def test_the_only_row_with_a_pair_of_values_is_kept_out_of_the_hessian():
    table, opened = rare_pair(200)[["id", "y", "g0", "g1", "h0"]], []
    model = fit(parties_of(table), C=np.inf)
    with (
        watching((SharedColumns, "hessian"), opened.append),
        pytest.warns(vfl.PrivacyWarning, match="leaves out 1 row"),
    ):
        summary = model.summary().droplevel("party")
    columns = design(table)
    probabilities = sm.Logit(table.y, columns).fit(disp=0).predict()
    weights = (probabilities * (1 - probabilities))[1:]
    [hessian] = [call.result for call in opened if call.party is None]
    assert hessian[0, 0] == pytest.approx(4 * weights.sum(), abs=0.05)
    rest = columns.to_numpy()[1:]
    expected = np.sqrt(np.diag(np.linalg.inv(rest.T * weights @ rest)))
    np.testing.assert_allclose(summary.std_error[columns.columns], expected, rtol=1e-3)
    assert "left out for privacy" in summary.note["g0"] and not summary.note["h0"]


def test_exposed_rows_are_left_out_or_refuse_the_summary(monkeypatch):
    pair = rare_pair()[["g0", "g1"]].to_numpy()
    with pytest.warns(vfl.PrivacyWarning, match="leaves out 1 row"):
        left_out, _ = rows_to_leave_out("bank", pair, Floors(), counts=False)
    assert left_out.nonzero()[0].tolist() == [0]
    assert not rows_to_leave_out("bank", pair[:, :0], Floors(), counts=True)[0].any()
    wide = np.random.default_rng(0).normal(size=(200, 19))  # More products than rows.
    for columns, counts in [(pair, True), (wide, False)]:
        with pytest.raises(vfl.Error, match="would show their scores"):
            rows_to_leave_out("bank", columns, Floors(), counts=counts)
        left_out, _ = rows_to_leave_out("bank", columns, Floors(max_leverage=1), counts=counts)
        assert not left_out.any()
    monkeypatch.setattr(exposed_rows, "MAX_PRODUCTS", 5)
    with pytest.raises(vfl.Error, match="at most 5 can be checked"):
        rows_to_leave_out("bank", pair, Floors(), counts=False)


def test_for_a_remote_host_a_row_of_over_half_a_sum_is_left_out_or_reported():
    column = np.r_[6.5, np.random.default_rng(0).normal(size=399)][:, None]
    for counts, remote, dropped in (False, False, []), (False, True, [0]), (True, True, []):
        with pytest.warns(vfl.PrivacyWarning):
            found = rows_to_leave_out("bank", column, Floors(), counts=counts, remote=remote)
        assert (found[0].nonzero()[0].tolist(), found[1]) == (dropped, not dropped)


@pytest.mark.full_size
def test_the_credit_job_loses_one_row():
    own = credit.bank_and_bureau(credit.training_and_test()[0])[0]
    columns = own.drop(columns=[credit.ID, credit.LABEL]).to_numpy(float)
    with pytest.warns(vfl.PrivacyWarning):
        assert rows_to_leave_out("bank", columns, Floors(), counts=False)[0].sum() == 1


def test_a_linear_regression_matches_statsmodels(linear):
    plain = sm.OLS(regression_table().y, design(regression_table())).fit()
    assert_matches(linear.summary(), plain)
    narrow = linear.summary(confidence=0.5).loc["bureau", "h0"]
    assert [narrow.ci_low, narrow.ci_high] == pytest.approx(plain.conf_int(0.5).loc["h0"], 1e-4)
    assert narrow.t < 0


@pytest.mark.parametrize("hosts", [1, pytest.param(2, marks=pytest.mark.full_size)])
def test_a_poisson_regression_matches_statsmodels(hosts):
    table, generator = made_table(), np.random.default_rng(7)
    years = generator.uniform(0.2, 3, len(table))
    table["y"] = generator.poisson(years * np.exp(1 + 0.3 * (table.g0 - table.h0 + table.k1)))
    parties = parties_of(table.assign(g_years=years), hosts)
    model = in_one_process(vfl.HeteroPoissonRegression, parties, alpha=0, exposure="g_years")
    plain = sm.GLM(table.y, design(table), sm.families.Poisson(), exposure=years).fit()
    assert_matches(model.summary(), plain)
    assert ("colluded" in model.disclosures_["bureau"][-1]) == (hosts > 1)


@pytest.mark.full_size
def test_each_of_three_classes_gets_the_hessian_of_its_own_output():
    table = made_table(strength=0.5)[["id", "y", "g0", "h0"]]
    table["y"] = np.where(table.index % 3, table.y.map({0: "low", 1: "high"}), "mid")
    parties = parties_of(table)
    model = fit(parties, C=0.2)
    summary, columns = model.summary(), design(table).to_numpy()
    for label in model.classes_:
        probabilities = expit(columns @ [*model.coef_[label], model.intercept_[label]])
        hessian = columns.T * probabilities * (1 - probabilities) @ columns
        expected = np.roll(np.sqrt(np.diag(np.linalg.inv(hessian))), 1)
        np.testing.assert_allclose(summary.loc[label].std_error, expected, rtol=1e-4)


def test_collinear_columns_get_a_note_and_no_figure_and_the_others_keep_theirs():
    table = regression_table()
    copies = table.assign(h_copy=2 * table.h1, k_copy=table.g1, k_constant=3.0)
    summary = least_squares(copies, 2).summary()
    notes = summary.note.droplevel("party")
    assert notes[["h1", "h_copy"]].str.contains("its party's other columns").all()
    assert notes[["g1", "k_copy"]].str.contains("across parties").all()
    assert notes["k_constant"] == "constant or left out"
    assert summary[FIGURES].isna().eq(summary.note != "", axis=0).all(axis=None)
    plain = sm.OLS(table.y, design(table)).fit()
    assert_matches(summary, plain, plain.params.index.drop(["h1", "g1"]))


def test_a_weight_that_the_penalty_decides_gets_no_figure():
    table = regression_table()
    summary = least_squares(table, alpha=40).summary().droplevel("party")
    assert "refit with less" in summary.note["ht=c"] and np.isnan(summary.p_value["ht=c"])
    assert summary.note["h0"].endswith("standard errors") and summary.p_value["h0"] < 1e-9


def test_a_label_that_the_columns_give_exactly_is_refused():
    table = made_table().assign(y=lambda t: t.g0 - t.h0)
    with pytest.raises(vfl.Error, match="no error to estimate"):
        least_squares(table).summary()


def test_a_loaded_model_takes_its_training_tables_and_no_others(linear, tmp_path):
    expected = linear.summary()
    linear.save(tmp_path)
    loaded, table = vfl.load(tmp_path).set_params(n_jobs=1), regression_table()
    assert all("For a summary" in seen[-1] for seen in loaded.disclosures_.values())
    with pytest.raises(vfl.Error, match=r"Call summary\(\[guest, host\]\)"):
        loaded.summary()
    for changed in [table[1:], table.assign(h0=table.h0 + 1e-3), table.assign(y=table.y + 5)]:
        with pytest.raises(vfl.Error, match="not the ones that the model was trained on"):
            loaded.summary(parties_of(changed))
    pd.testing.assert_frame_equal(loaded.summary(parties_of(table[::-1])), expected, rtol=1e-3)
    assert loaded.disclosures_ == linear.disclosures_


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"l1_ratio": 0.5}, "an L1 penalty chose"),
        ({"sigmoid": "taylor"}, "approximate"),
        ({"class_weight": "balanced"}, "with class weights"),
    ],
)
def test_settings_that_have_no_sound_errors_are_refused_with_the_reason(settings, reason):
    model = vfl.load(SAMPLES / "model-v1")
    for name, value in {"sigmoid": "exact", "class_weight": None, **settings}.items():
        setattr(model._part.settings, name, value)
    with pytest.raises(vfl.Error, match=reason):
        model.summary()


def test_a_fit_that_has_not_converged_is_refused_after_loading_too(tmp_path):
    with warnings.catch_warnings(action="ignore"):
        fit(parties_of(made_table(200)), max_iter=1).save(tmp_path)
    with pytest.raises(vfl.Error, match="has not converged"):
        vfl.load(tmp_path).summary(parties_of(made_table(200)))


def test_a_stored_summary_of_format_1_is_read():
    table = Estimates.read(SAMPLES / "summary-v1" / "part.summary").tables()
    assert table.loc["h0", ["coef", "std_error", "z"]].tolist() == [0.5, 0.25, 2]
    assert table.p_value["h0"] == pytest.approx(0.0455, 1e-3) and np.isnan(table.z["ht=a"])


@pytest.mark.full_size
def test_a_scorecard_matches_statsmodels_on_its_weights_of_evidence():
    table = made_table()[["id", "y", "g0", "h0"]]
    card = in_one_process(vfl.HeteroScorecard, parties_of(table), C=np.inf, bins=4)
    columns = {name: table[name].to_numpy() for name in ("g0", "h0")}
    woe = card._part.design(columns) | card._host_parts["bureau"].design(columns)
    assert_matches(card.summary(), sm.Logit(table.y, design(table.assign(**woe))).fit(disp=0))
