"""Differential privacy: the accountant, the noise in real runs, and what one unit can change."""

import math

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

import vfl
from tests.support import banks_of, in_one_process, made_table, pooled
from vfl._cli import credit
from vfl._cli.file_parties import FileParty
from vfl._data.encoding import Categories, Numbers
from vfl._horizontal import protocol
from vfl._horizontal.codec import pack, unpack
from vfl._horizontal.mechanism import UNIT, Mechanism
from vfl._horizontal.privacy import Budget, Release, calibrated, epsilon_of, spent
from vfl._horizontal.tabular.categories import Tally
from vfl._horizontal.tabular.codings import Codings, Suspects
from vfl._horizontal.tabular.exact_scales import Counts
from vfl._horizontal.tabular.gradients import Gradient, Whitened
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.noisy_scales import BoundedMoments, Histogram, Window
from vfl._horizontal.tabular.schema import Schema, Size, Unlisted

TABLE = made_table(3000)


def fit(parties, **settings):
    return in_one_process(vfl.HomoLogisticRegression, parties, **settings)


@pytest.mark.parametrize(
    ("rate", "multiplier", "steps", "expected"),
    [(0.01, 1.1, 1000, 1.515), (1, 5, 50, 6.573), (0.1, 1, 100, 7.047), (1, 1, 100, 91.8)],
)
def test_the_accountant_gives_the_published_values(rate, multiplier, steps, expected):
    budget = Budget.of(vfl.DP(min(10, expected), 1e-5))
    found = spent((Release(multiplier, rate, steps),), budget)
    print(f"{found:.4f}")
    assert found == pytest.approx(expected, rel=1e-3)


def test_calibration_spends_the_rest_of_the_budget_and_no_more():
    budget, earlier = Budget.of(vfl.DP(2, 1e-5)), (Release(10.0),)
    release = calibrated(earlier, budget, 300, 0.02)
    assert 1.98 < epsilon_of((*earlier, release.times(300)), 1e-5, 1e-4) <= 2
    with pytest.raises(vfl.Error, match="is spent"):
        calibrated((Release(1.0),), budget, 1)


@pytest.fixture
def opened(monkeypatch):
    """Each sum that the coordinator got, with its release, less the members' noiseless terms."""
    sums, terms = [], []

    def noised(self, values, noised=Mechanism.noised, **options):
        terms.append(values)
        return noised(self, values, **options)

    def total(self, question, size, release=None, cohort=None, total=protocol.Coordinator.total):
        result = total(self, question, size, release, cohort)
        assert len(terms) == len(result.counted)
        sums.append((release, result.values / UNIT - sum(terms)))
        terms.clear()
        return result

    monkeypatch.setattr(Mechanism, "noised", noised)
    monkeypatch.setattr(protocol.Coordinator, "total", total)
    return sums


@pytest.mark.parametrize(
    ("settings", "colluders", "surplus"),
    [
        ({}, 1, 5 / 3),
        ({"threshold": 5}, 0, 1),
        ({"threshold": 3}, 1, 5),
        ({"aggregation": "ckks"}, 1, 5),
        ({"aggregation": "plain"}, 1, 5),
    ],
)
def test_every_sum_has_the_noise_that_was_accounted_for(opened, settings, colluders, surplus):
    """`surplus` is all five parties' noise over that of the fewest honest ones."""
    privacy = vfl.DP(3, 1e-6, colluders=colluders)
    model = fit(banks_of(TABLE, 5), privacy=privacy, max_iter=20, **settings)
    assert len(opened) > 4 + 20
    standard = [noise / release.multiplier / math.sqrt(surplus) for release, noise in opened]
    for part in (np.concatenate(standard[:-24]), np.concatenate(standard[-24:])):
        print(f"{len(part)} values, variance {np.mean(part**2):.3f} of what was accounted for")
        assert 1e-7 < stats.chi2.cdf(np.sum(part**2), len(part)) < 1 - 1e-7

    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
    for release, _ in opened:
        accountant.compose(dp_accounting.GaussianDpEvent(release.multiplier))
    assert 2.98 < model.epsilon_ <= 3
    assert accountant.get_epsilon(1e-6) == pytest.approx(model.epsilon_, rel=1e-3)


def questions(seed):
    generator = np.random.default_rng(seed)
    encoders = [Numbers("a", 0, True), Numbers("b", 0, False), Categories("c", ["x", "y"], True)]
    schema = Schema(encoders, np.zeros(6), np.ones(6), [0, 1, 2])
    two, basis = Schema(encoders, np.zeros(6), np.ones(6), [0, 1]), generator.normal(size=(7, 7))
    windows = [Window("a", 0.0, 1.0), Window("b", -5.0, 5.0, [0.0, 2.0])]
    tally = Tally([None, "c"], [[], []], 0, 2)
    return [
        Size(),
        tally,
        Tally(tally.columns, tally.known, 0, 2, list(range(tally.cell_count))),
        Unlisted([(None, ["0"]), ("c", ["x"]), ("c", [])]),
        *(Histogram(windows, kind) for kind in ("all", "within", "beyond", "far beyond")),
        BoundedMoments(windows, [0.0, 4.0]),
        Codings([Suspects(None, ["0", "1"], ["1", "2"], 2)]),
        Codings([Suspects(None, ["0", "0"], ["1"], 1, closed=True), Suspects("c", [""], ["x"], 1)]),
        *(
            Whitened(schema, generator.normal(0, 2, (7, 3, 1)), basis, 0.7, 0.2, hessian)
            for hessian in (False, True)
        ),
        *(
            Whitened(two, generator.normal(0, 2, (7, 1, 1)), basis, 0.7, 5.0, hessian)
            for hessian in (False, True)
        ),
        Gradient(two, generator.normal(0, 2, (7, 1, 4)), 0, 0.7),
        *(Gradient(schema, generator.normal(0, 2, (7, 3, k)), 0, 0.7) for k in (1, 4)),
    ]


numbers = st.floats(-1e100, 1e100) | st.floats(-5, 5) | st.just(math.nan)
rows = st.tuples(numbers, numbers, st.text("xyé€", max_size=60), st.integers(0, 3))


@pytest.mark.filterwarnings("ignore:.*are skipped")
@hypothesis_settings(max_examples=25)
@given(st.lists(rows, min_size=2, max_size=5), st.integers(0, 99))
def test_no_row_moves_an_answer_by_more_than_1_and_no_client_weighs_more(cells, seed):
    table = pd.DataFrame(cells, columns=[*"abcy"]).astype({"c": "category"}).reset_index()
    with_it, without = (TableLearner(vfl.Party("p", t, "index", "y")) for t in (table, table[1:]))
    for question in questions(seed):
        first, second = (p._bounded(question, whole_client=False) for p in (with_it, without))
        assert np.linalg.norm(first - second) <= 1 + 1e-6
        assert np.linalg.norm(with_it._bounded(question, whole_client=True)) <= 1 + 1e-6


@pytest.mark.parametrize(
    ("question", "release", "cause"),
    [
        (Counts([], []), Release(50.0), "exact question under a DP budget"),
        (Size(), None, "does not cover"),
        (Size(), Release(0.5), "does not cover"),
        (Size(), Release(50.0, rate=0.01), "an unpaid release"),
    ],
)
def test_a_member_refuses_what_the_budget_does_not_pay_for(monkeypatch, question, release, cause):
    def agree_schema(coordinator, *_):
        coordinator.total(question, 1, release, coordinator.clients.live())

    monkeypatch.setattr("vfl._horizontal.tabular.estimators.agree_schema", agree_schema)
    with pytest.raises(vfl.Error, match=cause):
        fit(banks_of(TABLE), privacy=vfl.DP(1))


@pytest.mark.parametrize(("fill", "clip"), [(math.nan, 1.0), (0.0, 3e-162)])
def test_a_question_that_would_escape_the_clipping_is_refused(fill, clip):
    schema = Schema([Numbers("a", 0.0, False)], np.zeros(1), np.ones(1), [0, 1])
    question = Gradient(schema, np.zeros((2, 1, 1)), 0, 1.0)
    assert unpack(pack(question), Gradient).clip == 1
    schema.encoders[0].fill, question.clip = fill, clip
    with pytest.raises(vfl.Error, match="not valid"):
        unpack(pack(question), Gradient)


@pytest.mark.filterwarnings("ignore:.*cell.s. are words:vfl.DataWarning")
def test_one_stray_label_in_a_file_does_not_change_how_the_others_are_read():
    cells = pd.DataFrame({"id": [*"abcd"], "a": "1", "y": ["0", "1", "1", "refused"]}, dtype=object)
    tallies = [
        TableLearner(FileParty("p", table, "id", "y"))._bounded(
            Tally([None], [[]], 0, 8), whole_client=False
        )
        for table in (cells, cells[:3])
    ]
    assert np.linalg.norm(tallies[0] - tallies[1]) == pytest.approx(1)


def test_a_party_with_no_row_of_the_classes_is_told_and_adds_only_noise():
    parties = [*banks_of(TABLE), vfl.Party("odd", TABLE[:3].assign(y=7), "id", "y")]
    with pytest.warns(vfl.DataWarning, match=r"odd: 3 row\(s\) are skipped"):
        assert fit(parties, privacy=vfl.DP(3), max_iter=2, classes=[0, 1]).n_iter_ == 2


@pytest.mark.full_size
def test_at_epsilon_1_the_credit_table_loses_little_from_raw_columns():
    training, test = (t.rename(columns={"default": "y"}) for t in credit.training_and_test())
    banks = [vfl.Party(n, t, "id", "y") for n, t in credit.banks_by_age(training).items()]
    features = training.columns.drop(["id", "y"])
    expected = pooled(training[features], training.y).decision_function(test[features])
    found = fit(banks, privacy=vfl.DP(epsilon=1, delta=1e-6)).predict_proba(test)[1]
    assert roc_auc_score(test.y, found) > roc_auc_score(test.y, expected) - 0.02
    assert found.mean() == pytest.approx(test.y.mean(), abs=0.03)


def test_common_values_and_scales_are_found_and_rare_ones_are_not():
    kinds = np.random.default_rng(0).choice(["rent", "own", ""], 3000).astype(object)
    kinds[:3] = "a rare diagnosis"
    table = TABLE.assign(home=kinds, g1=2000 + 30 * TABLE.g1, y=TABLE.y.map({0: "no", 1: "yes"}))
    table.loc[0, "h0"] = 1e15
    model = fit(banks_of(table), privacy=vfl.DP(8), max_iter=30)
    homes = {name for name in model.coef_.index if "home" in name}
    assert homes == {"home=rent", "home=own", "home is missing", "home is other"}
    schema = dict(zip(model.coef_.index, model._model.schema.scale, strict=True))
    assert 25 < schema["g1"] < 80
    assert schema["h0"] < 2
    assert (model.predict(table[1:]) == table.y[1:]).mean() > 0.68


def test_what_the_user_knows_costs_nothing_and_rescues_a_small_table(opened):
    small = TABLE[:60].assign(home="rent")[["id", "y", "g0", "home"]]
    with pytest.raises(vfl.Error, match=r"stand out of the DP noise\. List them in classes"):
        fit(banks_of(small), privacy=vfl.DP(1))
    opened.clear()
    known = {"bounds": {"g0": (-3, 3)}, "categories": {"home": ["rent", 7]}, "classes": [0, 1]}
    model = fit(banks_of(small), privacy=vfl.DP(1), max_iter=3, **known)
    assert len(opened) == 5 + 2 + 3  # None of them spells a value, or looks for a range.
    assert model.coef_.index.tolist() == ["g0", "home=rent", "home=7", "home is other"]


def test_client_level_privacy_learns_from_many_clients():
    known = {"bounds": dict.fromkeys(TABLE.columns[2:], (-4, 4)), "classes": [0, 1]}
    privacy = vfl.DP(50, 1e-3, level="client")
    model = fit(banks_of(TABLE, 12, by="id"), privacy=privacy, max_iter=8, **known)
    assert roc_auc_score(TABLE.y, model.predict_proba(TABLE)[1]) > 0.6
    assert "hide all the data of one party" in " ".join(model.disclosures_["coordinator"])


@pytest.mark.parametrize(
    "arguments",
    [
        *({"epsilon": value} for value in (0, -1, math.nan, math.inf, "1")),
        *({"epsilon": 1, "delta": value} for value in (0, 1, math.nan)),
        *({"epsilon": 1, "clip": value} for value in (0, -1, math.nan)),
        {"epsilon": 1, "level": "user"},
    ],
)
def test_an_unusable_budget_is_refused(arguments):
    with pytest.raises(vfl.Error, match=f"{[*arguments][-1]} must be"):
        vfl.DP(**arguments)
