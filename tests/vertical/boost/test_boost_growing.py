"""The tree-growing code in plaintext, against scikit-learn and against its floors."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import vfl
from tests.support import made_table, parties_of
from tests.vertical.boost.plain_boost import plain_boost
from vfl._cli import credit
from vfl._data.party import MAX_ROWS
from vfl._vertical.boost.bins import Binned, Sizes
from vfl._vertical.boost.gradients import BOUND, Packed
from vfl._vertical.boost.growing import Histograms

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def one_thread():
    with threadpool_limits(1):
        yield


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (vfl.HeteroBoostClassifier, HistGradientBoostingClassifier),
        (vfl.HeteroBoostRegressor, HistGradientBoostingRegressor),
    ],
)
def test_clear_splits_and_missing_values_give_scikit_learns_scores(ours, theirs):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.integers(4, size=(3000, 3)) * 1.0, columns=["g0", "h0", "h1"])
    table = table.mask(generator.random(table.shape) < 0.15)
    signal = 3 * ~(table.h0 > 0) + 2 * ~(table.g0 < 2) + 1.3 * table.h1.isna() - 2
    noisy = signal + generator.logistic(size=len(table))
    y = (noisy > 0) * 1 if ours is vfl.HeteroBoostClassifier else 100 * noisy
    settings = {"max_depth": 2, "learning_rate": 0.3, "l2_regularization": 1.0}
    parties = parties_of(table.assign(id=table.index, y=y))
    found = plain_boost(ours(n_estimators=3, **settings), parties).scores(parties)[:, 0]
    pooled = theirs(max_iter=3, **settings).fit(table, y)
    expected = getattr(pooled, "decision_function", pooled.predict)(table)
    np.testing.assert_allclose(found, expected, atol=1e-5 * y.std())


def test_the_credit_job_is_within_0_005_auc_of_scikit_learn():
    training, test = credit.training_and_test()
    trainers, testers = (
        [vfl.Party("bank", bank, "id", credit.LABEL), vfl.Party("bureau", bureau, "id")]
        for bank, bureau in map(credit.bank_and_bureau, (training, test))
    )
    run = plain_boost(vfl.HeteroBoostClassifier(n_estimators=12, learning_rate=0.3), trainers)
    features = training.columns.drop(["id", credit.LABEL])
    pooled = HistGradientBoostingClassifier(
        max_iter=12, max_depth=3, learning_rate=0.3, early_stopping=False
    ).fit(training[features], training[credit.LABEL])
    expected = roc_auc_score(test[credit.LABEL], pooled.decision_function(test[features]))
    found = roc_auc_score(testers[0].table[credit.LABEL], run.scores(testers)[:, 0])
    assert abs(found - expected) < 0.005


def test_packed_sums_are_unbiased_beside_an_outlier_and_fit_the_largest_table():
    generator = np.random.default_rng(0)
    gradients, hessians = np.full(100_000, -0.001), np.full(100_000, 0.001)
    gradients[0], hessians[0] = 5000, 5000
    packed = Packed.of(gradients, hessians, generator)
    sums = packed.unpack(np.array([packed.values[1:].sum(), packed.values.sum()]))
    np.testing.assert_allclose(sums, [[-100, 4900], [100, 5100]], rtol=0.02)
    assert int(np.abs(packed.values).sum()) * MAX_ROWS // len(gradients) < BOUND


def test_only_the_smaller_sibling_is_added_up():
    values, added = np.arange(100) ** 2, []

    def add_up(rows):
        added.append(len(rows))
        return values[rows].sum()

    histograms, rows = Histograms(add_up), np.arange(100)
    for level in [{0: rows}, {1: rows[:70], 2: rows[70:]}, {3: rows[:60], 6: rows[95:]}]:
        assert histograms.descend(level) == {n: values[own].sum() for n, own in level.items()}
    assert added == [100, 30, 10, 5]


@pytest.mark.parametrize("size", [45, 90, 300, 1000])
def test_no_offer_and_no_two_offers_of_a_column_single_out_a_few_rows(size):
    generator = np.random.default_rng(size)
    columns = {
        "smooth": np.where(generator.random(1000) < 0.06, np.nan, generator.normal(size=1000)),
        "skewed": generator.geometric(0.6, 1000) * 1.0,
        "few missing": np.r_[[np.nan] * 3, generator.normal(size=997)],
        "words": generator.choice(
            np.array([*"abcd", ""], object), 1000, p=[0.6, 0.3, 0.05, 0.02, 0.03]
        ),
    }
    binned = Binned(columns, np.arange(1000), Sizes(32, 25, 15, 10))
    counts = np.bincount(binned.codes.ravel())
    assert counts[(counts > 0) & (counts < 25)].tolist() == [3], "only the few missing"
    rows = np.sort(generator.permutation(1000)[:size])
    candidates = binned.candidates(rows)
    assert {candidate.column for candidate in candidates} >= {0, 2}
    for _, own in itertools.groupby(candidates, lambda candidate: candidate.column):
        lefts = []
        for candidate in own:
            lefts.append(left := binned.goes_left(candidate, rows))
            assert np.array_equal(left, np.isin(binned.codes[rows], candidate.bins).any(axis=1))
            assert 15 <= left.sum() <= size - 15
        assert all((a != b).sum() >= 10 for a, b in itertools.combinations(lefts, 2))
        assert not 0 < (~np.any(lefts, axis=0)).sum() < 10


def test_rounding_alone_does_not_split_a_node_whose_rows_agree():
    table = made_table()
    model = vfl.HeteroBoostClassifier(n_estimators=5, learning_rate=1, l2_regularization=0)
    trees = plain_boost(model, parties_of(table.assign(h0=table.y))).trees
    assert [len(tree.splits) for tree in trees] == [1] * 5


def test_a_hosts_bins_grow_with_the_number_of_trees():
    settings = {"n_estimators": 60, "max_depth": 1}
    guest, host = plain_boost(
        vfl.HeteroBoostClassifier(**settings), parties_of(made_table())
    ).binned
    smallest = [min(filter(None, np.bincount(own.codes.ravel()))) for own in (guest, host)]
    assert smallest[0] < 60 <= smallest[1]


def test_a_text_column_keeps_its_values_or_groups_them_up_to_the_floor():
    cells = np.repeat(np.array([*"abcdefgh"], object), [90, 80, 70, 60, 20, 20, 20, 20])
    [encoder] = Binned({"x": cells}, np.arange(380), Sizes(4, 10, 10, 10)).encoders
    assert encoder.features() == [f"x={value}" for value in "abcdefgh"]
    [encoder] = Binned({"x": cells}, np.arange(380), Sizes(4, 40, 10, 10)).encoders
    assert encoder.features() == ["x=a", "x=b", "x=c", "x=d", "x=e or x=f", "x=g or x=h"]


def test_early_stopping_keeps_the_best_round_and_waits_for_the_hosts_turn():
    parties = parties_of(made_table())
    settings = {"learning_rate": 1.0, "early_stopping": True, "n_iter_no_change": 3}
    run = plain_boost(vfl.HeteroBoostClassifier(n_estimators=30, **settings), parties)
    losses, held_out = run.booster.losses, run.rows[-40:]
    assert len(losses) == len(run.trees) + 3 < 30
    scores, y = run.scores(parties)[held_out, 0], parties[0].table.y.to_numpy()[held_out]
    assert min(losses) == pytest.approx(np.mean(np.logaddexp(0, scores) - y * scores))
    late = plain_boost(vfl.HeteroBoostClassifier(guest_trees=25, **settings), parties)
    assert late.booster.rounds >= 28
