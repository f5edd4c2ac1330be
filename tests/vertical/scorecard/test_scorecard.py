import json
import shutil

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import SAMPLES, in_one_process, made_table, parties_of, pooled, split

FEATURES = ["g0", "g1", "h0", "h1", "k0", "k1"]
SCALE = {"base_score": 500, "odds": 4, "pdo": 40}


def table():
    rows = made_table(600).assign(h_constant=1)
    rows.loc[::5, "h0"] = np.nan
    return rows


@pytest.fixture(scope="module")
def card():
    settings = {"bins": 4, "binning": "quantile", "min_iv": 0, **SCALE}
    return in_one_process(vfl.HeteroScorecard, parties_of(table(), 2), **settings)


def looked_up(card, rows, field="points"):
    """As a reader would use the printed tables."""
    found = pd.DataFrame(index=rows.index)
    for (party, column, text), value in card.points_[field].items():
        inside = rows[column].isna() & text.endswith("missing")
        if text.startswith("("):
            low, high = map(float, text[1 : text.index("]")].split(","))
            inside |= rows[column].between(low, high, "right")
        found.loc[inside, f"{party}: {column}"] = value
    return found


def test_it_is_the_pooled_regression_on_weights_of_evidence_but_for_rounding(card):
    rows, woe = table(), pd.DataFrame()
    for name in FEATURES:
        bins = pd.qcut(rows[name], 4, labels=False).fillna(-1)
        shares = pd.crosstab(bins, rows.y, normalize="columns")
        woe[name] = bins.map(np.log(shares[0] / shares[1]))
    np.testing.assert_allclose(looked_up(card, rows, "woe"), woe, atol=1e-12)
    expected = pooled(woe, rows.y).decision_function(woe)
    np.testing.assert_allclose(card.intercept_ + woe @ card.coef_.to_numpy(), expected, atol=2e-3)
    exact = 500 + 40 * np.log2(np.exp(-expected) / 4)
    assert np.abs(card.predict_points(parties_of(rows, 2)) - exact).max() <= 7 / 2 + 0.1


def test_the_printed_tables_give_the_score_and_the_score_gives_the_odds(card):
    rows, parties = table(), parties_of(table(), 2)
    points = card.predict_points(parties)
    assert points.tolist() == (card.base_points_ + looked_up(card, rows).sum(axis=1)).tolist()
    probabilities = card.predict_proba(parties)
    np.testing.assert_allclose(probabilities[0] / probabilities[1], 4 * 2 ** ((points - 500) / 40))
    missing = card.points_.xs(("bureau", "h0", "missing"))
    assert (missing.rows, missing.event_rate) == pytest.approx((120, rows.y[::5].mean()))


@pytest.mark.parametrize("publishing", [[], ["bureau"], ["bureau", "telco"]])
def test_reasons_are_the_worst_columns_as_far_as_hosts_publish_them(card, publishing):
    rows = table()[:50]
    guest, *hosts = split(rows, 2)
    parties = [vfl.Party("bank", guest, "id")]
    for name, own in zip(["bureau", "telco"], hosts, strict=True):
        publish = ["names", "reasons"] if name in publishing else []
        parties.append(vfl.Party(name, own, "id", publish=publish))
    points = looked_up(card, rows)
    expected = points.filter(regex="|".join(["bank", *publishing])).copy()
    if len(publishing) < 2:
        named = expected.filter(like="bureau").clip(upper=0).sum(axis=1)
        rest = "bureau and telco" + ": other columns" * len(publishing)
        expected[rest] = points.filter(regex="bureau|telco").sum(axis=1) - named
    found = card.reason_codes(parties, 3)
    for (_, row), (_, lost) in zip(found.iterrows(), expected.iterrows(), strict=True):
        worst = lost[lost < 0].sort_values(kind="stable")[:3]
        assert row.filter(like="reason_").tolist() == [*worst.index, "", "", ""][:3]
        assert row.filter(like="points_").tolist() == [*worst, 0, 0, 0][:3]


def test_an_id_that_a_host_lacks_gets_no_points_and_no_reason(card):
    guest, *_ = parties_of(table()[:5], 2)
    with pytest.warns(vfl.DataWarning, match="1 of bank's 5"):
        found = card.reason_codes([guest, *parties_of(table()[1:5], 2)[1:]])
    assert found.isna().all(axis=1).tolist() == [True, False, False, False, False]


def test_a_host_gets_no_counts_that_isolate_a_row_or_hold_one_class():
    rows = made_table(600)[["id", "y", "h0", "k0", "k1"]]
    rows.loc[:99, "h0"] = rows.loc[:100, "k0"] = np.nan
    rows.loc[rows.index[rows.y == 1][-30:], "k1"] = np.nan
    with (
        pytest.warns(vfl.PrivacyWarning, match="merged further bins"),
        pytest.warns(vfl.DataWarning, match=r"missing \((30|101) rows\) with"),
    ):
        card = in_one_process(vfl.HeteroScorecard, parties_of(rows), bins=3, min_iv=0)
    events = (card.points_.rows * card.points_.event_rate).round()
    assert min(events.min(), (card.points_.rows - events).min()) >= 10
    known = pd.get_dummies(looked_up(card, rows, "woe").astype(str)).to_numpy(float)
    assert np.diag(known @ np.linalg.pinv(known)).max() < 0.25


@pytest.mark.parametrize(
    ("settings", "floors", "cause"),
    [
        ({"min_iv": 50}, {}, "No column of bureau's reaches min_iv"),
        ({"min_iv": 0, "binning": "quantile"}, {"rarer_per_column": 20}, "sums of the labels"),
        ({"pdo": 1000}, {}, "pdo must be"),
    ],
)
def test_a_card_that_is_useless_or_would_show_too_much_is_refused(settings, floors, cause):
    parties = parties_of(made_table(), unsafe_floors=floors)
    with pytest.raises(vfl.Error, match=cause):
        in_one_process(vfl.HeteroScorecard, parties, **settings)


def test_a_column_lost_to_a_bin_of_one_class_is_named():
    rows = made_table()[["id", "y"]].assign(h0=lambda table: table.y)
    with (
        pytest.warns(vfl.DataWarning, match="bureau: left out 'x1'"),
        pytest.raises(vfl.Error, match="No column of bureau's"),
    ):
        in_one_process(vfl.HeteroScorecard, parties_of(rows))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("settings", "odds"), 0),
        (("settings", "pdo"), 0),
        (("event_rate",), 2),
        (("classes",), [0]),
        (("card", "points", 0, 0), 10**30),
        (("card", "binnings", 0, "rows", 0), -5),
        (("card", "linear", "encoders", 0, "name"), "another"),
    ],
)
def test_a_damaged_card_is_refused(tmp_path, path, value):
    file = shutil.copytree(SAMPLES / "scorecard-v1", tmp_path / "card") / "guest.json"
    inner = document = json.loads(file.read_text())
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    file.write_text(json.dumps(document))
    with pytest.raises(vfl.Error, match=r"guest\.json"):
        vfl.load(file.parent)


def test_a_screening_of_format_1_opens_whole():
    screening = vfl.load(SAMPLES / "screening-v1").set_params(n_jobs=1)
    stored = pd.read_csv(SAMPLES / "screening-v1/columns.csv", index_col=[0, 1], na_filter=False)
    pd.testing.assert_frame_equal(screening.columns_, stored)
    assert not screening.stability(parties_of(made_table())).any()
