import copy

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from statsmodels.stats.outliers_influence import variance_inflation_factor

import vfl
from tests.support import in_one_process, made_table, parties_of

NUMBERS = ["g0", "g1", "g2", "h0", "h1", "k0", "k1"]


def awkward_table():
    table = made_table(600)
    table.loc[::7, "h0"] = np.nan
    table.insert(4, "g2", table.k1 + 0.1 * table.g0**2)
    table.insert(5, "h_empty", np.nan)
    table.insert(7, "h_constant", 1)
    table["k_text"] = np.select([table.k0 > 0.7, table.k0 > -0.7], ["high", "mid"], "")
    return table


def published(table, hosts=2):
    return parties_of(table, hosts, publish=["names"])


def plain_bins(column):
    if column.nunique() <= 4:
        return column.astype(object).fillna("")
    return pd.qcut(column, 4, labels=False).fillna(-1)


@pytest.fixture(scope="module")
def fitted():
    return in_one_process(vfl.HeteroScreening, published(awkward_table()), bins=4, min_iv=1e-3)


@pytest.fixture
def screening(fitted):
    return copy.deepcopy(fitted)


def test_information_values_are_the_plain_ones_and_stay_with_their_columns(screening):
    table, found = awkward_table(), screening.columns_.droplevel("party")
    assert set(found.index) == set(table.columns) - {"id", "y"}
    for name in found.index:
        shares = pd.crosstab(plain_bins(table[name]), table.y, normalize="columns")
        expected = ((shares[0] - shares[1]) * np.log(shares[0] / shares[1])).sum()
        assert found.iv[name] == pytest.approx(expected, abs=1e-12)
    missing = screening.bins_.xs(("bureau", "h0", "missing"))
    assert (missing.rows, missing.events) == (len(table[::7]), table.y[::7].sum())


def test_correlations_and_inflation_are_the_plain_ones(screening):
    numbers = awkward_table()[NUMBERS]
    numbers = numbers.fillna(numbers.median())
    assert screening.correlations_.index.get_level_values("column").tolist() == NUMBERS
    np.testing.assert_allclose(screening.correlations_, numbers.corr(), atol=1e-6, rtol=0)
    design = numbers.assign(one=1).to_numpy()
    expected = [variance_inflation_factor(design, at) for at in range(len(NUMBERS))]
    np.testing.assert_allclose(screening.columns_.vif.dropna(), expected, rtol=1e-5)


def test_the_selection_follows_its_limits_with_no_new_job(screening):
    def left_out():
        table = screening.columns_.droplevel("party")
        return table.reason[~table.selected].to_dict()

    copies = screening.columns_.iv.droplevel("party")[["g2", "k1"]]
    useless = dict.fromkeys(["h_empty", "h_constant"], "low information value")
    kept = {"g2": "bank: g2", "k1": "telco: k1"}[copies.idxmax()]
    assert left_out() == useless | {copies.idxmin(): f"correlated with {kept}"}
    screening.set_params(max_correlation=1)
    assert left_out() == useless | {copies.idxmin(): "inflates variance"}
    screening.set_params(max_vif=np.inf)
    assert left_out() == useless


def test_transform_keeps_the_selected_columns_and_leaves_out_a_host_with_none(screening):
    parties = published(awkward_table().rename(columns={"h1": "h1 "}))
    drop = [("bank", "g2"), *(("telco", name) for name in ("k0", "k1", "k_text"))]
    chosen = screening.transform(parties, drop=drop)
    assert [list(p.table) for p in chosen] == [["id", "y", "g0", "g1"], ["id", "h0", "h1 "]]
    with pytest.raises(vfl.Error, match="not 'h1'"):
        screening.transform(parties, drop=["h1"])
    with pytest.raises(vfl.Error, match="not None"):
        screening.transform(parties, drop=None)
    with pytest.raises(vfl.Error, match="No host's column is selected"):
        screening.set_params(min_iv=50).transform(parties)


def test_stability_is_the_plain_index_and_sees_missing_values_that_training_lacked(screening):
    then = awkward_table()
    now = then.assign(k0=then.k0 + 0.5, h1=then.h1.mask(then.index < 60))
    found = screening.stability(published(now)).droplevel("party")
    edges = [-np.inf, *then.k0.quantile([0.25, 0.5, 0.75]), np.inf]
    old, new = (pd.cut(t.k0, edges).value_counts(normalize=True) for t in (then, now))
    assert found["k0"] == pytest.approx(((new - old) * np.log(new / old)).sum(), abs=5e-3)
    assert found["h1"] > 0.25
    assert not found.drop(["k0", "h1"]).any()
    with pytest.raises(vfl.Error, match="min_rows"):
        screening.stability(published(now[:199]))


def test_a_screening_is_saved_with_its_latest_limits(screening, tmp_path):
    screening.set_params(min_iv=0.15, max_vif=np.inf).save(tmp_path)
    loaded = vfl.load(tmp_path)
    assert clone(loaded).get_params() == screening.get_params() | {"n_jobs": None}
    assert loaded.columns_.equals(screening.columns_)
    assert loaded.bins_.equals(screening.bins_)


def test_hosts_columns_have_aliases_and_a_party_needs_no_numbers():
    table = awkward_table()[["id", "y", "h_empty", "h1", "k_text"]]
    screening = in_one_process(vfl.HeteroScreening, parties_of(table, 2), binning="monotone")
    assert list(screening.columns_.index) == [("bureau", "x1"), ("bureau", "x2"), ("telco", "x1")]
    assert screening.correlations_.to_numpy() == pytest.approx(np.ones((1, 1)))
    assert screening.bins_.event_rate.xs(("bureau", "x2")).is_monotonic_decreasing


def test_tiny_numbers_are_correlated_and_traps_in_the_data_are_named():
    plain = made_table()
    table = plain[["id", "g0"]].assign(
        y=np.where(plain.y, "bad", "good"), h0=plain.h0 * 1e-200, h_town="town " + plain.id
    )
    with (
        pytest.warns(vfl.DataWarning, match="the event is 'good'"),
        pytest.warns(vfl.DataWarning, match="'h_town' cannot be cut into two bins"),
    ):
        screening = in_one_process(vfl.HeteroScreening, parties_of(table))
    np.testing.assert_allclose(screening.correlations_, plain[["g0", "h0"]].corr(), atol=1e-6)


def test_a_few_events_are_refused_even_against_one_column():
    table = made_table()[["id", "h0"]].assign(y=np.arange(400) < 9)
    with pytest.raises(vfl.Error, match="rows_per_value"):
        in_one_process(vfl.HeteroScreening, parties_of(table))


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        (np.arange(400) % 3, {}, "has 3 values"),
        (np.arange(400) < 11, {}, "rarer_per_column"),
        (np.zeros(400, int), {}, "needs at least 2"),
        (np.arange(400) % 2, {"bins": 1}, "bins must be"),
    ],
)
def test_an_unusable_label_or_setting_is_refused(labels, settings, cause):
    with pytest.raises(vfl.Error, match=cause):
        in_one_process(vfl.HeteroScreening, parties_of(made_table().assign(y=labels)), **settings)
