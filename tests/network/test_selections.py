"""A selection stays with its columns when the host's table changes after the screening."""

import pytest

import vfl
from tests.network.test_resuming import served
from tests.support import in_one_process, made_table, parties_of

TABLE = made_table(300).rename(columns={"h1": "h_secret"})
REORDERED = TABLE.assign(h_new=TABLE.g0**2)[
    ["id", "y", "g1", "g0", "k0", "h_new", "k1", "h0", "h_secret"]
]
DROP = [("bureau", "x1"), ("bureau", "x3")]


def screen(parties):
    return in_one_process(vfl.HeteroScreening, parties, bins=3, min_iv=0, correlations=False)


def regression(parties):
    return in_one_process(vfl.HeteroLinearRegression, parties, gradients="bfv")


@pytest.mark.usefixtures("exact_scores")
def test_a_remote_selection_follows_its_columns_and_their_aliases(bank, bureau):
    with served(bank, bureau, TABLE) as parties:
        screening = screen(parties)
    local = parties_of(TABLE.drop(columns=["h0", "k0"]))
    expected = regression(local).predict(local)
    with served(bank, bureau, REORDERED) as parties:
        chosen = screening.transform(parties, drop=DROP)
        assert (regression(chosen).predict(parties) - expected).abs().max() < 1e-3
        again = screen(chosen).columns_.iv["bureau"]
        assert again.to_dict() == screening.columns_.iv["bureau"][["x2", "x4"]].to_dict()
    with (
        served(bank, bureau, TABLE.rename(columns={"h_secret": "h_other"})) as parties,
        pytest.raises(vfl.Error, match="lacks a column that is needed by the selection") as caught,
    ):
        regression(screening.transform(parties, drop=DROP))
    assert not any(name in str(caught.value) for name in ("h_secret", "h_other"))


@pytest.mark.full_size
@pytest.mark.usefixtures("exact_scores")
def test_the_folds_of_a_cross_validation_follow_the_selection(bank, bureau):
    table = made_table(600)
    with served(bank, bureau, table) as parties:
        screening = screen(parties)
    model = vfl.HeteroLinearRegression(gradients="bfv", n_jobs=1)
    expected = vfl.cross_validate(model, parties_of(table.drop(columns=["h0", "k0"])), cv=2)
    with served(bank, bureau, table[["id", "y", "g0", "g1", "k1", "k0", "h1", "h0"]]) as parties:
        chosen = screening.transform(parties, drop=DROP)
        found = vfl.cross_validate(model, chosen, cv=2, return_predictions=True)
    assert (found.predictions - expected.predictions).abs().max(axis=None) < 1e-3


def test_a_local_selection_keeps_its_aliases_and_is_refused_for_a_remote_table(bank, bureau):
    screening = screen(parties_of(TABLE))
    chosen = screening.transform(parties_of(REORDERED), drop=DROP)
    again = screen(chosen).columns_.iv["bureau"]
    assert again.to_dict() == screening.columns_.iv["bureau"][["x2", "x4"]].to_dict()
    with (
        served(bank, bureau, REORDERED) as parties,
        pytest.raises(vfl.Error, match="screened as a local party"),
    ):
        screening.transform(parties)
