"""Screening and scorecards with a host behind a server."""

import pytest

import vfl
from tests.network.test_resuming import interrupted_fit, served
from tests.support import fit, in_one_process, made_table, parties_of

TABLE = made_table().rename(columns={"h1": "h_secret"})


def screen(parties, **settings):
    return in_one_process(vfl.HeteroScreening, parties, bins=3, min_iv=0, **settings)


def scorecard(parties):
    return in_one_process(vfl.HeteroScorecard, parties, bins=3, min_iv=0)


@pytest.mark.usefixtures("exact_scores")
@pytest.mark.full_size
def test_a_selection_by_alias_trains_resumes_and_gives_reasons_as_the_policy_allows(
    bank, bureau, capsys
):
    local = parties_of(TABLE.drop(columns=["h0", "k0"]))
    expected = scorecard(local).predict_points(local)
    with served(bank, bureau, TABLE) as parties:
        screening = screen(parties, correlations=False)
        assert list(screening.columns_.loc["bureau"].index) == ["x1", "x2", "x3", "x4"]
        chosen = screening.transform(parties, drop=[("bureau", "x1"), ("bureau", "x3")])
        interrupted_fit(chosen, 2, fit=scorecard)
        with pytest.warns(vfl.DataWarning, match="Resuming"):
            card = scorecard(chosen)
        assert set(card.points_.index.get_level_values("party")) == {"bank"}
        assert list(card.stability(parties)["bureau"].index) == ["x2", "x4"]

        for publish, reasons in [
            ([], {"bureau"}),
            (["reasons"], {"bureau: x2", "bureau: x4"}),
            (["reasons", "names"], {"bureau: h_secret", "bureau: k1"}),
        ]:
            bureau.write_policy(f"publish = {publish}")
            found = card.reason_codes(parties)
            assert {reason for reason in found.reason_1 if "bureau" in reason} == reasons
            assert (found.points - expected).abs().max() <= 1

    capsys.readouterr()
    for model, heading in [(screening, "alias"), (card, "points")]:
        assert bureau.cli("parts", "show", model._part.run) == 0
        shown = capsys.readouterr().out
        assert all(word in shown for word in (heading, "h_secret", "x2", "inf]"))


def test_a_policy_refuses_each_exception_by_itself(bank, bureau):
    rule = '[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = {}'
    with served(bank, bureau, TABLE) as parties:
        bureau.write_policy(rule.format(["lr"]))
        with pytest.raises(vfl.Error, match="may not run 'screen'"):
            screen(parties)
        bureau.write_policy(rule.format(["screen"]))
        with pytest.raises(vfl.Error, match="may not run 'scorecard'"):
            scorecard(parties)
        with pytest.raises(vfl.Error, match="may not run 'correlations'"):
            screen(parties)
        bureau.write_policy(rule.format(["screen", "correlations"]))
        screening = screen(parties)
        assert screening.correlations_.shape == (6, 6)
    with (
        served(bank, bureau, TABLE.drop(columns="k1")) as parties,
        pytest.raises(vfl.Error, match="lacks a column"),
    ):
        screen(screening.transform(parties))


def test_a_policy_keeps_a_guest_from_narrowing_a_model_to_one_column(bank, bureau):
    rule = '[[allow]]\npeer = "bank"\ntables = ["customers"]\nalgorithms = ["lr", "screen"]'
    with served(bank, bureau, TABLE) as parties:
        screening = screen(parties, correlations=False)
        strongest = screening.columns_.iv[["bureau"]].sort_values(ascending=False)
        bureau.write_policy("limits.min_selected_columns = 2")
        with pytest.raises(vfl.Error, match="min_selected_columns"):
            fit(screening.transform(parties, drop=strongest.index[1:]))
        with pytest.raises(vfl.Error, match="min_selected_columns"):
            vfl.HeteroScorecard(bins=3, min_iv=strongest[:2].mean(), n_jobs=1).fit(parties)
        bureau.write_policy(rule)
        with pytest.raises(vfl.Error, match="may not run 'selection'"):
            fit(screening.transform(parties, drop=strongest.index[3:]))


def test_a_policy_limits_checks_of_stability_whose_differences_give_bins(bank, bureau):
    with served(bank, bureau, TABLE) as parties:
        screening = screen(parties, correlations=False)

        def check(rows):
            return screening.stability([parties_of(TABLE[rows])[0], parties[1]])

        bureau.write_policy("limits = { max_stability_checks_per_id = 1 }")
        assert len(check(slice(200))) == 6
        with pytest.raises(vfl.Error, match="max_stability_checks_per_id"):
            check(slice(201))
        bureau.write_policy("limits = { min_shared_ids = 201 }")
        with pytest.raises(vfl.Error, match="min_shared_ids"):
            check(slice(200, 400))
