"""Which scores a server gives by default, how they are rounded, and what approval changes."""

import functools
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import vfl
from tests.network.sites import Site
from tests.support import in_one_process
from vfl._serving.part_store import PartStore
from vfl._session.recording import recorded_views

pytestmark = pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning")
ROWS = 600
LINEAR = functools.partial(in_one_process, vfl.HeteroLinearRegression, gradients="bfv")


def people(rows=ROWS, seed=0):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(generator.normal(size=(rows, 6)), columns=["g", *"abcde"])
    table["y"] = table.sum(axis=1) + generator.normal(size=rows)
    return table.assign(id=[f"c{row}" for row in range(rows)])


PEOPLE = people()
HOST = PEOPLE[["id", *"abcde"]]


def guest(rows=slice(None), table=PEOPLE, columns=("g",)):
    return vfl.Party("bank", table[["id", *columns, "y"]][rows], "id", "y")


@pytest.fixture
def remote(bank, bureau):
    with bureau.server(customers=HOST) as server:
        yield bank.connect(bureau, server.port)


def host_terms(model, parties):
    own = parties[0].table.set_index("id").g * model.coef_["bank", "g"]
    return model.predict(parties) - own


def withholds(cause):
    return pytest.raises(vfl.Error, match=rf"No row gets a score.*{cause}.*`vfl approve \w+`")


@pytest.mark.parametrize("unit", [1, 1e-6, 1e9])
def test_a_term_is_rounded_to_its_deviation_whatever_the_labels_unit(bureau, remote, unit):
    parties = [guest(table=PEOPLE.assign(y=unit * PEOPLE.y)), remote]
    model = LINEAR(parties)
    terms = host_terms(model, parties).to_numpy()
    exact = HOST[[*"abcde"]].to_numpy() @ PartStore(bureau.home).all()[0].part().table().coef
    gaps = np.diff(np.sort(terms))
    step = gaps[gaps > 1e-5 * unit].min()
    assert 1 <= step / (exact.std() / 256) <= 1.25
    assert 0.95 * step < np.ptp(terms - exact) <= 1.0001 * step


def test_weak_log_odds_are_rounded_no_finer_than_1_in_256(remote):
    parties = [guest(table=PEOPLE.assign(y=PEOPLE.y > 0)), remote]
    model = in_one_process(vfl.HeteroLogisticRegression, parties, sigmoid="taylor", C=1e-3)
    found = model.predict_proba(parties).iloc[:, 1].to_numpy()
    terms = np.log(found / (1 - found)) - PEOPLE.g.to_numpy() * model.coef_["bank", "g"]
    assert terms.std() < 0.2
    steps = 256 * (terms - terms[0])
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


def test_a_second_model_on_a_person_waits_for_approval_across_restarts(bank, bureau, capsys):
    with bureau.server(customers=HOST) as server:
        remote = bank.connect(bureau, server.port)
        first, second = LINEAR([guest(), remote]), LINEAR([guest(columns=[]), remote])
        before = first.predict([guest(slice(100)), remote])
    with bureau.server(customers=HOST, copy=HOST) as server:
        remote = bank.connect(bureau, server.port, "copy")
        with withholds("under another model"):
            second.predict([guest(slice(100)), remote])
        with pytest.warns(vfl.DataWarning, match=f"50 of bank's 100 .*approve {second.id_}"):
            found = second.predict_details([guest(slice(50, 150)), remote])
        assert found.status.tolist() == ["withheld"] * 50 + ["ok"] * 50
        assert found.score.isna().tolist() == [True] * 50 + [False] * 50
        assert first.predict([guest(slice(100)), remote]).equals(before)
        with withholds("under another model"):
            first.predict([guest(slice(100, 150)), remote])

        assert bureau.cli("approve", second.id_) == 1  # Nobody is there to ask.
        assert "worst case, with its scores under 1 other model" in capsys.readouterr().out
        with withholds("under another model"):
            second.predict([guest(slice(10)), remote])
        bureau.approve(second)
        assert second.predict([guest(), remote]).notna().all()
        assert bureau.cli("parts", "delete", second.id_) == 0
        with withholds("under another model"):
            first.predict([guest(slice(300, 310)), remote])
    assert [entry["withheld"] for entry in bureau.log() if entry["withheld"]][:2] == [100, 50]


def test_each_peer_has_its_own_record(tmp_path, bank, bureau):
    bureau.trust(insurer := Site(tmp_path / "insurer", "insurer"))
    with bureau.server(customers=HOST) as server:
        for site in (bank, insurer):
            own = vfl.Party(site.name, guest().table, "id", "y")
            parties = [own, site.connect(bureau, server.port)]
            assert LINEAR(parties).predict(parties).notna().all()


def test_an_exposing_model_shows_its_columns_and_can_be_rounded_more(bureau, remote, capsys):
    parties = [guest(table=PEOPLE.assign(y=PEOPLE.y + 30 * PEOPLE.c)), remote]
    model = LINEAR(parties)
    with withholds("too much of its columns"):
        model.predict(parties)
    bureau.approve(model, "--bits", 0)
    alone, coarse = re.findall(r"\n  c +R² (\S+) +(.*)", capsys.readouterr().out)
    assert alone[1] == "its value, almost exactly"
    assert 0.8 < float(coarse[0]) < 0.95
    assert host_terms(model, parties).round(4).nunique() <= 8
    assert bureau.cli("approve", model.id_, "--revoke") == 0
    with withholds("revoked"):
        model.predict(parties)


def test_an_approval_covers_only_the_models_that_its_operator_was_told_of(bureau, remote):
    bureau.approve(approved := LINEAR(parties := [guest(), remote]))
    later = LINEAR([guest(columns=[]), remote])
    assert later.predict(parties).notna().all()
    with withholds("under another model"):
        approved.predict(parties)
    bureau.approve(later)
    assert approved.predict(parties).notna().all()


def test_a_reloaded_table_is_measured_again(bank, bureau):
    with bureau.server(customers=HOST) as server:
        model = LINEAR(parties := [guest(), bank.connect(bureau, server.port)])
        assert model.predict(parties).notna().all()
    with bureau.server(customers=HOST.assign(a=1.0, b=1.0, c=1.0, d=1.0)) as server:
        parties[1] = bank.connect(bureau, server.port)
        with withholds("too much of its columns"):
            model.predict(parties)


def test_columns_that_the_policy_says_the_guest_holds_are_subtracted(bureau, remote):
    model = LINEAR(parties := [guest(), remote])
    bureau.write_policy('guest_holds = ["a", "B", "c", "d"]')
    with withholds("too much of its columns"):
        model.predict(parties)
    bureau.write_policy('guest_holds = ["a"]')
    assert model.predict(parties).notna().all()


def test_a_withheld_row_opens_neither_its_term_nor_its_range(bank, bureau):
    with bureau.server(customers=HOST.assign(a=HOST.a.where(HOST.index > 0, 1e9))) as server:
        remote = bank.connect(bureau, server.port)
        first, second = (LINEAR([guest(slice(1, None)), remote]) for _ in range(2))
        with pytest.warns(vfl.DataWarning):
            statuses = [
                model.predict_details([guest(slice(rows)), remote]).status.tolist()
                for model, rows in [(first, 2), (second, 3)]
            ]
        assert statuses == [["out_of_range", "ok"], ["withheld", "withheld", "ok"]]
        opened = []
        for _ in range(2):
            with recorded_views() as views, withholds("another"):
                second.predict([guest(slice(1, 2)), remote])
            opened += [c.data for c in views["bank"] if b"score/share" in c.data]
    assert len(set(opened)) == 2


@pytest.mark.full_size
def test_an_fms_scores_need_approval_and_are_rounded_the_same_each_time(bureau, remote, capsys):
    parties = [guest(table=PEOPLE.assign(y=PEOPLE.y > 0)), remote]
    model = in_one_process(vfl.HeteroFMClassifier, parties, epochs=1, n_factors=4, start="zero")
    with withholds("this kind of model"):
        model.predict(parties)
    bureau.approve(model, "--bits", 4)
    assert capsys.readouterr().out.count("its value, almost exactly") == 5
    first, second = (model.predict_proba(parties).iloc[:, 1] for _ in range(2))
    assert first.equals(second)
    steps = 16 * np.log(first / (1 - first))
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


@pytest.mark.full_size
def test_reason_codes_need_an_approval_that_showed_them(bank, bureau, capsys):
    table = people(2000)
    with bureau.server(customers=table[HOST.columns]) as server:
        parties = [guest(table=table.assign(y=table.y > 0)), bank.connect(bureau, server.port)]
        card = in_one_process(vfl.HeteroScorecard, parties, bins=8, gradients="bfv")
        assert card.predict_details(parties).points.notna().all()
        bureau.approve(card)
        bureau.write_policy('publish = ["reasons"]')
        with withholds("reason codes"):
            card.reason_codes(parties)
        bureau.approve(card)
        assert "worst case, with reason codes" in capsys.readouterr().out
        assert card.reason_codes(parties).reason_1.str.startswith("bureau: x").any()


@pytest.mark.full_size
@pytest.mark.filterwarnings("ignore::vfl.DataWarning")
def test_a_year_of_monthly_refits_takes_one_approval_a_month(bank, bureau):
    """Each month has a new table at the host, new customers, new applicants and a refit."""
    everyone, approvals, book = people(4000, seed=1), 0, 2000
    everyone["y"] = np.random.default_rng(0).random(4000) < expit(everyone.y / 2)
    for month in range(12):
        book += 40
        everyone[[*"abcde"]] += np.random.default_rng(month).normal(0, 0.02, (len(everyone), 5))
        if month == 5:
            everyone = everyone.drop(index=7)
        if month == 8:
            everyone.loc[11, "y"] = not everyone.y[11]
        customers, applicants = (guest(rows, everyone) for rows in np.s_[:book, book : book + 40])
        with bureau.server(customers=everyone[HOST.columns]) as server:
            remote = bank.connect(bureau, server.port)
            model = in_one_process(
                vfl.HeteroLogisticRegression, [customers, remote], gradients="bfv"
            )
            assert model.predict_proba([applicants, remote]).notna().all(axis=None)
            try:
                complete = model.predict_details([customers, remote]).status.eq("ok").all()
            except vfl.Error:
                complete = False
            if not complete:
                approvals += 1
                bureau.approve(model)
            scores = model.predict_proba([customers, remote]).iloc[:, 1]
        assert np.corrcoef(scores, customers.table.y)[0, 1] > 0.4
    print(f"{approvals} approvals")
    assert approvals == 11
    assert not [entry for entry in bureau.log() if entry["event"] in ("refused", "failed")]
