import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import in_one_process, made_ratings, made_table, parties_of, raters
from vfl._vertical.svd.training import LocalModel

RATINGS = made_ratings(100, 90)
HELD_OUT = np.random.default_rng(0).random(len(RATINGS)) < 0.3
TRAINING, TEST = RATINGS[~HELD_OUT], RATINGS[HELD_OUT]
SETTINGS = {"n_factors": 3, "learning_rate": 0.05, "alpha": 0.02, "random_state": 0}


def fitted(parties, **settings):
    return in_one_process(vfl.HeteroSVD, parties, **SETTINGS | settings)


def error(model, parties):
    truth = pd.concat([party.table.stars for party in parties])
    return np.sqrt(np.square(model.predict(parties).to_numpy() - truth).mean())


@pytest.mark.filterwarnings("ignore:.*no rating for in training")
@pytest.mark.parametrize(("count", "implicit"), [(2, False), (3, True)])
def test_sharing_users_beats_training_alone(count, implicit):
    training, floors = TRAINING[::3], {"unsafe_floors": {"rows_per_value": 1}}
    together = fitted(raters(training, count, **floors), implicit=implicit)

    def apart(table):
        """Parties that have one user in common learn nothing from each other of the rest."""
        renamed = table.user + "-" + (table.item % count).astype(str)
        return raters(table.assign(user=renamed.mask(table.user == "u0", "u0")), count)

    alone = error(fitted(apart(training), implicit=implicit), apart(TEST))
    assert error(together, raters(TEST, count)) < 0.8 * alone


def test_shared_users_get_the_average_weighted_by_their_ratings_and_others_stay_local(monkeypatch):
    local = {}

    def descend(self, epoch, descend=LocalModel.descend):
        bounded = descend(self, epoch)
        local[len(self.ratings.users)] = self.factors.users.copy()
        return bounded

    monkeypatch.setattr(LocalModel, "descend", descend)
    parties = raters(TRAINING[(TRAINING.user != "u7") | (TRAINING.item % 2 == 0)])
    model = fitted(parties, epochs=2)
    users = model.user_factors_
    own = [pd.DataFrame(local[len(users.loc[p.name])], users.loc[p.name].index) for p in parties]
    counts = [party.table.user.value_counts() for party in parties]
    total = own[0].mul(counts[0], axis=0) + own[1].mul(counts[1], axis=0)
    expected = total.div(counts[0] + counts[1], axis=0).dropna()
    assert len(expected) == 99
    for party in parties:
        np.testing.assert_allclose(users.loc[party.name].loc[expected.index], expected, atol=1e-9)
    np.testing.assert_array_equal(users.loc["bank", "u7"], own[0].loc["u7"])
    assert "work out bureau's counts and user factors" in " ".join(model.disclosures_["bank"])


def test_a_party_adds_nothing_for_a_user_with_few_ratings_there():
    few = TRAINING.groupby(["user", TRAINING.item % 2]).cumcount() < 9
    thin = TRAINING[
        few | (TRAINING.user != "u1") & ((TRAINING.user != "u2") | (TRAINING.item % 2 == 0))
    ]
    other = thin.assign(stars=thin.stars.mask(thin.item % 2 == 1, 6 - thin.stars))
    first, second = (fitted(raters(t), epochs=1).user_factors_.loc["bank"] for t in (thin, other))
    assert (first == second).all(axis=1).pipe(lambda same: set(same.index[same])) == {"u1", "u2"}


def test_a_seed_repeats_the_model_whatever_the_order_of_rows_or_the_scale_of_ratings():
    first = fitted(raters(TRAINING), epochs=3).predict(raters(TEST))
    assert fitted(raters(TRAINING[::-1]), epochs=3).predict(raters(TEST)).equals(first)
    percent = TRAINING.assign(stars=TRAINING.stars * np.where(TRAINING.item % 2, 20, 1))
    assert error(fitted(raters(percent)), raters(TEST)[:1]) < 0.35


def test_prediction_needs_no_rating_and_an_unknown_pair_gets_the_mean_with_a_warning():
    bank, _ = parties = raters(TRAINING)
    model = fitted(parties, epochs=1)
    pairs = pd.DataFrame({"user": ["new", "u1"], "item": ["999", " 2"]})
    with pytest.warns(vfl.DataWarning, match="1 of 2 rows have a user or an item"):
        found = model.predict(vfl.Party("bank", pairs, "user", item="item"))
    assert found.index.names == ["user", "item"]
    assert found.iloc[0] == pytest.approx(bank.table.stars.mean())
    with pytest.raises(vfl.Error, match="not 'telco'"):
        model.predict(raters(TEST, 3))


def test_a_diverging_run_stops_with_advice():
    with pytest.raises(vfl.Error, match=r"diverged.*Lower learning_rate"):
        fitted(raters(TRAINING), learning_rate=1000, alpha=0, n_factors=50)


def test_ratings_and_tables_are_not_mistaken_for_each_other():
    bank, bureau = raters(TRAINING)
    with pytest.raises(vfl.Error, match="bureau: a rating model needs Party"):
        fitted([bank, parties_of(made_table(10))[1]])
    for use in (vfl.align, vfl.HeteroFMRegressor().fit):
        with pytest.raises(vfl.Error, match="holds ratings"):
            use([bank, bureau])
    with pytest.raises(vfl.Error, match=r"1 row\(s\) repeat an earlier id in 'user', 'item'"):
        raters(pd.concat([TRAINING, TRAINING[:1]]))
    with pytest.raises(vfl.Error, match="'stars' is missing in 1 row"):
        fitted(raters(TRAINING.assign(stars=[np.nan, *TRAINING.stars[1:]])))
    with pytest.raises(vfl.Error, match="shares no id"):
        fitted([bank, raters(TRAINING.assign(user=TRAINING.user + "x"))[1]])
