"""What a table's exact sums show of its rare values, its outliers and the rows that changed."""

import numpy as np
import pandas as pd
import pytest

import vfl
from tests.horizontal.sites import dealt, fit, labelled
from vfl._data.encoding import Categories, CodedNumbers, Numbers
from vfl._horizontal.tabular.exact_scales import Counts, Moments
from vfl._horizontal.tabular.gradients import Curvature, Gradient
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.schema import Schema
from vfl_crypto.errors import ProtocolError

NUMBERS, BITS = [Numbers(name, 0.0, False) for name in "abc"], 30


def people(rows, columns="abc"):
    cells = np.random.default_rng(rows).normal(size=(rows, len(columns)))
    return labelled(pd.DataFrame(cells, columns=[*columns]), cells[:, 0] - cells[:, 1])


TABLE = people(400)


def floored(table, key=b"", opened=0):
    learner = TableLearner(vfl.Party("site", table, "id", "y"))
    learner.keep_floors(opened)
    learner.prepare(key)
    return learner


def question(encoders=NUMBERS, weight=0.0, kind=Curvature):
    size = sum(len(encoder.features()) for encoder in encoders)
    schema = Schema(encoders, np.zeros(size), np.ones(size), [0, 1])
    return kind(schema, np.full((size + 1, 1, 1), weight), BITS, *[1.0] * (kind is Gradient))


def products(learner, encoders=NUMBERS, weight=0.0):
    asked = question(encoders, weight)
    size = len(asked.weights)
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = np.ldexp(learner.respond(asked, None)[1 + size :], 2 - BITS)
    return matrix + np.triu(matrix, 1).T


def test_every_hessian_is_the_same_matrix_scaled():
    design = np.c_[TABLE[[*"abc"]], np.ones(400)]
    for weight in (0.0, 0.7):
        found = products(floored(TABLE), weight=weight)
        np.testing.assert_allclose(400 * found / found[-1, -1], design.T @ design, atol=1e-5)


@pytest.mark.parametrize("weight", [300.0, 1e8])
def test_weights_so_steep_that_a_few_rows_make_the_gradient_are_refused(weight):
    with pytest.raises(vfl.Error, match="rests on few rows"):
        floored(TABLE).cost(question(weight=weight))


def test_a_regression_cannot_ask_for_an_fms_gradient():
    with pytest.raises(ProtocolError, match="an FM's question"):
        floored(TABLE).cost(question(kind=Gradient))


@pytest.mark.parametrize(
    ("rare", "counts"), [("x" * 9, [400, 0, 0]), ("x" * 9 + "yy", [389, 0, 0])]
)
def test_a_rare_category_has_no_sum_even_if_the_coordinator_lists_it(rare, counts):
    learner = floored(TABLE.assign(k=[*rare.ljust(400, "k")]))
    assert learner.respond(Counts([], [("k", [*"kxy"])]), None)[1:].tolist() == counts
    sums = products(learner, [Categories("k", [*"kxy"], other=True)])
    assert sums[-1, :3].tolist() == counts


@pytest.mark.parametrize(
    ("usual", "odd"), [(0.0, 5.0), (None, np.nan), (None, -999.0), (np.nan, 3.0)]
)
def test_the_few_unusual_cells_of_a_column_reach_no_sum(usual, odd):
    def sums(rows):
        table = TABLE.assign(c=np.arange(400.0) % 3 if usual is None else usual)
        table.loc[rows, "c"] = odd
        with pytest.warns(vfl.PrivacyWarning, match="unusual cells of 'c'"):
            learner = floored(table)
        return products(learner, [*NUMBERS[:2], Numbers("c", 0.0, True)])

    np.testing.assert_array_equal(sums([1, 4, 7]), sums([10]))


@pytest.mark.parametrize("twins", [False, True])
def test_a_row_that_the_columns_isolate_is_in_no_sum(twins):
    table = TABLE.assign(c=TABLE.b if twins else TABLE.c)
    table.loc[0, "c"] += 0.5 if twins else 200
    with pytest.warns(vfl.PrivacyWarning, match="leave out 1 outlying"):
        learner = floored(table)
    for asked in (question(), Moments([("c", None, [])]), Counts([], [(None, ["0", "1"])])):
        assert (learner.respond(asked, None) == floored(table[1:]).respond(asked, None)).all()


def test_sums_that_rest_on_a_part_of_the_table_cost_more():
    flat, steep = (floored(TABLE).cost(question(weight=weight)).sums for weight in (0.1, 10.0))
    assert flat == 6
    assert steep > 3 * flat


def test_a_rare_category_is_merged_before_its_sums_outnumber_half_of_its_cells():
    """It has 12 rows of 5 cells, and a round has 6 sums, of which one is its own."""
    table, asked = TABLE.assign(k=[*("x" * 12).ljust(400, "k")]), Counts([], [("k", ["x"])])
    early = floored(table, opened=30 * 6)
    with pytest.warns(vfl.PrivacyWarning, match="merge values of under 20 rows"):
        late = floored(table, opened=31 * 6)
    assert [learner.respond(asked, None)[1] for learner in (early, late)] == [12, 0]
    assert early.contents().digest != late.contents().digest


@pytest.mark.parametrize(
    ("column", "bounds", "codes"),
    [
        ("a", (2.0, 9.0), []),
        ("a", None, [float(TABLE.a[5])]),
        ("c", (1.0, 9.0), []),
        ("c", None, [0.0]),
    ],
    ids=["the greatest", "one row's value", "all but one are tied", "a code leaves the same"],
)
def test_bounds_and_codes_cannot_set_few_rows_apart(column, bounds, codes):
    learner = floored(TABLE.assign(c=np.r_[2.0, np.arange(399) % 2]))
    encoder = CodedNumbers(column, 1.0, False, bounds, special=[], as_missing=codes)
    for asked in (Moments([(column, bounds, codes)]), question([encoder])):
        with pytest.raises(vfl.Error, match="too few rows apart"):
            learner.cost(asked)


def test_a_scale_cannot_stand_in_for_a_bound():
    asked = question()
    asked.schema.scale[0], asked.bits = TABLE.a.abs().nlargest(2).mean() / 1e6, 0
    total = floored(TABLE).respond(asked, None)[1 + 4 + 3] * 4 * asked.schema.scale[0]
    assert total == pytest.approx(TABLE.a.sum(), abs=1e-4)


def test_the_dithering_follows_the_rows_and_not_their_order():
    shuffled = TABLE.sample(frac=1, random_state=0)
    np.testing.assert_allclose(*(products(floored(t, b"k")) for t in (TABLE, shuffled)), atol=1e-6)


@pytest.mark.full_size
def test_a_year_of_refits_says_little_of_an_erased_row():
    """The coordinator averages 12 refits, and is even told the rows that were erased later."""
    names = "abcdefghij"
    table, encoders = people(400, names), [Numbers(name, 0.0, False) for name in names]
    first, design = products(floored(table), encoders), np.c_[table[[*names]], np.ones(400)]
    refits = np.mean([products(floored(table, bytes([k])), encoders) for k in range(12)], axis=0)
    weights = np.mean([floored(table, bytes([k]))._floored.weights for k in range(12)], axis=0)
    # For each row as the one erased, the difference in the columns' sums is the guess.
    guesses = (first - refits)[-1, :-1] + weights[:, None] * design[:, :-1]
    explained = np.corrcoef(np.ravel(guesses), design[:, :-1].ravel())[0, 1] ** 2
    print(f"R² of an erased row's cells: {explained:.2f}")
    assert explained < 0.2


@pytest.mark.parametrize("model", [vfl.HomoLogisticRegression, vfl.HomoFMClassifier])
def test_in_one_process_all_the_rows_together_must_clear_the_floors(model):
    wide = people(240, [f"x{at}" for at in range(25)])
    with pytest.raises(vfl.Error, match=r"240 rows in all, too few for 25 .*rows_per_column"):
        fit(dealt(wide), model)
    with pytest.raises(vfl.Error, match=r"20 rows of the rarest class.*rarer_per_column"):
        fit(dealt(wide.iloc[:, 15:].assign(y=np.r_[[2] * 20, wide.y[20:]])), model)


@pytest.mark.full_size
def test_an_outlier_within_the_floor_shows_no_more_than_its_leverage():
    """Its column's products with the others are mostly its own other cells."""
    names = [f"x{at}" for at in range(20)]
    table, encoders = people(400, names), [Numbers(name, 0.0, False) for name in names]
    guesses = []
    for row in range(20):
        far = table.assign(x0=table.x0.mask(table.index == row, 50))
        guesses.append(products(floored(far), encoders)[0, 1:-1])
    explained = np.corrcoef(np.ravel(guesses), table[names[1:]][:20].to_numpy().ravel())[0, 1] ** 2
    print(f"R² of the other cells of a row with leverage 0.87: {explained:.2f}")
    assert 0.5 < explained < 0.9
