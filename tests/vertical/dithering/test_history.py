"""Which data sets get noise, and what a peer could then tell of one row."""

import numpy as np
import pytest
from sklearn.model_selection import KFold

from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._vertical.dithering.history import Changes, History

ROWS, FEWEST = 2000, 200
GENERATOR = np.random.default_rng(0)
LABELS, CELLS = GENERATOR.random(3 * ROWS) < 0.3, GENERATOR.normal(size=(2, 3 * ROWS))
FIRST = np.arange(ROWS)


@pytest.fixture
def record(tmp_path):
    def record(rows, labels=LABELS, columns=None, fewest=FEWEST, peer="bureau", **options):
        keys = [b"person %d" % row for row in rows]
        table = {"a": CELLS[0], "b": CELLS[1]} if columns is None else columns
        cells = {name: values[rows] for name, values in table.items()}
        with ledger.transaction() as db:
            seen = (history := History(db, peer, "guest")).read(keys, cells, fewest, labels[rows])
            return history.record(seen, labels[rows], fewest, **{"theirs": None, **options})

    with Ledger(Home(tmp_path)) as ledger:
        yield record


def rows_hiding(jobs, row):
    """The noise, in rows, of the best unbiased estimate of that row's value from the jobs' sums.

    The covariance comes from the noise that the jobs draw, and not from the ledger's model of it.
    """
    generator, sums = np.random.default_rng(0), []
    for draw in range(100):
        values, weights = generator.normal(size=3 * ROWS), generator.choice([-1, 1], 3 * ROWS)
        sums.append([weights[r] @ (values[r] + noise.draw(str(draw))) for r, noise in jobs])
    members = np.array([row in rows for rows, _ in jobs], float)
    return 1 / (members @ np.linalg.pinv(np.cov(np.transpose(sums)), 1e-9) @ members)


def folds_of(rows):
    return [rows[train] for train, _ in KFold(5, shuffle=True, random_state=0).split(rows)]


def test_tuning_and_large_changes_get_no_noise(record):
    jobs = [record(fold) for fold in folds_of(FIRST)]
    jobs += [record(FIRST), record(FIRST[::-1], columns={"b": CELLS[1].astype(np.float32)})]
    jobs += [record(FIRST, columns={"a": np.exp(CELLS[0])}), record(FIRST, variant="balanced")]
    jobs += [record(FIRST, fewest=ROWS), record(np.arange(ROWS + 3 * FEWEST))]
    jobs += [record(FIRST[1:], labels=CELLS[0] > limit) for limit in (0, 1.5)]
    jobs += [record(FIRST[1:], peer="telco")]
    assert not any(job.variance or job.changes.marks for job in jobs)


@pytest.mark.parametrize(
    "change",
    [
        {"rows": FIRST[1:]},
        {"rows": np.arange(ROWS + FEWEST // 2)},
        {"labels": LABELS ^ (np.arange(3 * ROWS) == 7)},
        {"columns": {"a": CELLS[0] + (np.arange(3 * ROWS) == 7)}},
        {"columns": {"renamed": CELLS[0] + (np.arange(3 * ROWS) == 7)}},
    ],
)
def test_a_small_change_gets_noise_which_a_repeat_cannot_average(record, change):
    record(FIRST)
    once, again = (record(**{"rows": FIRST, **change}) for _ in range(2))
    assert FEWEST / 2 < once.variance * ROWS < 2 * FEWEST and once.changes.marks
    assert once.draw("label").var() == pytest.approx(once.variance, rel=0.2)
    assert np.array_equal(once.draw("label"), again.draw("label"))
    assert once.changes == again.changes
    assert not record(FIRST).variance


@pytest.mark.parametrize("step", [0, 1e-6, 10])
def test_a_changed_cell_is_marked_under_any_rescaling_mixing_or_recoding(record, step):
    spike = step * (np.arange(3 * ROWS) == 7)
    town = np.array(["north", "south", "east"], object)[np.arange(3 * ROWS) % 3]
    record(FIRST, columns={"a": CELLS[0], "b": CELLS[1], "town": town})
    recoded = np.where(spike > 0, "EAST", [name.upper() for name in town]).astype(object)
    for change in [
        {"columns": {"a": 1000 - 2 * (CELLS[0] + spike)}},
        {"columns": {"sum": CELLS[0] + CELLS[1] + np.roll(spike, 1)}},
        {"columns": {"region": recoded}},
        {"labels": 100 * (LABELS + np.roll(spike, 2))},
    ]:
        marks = record(FIRST, **change).changes.marks
        assert bool(marks) == bool(step) and record(FIRST, **change).changes.marks == marks


@pytest.mark.parametrize(
    ("first", "recoded", "rows"),
    [
        (LABELS, ~LABELS, FIRST),
        (
            np.arange(3 * ROWS) % 3,
            np.array(["c", "a", "b"], object)[np.arange(3 * ROWS) % 3],
            FIRST,
        ),
        (CELLS[0] * CELLS[1], 5 - 100 * CELLS[0] * CELLS[1], FIRST),
        (CELLS[0] * CELLS[1], 5 - 100 * CELLS[0] * CELLS[1], FIRST[1:]),
    ],
)
def test_a_recoded_label_is_dithered_only_with_a_correction(record, first, recoded, rows):
    corrected = recoded.copy()
    corrected[7] = next(value for value in recoded if value != recoded[7])
    for peer, labels, kept in ("bureau", recoded, FIRST), ("telco", corrected, rows):
        record(FIRST, first, peer=peer)
        once, again = (record(kept, labels, peer=peer) for _ in range(2))
        assert (once.variance * ROWS > FEWEST) == (labels is corrected)
        assert once.changes == again.changes


def test_columns_that_are_equal_as_float32_are_no_repeat(record):
    one, other = (record(FIRST, columns={"a": 1e10 + cells}) for cells in CELLS)
    assert one.changes.digest != other.changes.digest


def with_and_without(row):
    others = [FIRST[other != FIRST] for other in range(10, 14)]
    return [each for rows in others for each in (rows, rows[rows != row])]


@pytest.mark.parametrize(
    "tables",
    [
        [FIRST[1:], FIRST + ROWS, np.arange(2 * ROWS)],
        [FIRST[1:], *folds_of(FIRST), FIRST],
        [FIRST[1:], FIRST, *folds_of(FIRST)],
        with_and_without(0),
        [FIRST[erased:] for erased in range(5)],
    ],
    ids=["two tables and their union", "folds first", "folds last", "in and out", "erasures"],
)
def test_no_combination_of_jobs_isolates_a_row(record, tables):
    jobs = [(rows, record(rows)) for rows in tables]
    assert rows_hiding(jobs, 0) > 0.5 * FEWEST


def test_a_peers_corrections_each_add_noise_to_that_of_the_earlier_ones(record):
    jobs = []
    for corrected in range(5):
        cells = {"a": CELLS[0] + (np.arange(3 * ROWS) < corrected)}
        marks = record(FIRST, columns=cells, peer="bank").changes.marks[8 * corrected :]
        jobs.append(record(FIRST, theirs=Changes(b"the peer", marks=marks)))
    seeds = [[each.seed for each in job.increments] for job in jobs]
    assert seeds == [seeds[-1][:count] for count in range(5)] and len(seeds[-1]) == 4


def test_a_wide_job_is_dithered_where_a_narrow_one_was_not(record):
    more = np.arange(ROWS + 2 * FEWEST)
    assert not record(FIRST).variance and not record(more).variance
    assert not record(FIRST, fewest=5 * FEWEST).variance
    assert record(more, fewest=5 * FEWEST).variance * ROWS > 3 * FEWEST


def test_another_weighting_of_the_label_gets_other_noise(record):
    record(FIRST)
    plain, weighted = (record(FIRST[1:], variant=each).draw("label") for each in ("", "balanced"))
    assert weighted.std() > plain.std() > 0 and abs(np.corrcoef(plain, weighted)[0, 1]) < 0.15


def test_the_noise_grows_with_each_refit_and_ends_once_the_changes_are_many(record):
    variances = [record(np.arange(ROWS + 50 * month)).variance * ROWS for month in range(16)]
    assert variances[:4] == sorted(variances[:4]) and variances[1] > FEWEST
    assert 0 in variances[4:]


def test_the_ledger_holds_no_id_name_or_cell(record, tmp_path):
    record(FIRST, columns={"income": CELLS[0], "town": np.full(3 * ROWS, "Ostrava", object)})
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    cell = CELLS[0, :1]
    for secret in b"person 1", b"income", b"Ostrava", cell.tobytes(), cell.astype("f4").tobytes():
        assert secret not in stored
