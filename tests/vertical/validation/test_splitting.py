"""`train_test_split`."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.support import made_table, parties_of, split

TABLE = made_table(400)


def ids(party):
    return set(party.table["id"])


def halves(parties, **options):
    return vfl.train_test_split(parties, n_jobs=1, **options)


def test_the_shared_rows_are_split_alike_at_every_party():
    bank, bureau, telco = split(TABLE, hosts=2)
    parties = [
        vfl.Party("bureau", bureau[bureau.index >= 40], "id"),
        vfl.Party("bank", bank, "id", "y"),
        vfl.Party("telco", telco[telco.index < 360], "id"),
    ]
    train, test = halves(parties, test_size=0.2, stratify=True, random_state=0)
    assert [party.name for party in train] == ["bureau", "bank", "telco"]
    assert all(ids(p) == ids(part[0]) for part in (train, test) for p in part)
    assert (len(ids(train[0])), len(ids(test[0]))) == (256, 64)
    assert ids(train[0]) | ids(test[0]) == set(TABLE["id"][40:360])
    assert abs(test[1].table["y"].sum() - 0.2 * TABLE["y"][40:360].sum()) <= 1
    kept = bank[bank["id"].isin(ids(test[1]))].reset_index(drop=True)
    pd.testing.assert_frame_equal(test[1].table, kept)


@pytest.mark.parametrize("stratify", [None, True])
def test_a_seed_repeats_the_split_whatever_the_order_of_the_tables(stratify):
    def chosen(table, seed):
        parties = parties_of(table[table.index < 120])
        return ids(halves(parties, random_state=seed, stratify=stratify)[1][0])

    first = chosen(TABLE, 3)
    assert first == chosen(TABLE.sample(frac=1, random_state=1), 3)
    assert first != chosen(TABLE, 4)
    assert chosen(TABLE, None) != chosen(TABLE, None)


def test_a_host_that_knows_the_seed_and_all_labels_but_two_cannot_replay_a_stratified_split():
    guessed = TABLE.copy()
    guessed.loc[[TABLE["y"].idxmin(), TABLE["y"].idxmax()], "y"] = [1, 0]
    real, replayed = (
        ids(halves(parties_of(table), random_state=0, stratify="y")[1][0])
        for table in (TABLE, guessed)
    )
    assert len(real & replayed) < 45  # Of 100. Chance gives 25.


def test_labels_few_enough_to_search_for_are_not_split_repeatably():
    parties = parties_of(TABLE.assign(y=(TABLE.index < 6).astype(int))[:100])
    with pytest.warns(vfl.PrivacyWarning, match="drawn afresh"):
        first, second = (halves(parties, random_state=0, stratify=True)[1][0] for _ in range(2))
    assert ids(first) != ids(second)


def test_strata_may_be_a_series_in_another_order():
    bands = (TABLE["g0"] > 1).sample(frac=1, random_state=0)
    _, test = halves(parties_of(TABLE), test_size=0.5, stratify=bands)
    assert abs((test[0].table["g0"] > 1).sum() - bands.sum() / 2) <= 0.5


def test_without_shuffling_the_last_rows_are_held_out_unless_that_shows_the_label():
    _, test = halves(parties_of(TABLE), test_size=50, shuffle=False)
    assert ids(test[1]) == set(TABLE["id"][-50:])
    with pytest.raises(vfl.Error, match="may be sorted by it"):
        halves(parties_of(TABLE.sort_values("y")), shuffle=False)


def test_a_table_sorted_by_a_target_that_is_mostly_zero_is_refused_too():
    claims = TABLE.assign(y=(TABLE["g0"] - 1).clip(lower=0))
    assert (claims["y"] == 0).mean() > 0.75
    halves(parties_of(claims), shuffle=False)
    with pytest.raises(vfl.Error, match="may be sorted by it"):
        halves(parties_of(claims.sort_values("y")), shuffle=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"test_size": 0}, "test_size must be a fraction"),
        ({"test_size": "0.2"}, "test_size must be a fraction"),
        ({"train_size": np.nan}, "train_size must be a fraction"),
        ({"test_size": 400}, "400 rows cannot be split"),
        ({"test_size": 0.6, "train_size": 0.6}, "cannot be split"),
        ({"random_state": -1}, "random_state must be"),
        ({"stratify": "absent"}, "lacks 'absent'"),
        ({"stratify": [0, 1]}, "a value for each of its 400 rows"),
        ({"stratify": "g0"}, "in one shared row alone"),
        ({"stratify": True, "shuffle": False}, "needs shuffle=True"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(vfl.Error, match=message):
        halves(parties_of(TABLE), **options)
