import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import vfl
from tests.support import fit, made_table, parties_of, split
from vfl._session.recording import recorded_views


def quick_fit(table, **options):
    return fit(parties_of(table, **options), sigmoid="taylor")


def with_host_columns(table, count):
    noise = np.random.default_rng(1).normal(size=(count, len(table)))
    return table.assign(**{f"h_{i}": column for i, column in enumerate(noise)})


@pytest.mark.parametrize(
    ("table", "floor"),
    [
        (made_table(199), "min_rows"),
        (with_host_columns(made_table(209), 17), "rows_per_column"),
        (with_host_columns(made_table(16), 16), "min_rows"),
        (made_table().assign(y=np.arange(400) < 11), "only 11 shared row.*rarer_per_column"),
        (made_table().assign(y=lambda t: [2, *t.y[1:]]), "only 1 shared row.*rarer_per_column"),
    ],
)
def test_below_a_floor_no_column_is_encrypted(table, floor):
    with recorded_views() as views, pytest.raises(vfl.Error, match=floor):
        fit(parties_of(table))
    assert not any(b"paillier/" in crossing.data for crossing in views["bank"])


def test_at_the_floors_training_goes_ahead_with_a_warning():
    table = with_host_columns(made_table(200), 16).assign(y=np.arange(200) < 60)
    with pytest.warns(
        vfl.PrivacyWarning,
        match=r"200 shared rows.* 60 of its rarest.* 20 features.*2,000 rows, including 200 rows",
    ):
        assert len(quick_fit(table).coef_) == 22


@pytest.mark.filterwarnings("error")
def test_well_above_the_floors_there_is_no_warning():
    assert len(quick_fit(made_table(400)).coef_) == 6


def test_the_rarer_count_is_not_for_peers():
    with pytest.raises(vfl.Error) as caught:
        fit(parties_of(made_table().assign(y=np.arange(400) < 11)))
    assert "11" not in caught.value.for_peers


@pytest.mark.parametrize("lowering", [0, 1])
def test_one_party_cannot_lower_the_others_floor(lowering):
    tables = split(made_table(100))
    floors = [{"min_rows": 50} if party == lowering else None for party in (0, 1)]
    parties = [
        vfl.Party("bank", tables[0], "id", "y", unsafe_floors=floors[0]),
        vfl.Party("bureau", tables[1], "id", unsafe_floors=floors[1]),
    ]
    with pytest.raises(vfl.Error, match="privacy floor is 200"):
        fit(parties)


def test_a_guests_sparse_column_is_held_to_the_hosts_floor():
    guest, host = split(made_table().assign(g_one=np.arange(400) < 30))
    parties = [
        vfl.Party("bank", guest, "id", "y", unsafe_floors={"rows_per_value": 1}),
        vfl.Party("bureau", host, "id", unsafe_floors={"rows_per_value": 50}),
    ]
    with pytest.warns(vfl.PrivacyWarning, match="bank: left out 'g_one': fewer than 50"):
        assert fit(parties, sigmoid="taylor").coef_["bank", "g_one"] == 0


def narrow_host(rows, guest_columns, strength=1.0):
    table = made_table(rows, strength=strength).drop(columns=["h1", "k0", "k1"])
    noise = np.random.default_rng(1).normal(size=(guest_columns - 2, rows))
    return table.assign(**{f"g_{i}": column for i, column in enumerate(noise)})


def test_a_job_whose_gradients_would_solve_for_a_hosts_column_is_refused():
    table = narrow_host(300, 20).assign(y=np.arange(300) % 4)
    with pytest.raises(vfl.Error, match="cells_per_sum"):
        fit(parties_of(table))


@pytest.mark.parametrize("model", [vfl.HeteroLogisticRegression, vfl.HeteroPoissonRegression])
@pytest.mark.parametrize("values", [(0, 1), (1, 0), ("no", "yes")])
def test_passes_that_would_solve_for_a_hosts_only_binary_column_are_refused(model, values):
    table = made_table().filter(regex="^[^hk]")
    table["h0"] = np.take(values, np.arange(len(table)) < 30)
    with recorded_views() as views, pytest.raises(vfl.Error, match=r"too sparse.*cells_per_sum"):
        model(n_jobs=1).fit(parties_of(table))
    assert not any(b"paillier/" in crossing.data for crossing in views["bank"] if crossing.received)
    quick_fit(table)


@pytest.mark.full_size
def test_a_poisson_weight_does_not_spell_out_a_rare_count():
    """Without dithering, the passes fix the sum over the 3 rows to about 1e-8."""
    table = made_table(200)[["id", "h0"]].assign(y=(np.arange(200) < 3) * 1)
    x, errors = ((table.h0 - table.h0.mean()) / table.h0.std(ddof=0)).to_numpy(), []
    for _ in range(4):
        model = vfl.HeteroPoissonRegression(alpha=0, n_jobs=1).fit(parties_of(table))
        rates = np.exp(np.ravel(model.coef_)[0] * table.h0.to_numpy())
        errors.append(3 * x @ rates / rates.sum())
    assert 4e-6 < np.std(errors) < 2e-3


def test_a_job_whose_weights_would_solve_for_the_guests_column_is_refused():
    table = with_host_columns(made_table(200), 16).drop(columns="g1").assign(y=np.arange(200) % 3)
    with pytest.raises(vfl.Error, match="cells_per_sum"):
        fit(parties_of(table))


def test_training_stops_before_the_sums_reach_half_a_hosts_cells():
    table = narrow_host(200, 8).assign(y=lambda t: (t.g0 + t.h0 > 0).astype(int))
    with pytest.warns(ConvergenceWarning, match="cells_per_sum allows only 9 passes"):
        passes = fit(parties_of(table), C=100).n_iter_[0]
    assert passes * 10 + 9 <= 200 / 2


def test_a_column_that_isolates_a_row_together_with_the_label_is_left_out():
    table = made_table().assign(g_leak=lambda t: t.y ^ (t.index == 5))
    with pytest.warns(vfl.PrivacyWarning, match="'g_leak' .leverage 1.00.*left out"):
        assert quick_fit(table).coef_["bank", "g_leak"] == 0


def test_a_class_weighted_sum_over_one_row_is_refused():
    rows = np.arange(400)
    table = made_table().assign(y=rows % 3, g_rare=(rows < 60) & (rows % 3 > 0) | (rows == 0))
    with pytest.raises(vfl.Error, match="one row dominates a sum"):
        fit(parties_of(table), sigmoid="taylor", class_weight="balanced")


def test_disclosures_say_when_a_score_gives_the_hosts_column_away():
    assert "gives away" in str(quick_fit(narrow_host(400, 2)).disclosures_["bank"])
    assert "gives away" not in str(quick_fit(made_table()).disclosures_["bank"])


def test_both_parties_together_can_lower_a_floor():
    assert len(quick_fit(made_table(100), unsafe_floors={"min_rows": 50}).coef_) == 6
    with pytest.raises(vfl.Error, match="unknown field `rows`"):
        parties_of(made_table(), unsafe_floors={"rows": 50})


def test_missing_indicators_give_way_to_the_floors():
    table = with_host_columns(made_table(200), 8)
    hosts = [name for name in table if name[0] in "hk"]
    table[hosts] = table[hosts].mask(np.random.default_rng(2).random((200, 12)) < 0.15)
    table.loc[:20, "g0"] = np.nan
    with pytest.warns(vfl.PrivacyWarning, match="bureau: .* but get no missing indicators"):
        features = quick_fit(table).coef_.index
    assert [name for _, name in features if "missing" in name] == ["g0 is missing"]


def test_too_many_categories_are_named_but_not_to_peers():
    table = made_table(300).assign(h_town=[f"t{row % 30}" for row in range(300)])
    with pytest.raises(vfl.Error, match=r"rows_per_column.*'h_town' \(30\)") as caught:
        quick_fit(table)
    assert "h_town" not in caught.value.for_peers


def test_no_feature_rests_on_fewer_than_10_rows():
    rows = np.arange(400)
    table = made_table().assign(
        h_sparse=np.where(rows < 9, 5.0, 1.0),
        h_enough=np.where(rows > 389, 5.0, 1.0),
        h_name=[f"name {row}" for row in rows],
        h_kind=np.where(rows < 9, "rare", np.where(rows % 3, "a", "b")),
        h_missing=np.where(rows < 9, np.nan, rows % 17),
        h_ticked=np.where(rows % 5, np.nan, 1.0),
    )
    with pytest.warns(vfl.PrivacyWarning, match="left out 'h_sparse', 'h_name'"):
        weights = quick_fit(table).coef_["bureau"]
    used = [name for name in weights.index[weights != 0] if name.startswith("h_")]
    assert used == ["h_enough", "h_kind=a", "h_kind=b", "h_missing", "h_ticked is missing"]


def test_a_dominating_value_is_clipped_for_training_and_prediction():
    table = made_table()
    table.loc[0, "h0"] = 1e6
    with pytest.warns(vfl.PrivacyWarning, match=r"bureau: one row dominates column 'h0'.*clipped"):
        model = quick_fit(table)
    tenth_largest = table.assign(h0=table.h0.clip(upper=table.h0.nlargest(10).iloc[-1]))
    assert model.predict_proba(parties_of(table)).equals(
        model.predict_proba(parties_of(tenth_largest))
    )


def test_a_row_that_only_a_combination_exposes_costs_a_column():
    table = made_table().assign(g_copy=lambda t: t.g0 + 0.01 * (t.index == t.g0.abs().argmin()))
    with pytest.warns(vfl.PrivacyWarning, match="leverage 1.00.*left out"):
        weights = quick_fit(table).coef_["bank"]
    assert (weights[["g0", "g_copy"]] == 0).sum() == 1


@pytest.mark.filterwarnings("ignore:.*one row dominates", "ignore:.*nearly repeats")
def test_the_same_columns_are_left_out_whatever_the_row_order():
    table = made_table(300)
    table["h_two"] = table.h0 + table.h1 + (table.index == 1)
    table["h_three"] = table.h0 + table.h1 + table.k0 + (table.index == 2)
    fits = [quick_fit(table.sample(frac=1, random_state=seed)).coef_ for seed in range(8)]
    [left_out] = {tuple(weights.index[weights == 0]) for weights in fits}
    assert left_out


def test_a_high_leverage_is_warned_of_and_left_alone():
    table = made_table()
    table.loc[0, "g1"] = 30
    with pytest.warns(vfl.PrivacyWarning, match=r"bank: .*'g1' \(leverage 0.6.*logarithm"):
        assert quick_fit(table)._part.linear.encoders[1].clip is None


def test_a_host_with_nothing_to_offer_is_named():
    with pytest.raises(vfl.Error, match="bureau has no column"):
        quick_fit(made_table().assign(h0=1, h1=1, k0=1, k1=1))
