"""The report's figures against scikit-learn, DeLong's formula and the bootstrap."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics as reference

from vfl._ml import metrics
from vfl._ml.bands import Bands
from vfl._ml.measures import Measures, Target
from vfl._report.charts import Axis

GENERATOR = np.random.default_rng(0)
FIRST, SECOND = GENERATOR.normal(size=(2, 1000))
EVENTS = GENERATOR.random(1000) < expit(FIRST + SECOND - 1)
JOINT, ALONE = expit(FIRST + SECOND - 1).round(2), expit(FIRST - 1).round(2)  # With ties.
CHANCES = softmax(GENERATOR.normal(size=(1000, 3)), axis=1)
CLASSES = (GENERATOR.random((1000, 1)) > CHANCES.cumsum(axis=1)).sum(axis=1)
MEMBERS = np.equal.outer(CLASSES, range(3))
COUNTS, RATES = GENERATOR.poisson(3 * JOINT).astype(float), 3 * JOINT + 0.01


def mean_auc(members, chances):
    return Measures.of(Target.SEVERAL_CLASSES, members, chances).estimates["roc_auc_ovr"]


def test_measures_equal_scikit_learns():
    two = np.column_stack([~EVENTS, EVENTS]), np.column_stack([1 - JOINT, JOINT])
    for estimate, expected in [
        (metrics.auc(EVENTS, JOINT), reference.roc_auc_score(EVENTS, JOINT)),
        (metrics.ks(EVENTS, JOINT), stats.ks_2samp(JOINT[EVENTS], JOINT[~EVENTS]).statistic),
        (metrics.log_loss(*two), reference.log_loss(EVENTS, JOINT)),
        (metrics.brier(*two), reference.brier_score_loss(EVENTS, JOINT)),
        (metrics.log_loss(MEMBERS, CHANCES), reference.log_loss(CLASSES, CHANCES)),
        (metrics.brier(MEMBERS, CHANCES), reference.brier_score_loss(CLASSES, CHANCES)),
        (metrics.accuracy(MEMBERS, CHANCES), reference.accuracy_score(CLASSES, CHANCES.argmax(1))),
        (
            mean_auc(MEMBERS, CHANCES),
            reference.roc_auc_score(CLASSES, CHANCES, multi_class="ovr"),
        ),
        (metrics.rmse(COUNTS, RATES), reference.root_mean_squared_error(COUNTS, RATES)),
        (metrics.mae(COUNTS, RATES), reference.mean_absolute_error(COUNTS, RATES)),
        (metrics.r_squared(COUNTS, RATES), reference.r2_score(COUNTS, RATES)),
        (metrics.poisson_deviance(COUNTS, RATES), reference.mean_poisson_deviance(COUNTS, RATES)),
    ]:
        assert estimate.value == pytest.approx(expected, abs=1e-12)


def test_the_gain_in_auc_has_delongs_error():
    wins = np.array([np.sign(np.subtract.outer(s[EVENTS], s[~EVENTS])) for s in (JOINT, ALONE)]) / 2
    covariance = np.cov(wins.mean(axis=2)) / EVENTS.sum() + np.cov(wins.mean(axis=1)) / sum(~EVENTS)
    gain = metrics.auc(EVENTS, JOINT) - metrics.auc(EVENTS, ALONE)
    reach = stats.norm.ppf(0.975) * np.sqrt([1, -1] @ covariance @ [1, -1])
    assert gain.interval == pytest.approx((gain.value - reach, gain.value + reach), abs=1e-12)


@pytest.mark.parametrize(
    ("measure", "actual", "joint", "alone"),
    [
        (metrics.ks, EVENTS, JOINT, ALONE),
        (mean_auc, MEMBERS, CHANCES, np.roll(CHANCES, 1, axis=0) + CHANCES),
        (metrics.rmse, COUNTS, RATES, 3 * ALONE),
        (metrics.r_squared, COUNTS, RATES, 3 * ALONE),
    ],
    ids=["ks", "mean_auc", "rmse", "r_squared"],
)
def test_errors_agree_with_a_paired_bootstrap(measure, actual, joint, alone):
    resamples = np.random.default_rng(1).integers(1000, size=(150, 1000))
    values = np.array([[measure(actual[r], s[r]).value for s in (joint, alone)] for r in resamples])
    level = measure(actual, joint)
    assert level.error == pytest.approx(values[:, 0].std(), rel=0.2)
    assert (level - measure(actual, alone)).error == pytest.approx(np.diff(values).std(), rel=0.25)


def test_a_rates_interval_is_wilsons():
    for events in (0, 7, 20):
        expected = stats.binomtest(events, 20).proportion_ci(method="wilson")
        found = metrics.wilson(np.array(events / 20), np.array(20))
        assert found == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize(
    "scores", [FIRST, JOINT, JOINT.round(), np.zeros(1000), FIRST[:25], FIRST[:157]]
)
def test_bands_hold_ten_rows_and_do_not_depend_on_the_order_of_ties(scores):
    events = EVENTS[: len(scores)]
    bands = Bands.of(events, scores)
    assert bands.rows.min() >= 10
    assert (bands.rows.sum(), bands.actual.sum()) == (len(scores), events.sum())
    assert bands.actual.tolist() == Bands.of(events[::-1], scores[::-1]).actual.tolist()
    for most in (10, 20):
        assert set(bands.merged(most).depth) <= set(bands.depth)
    curve = np.column_stack(reference.roc_curve(events, scores, drop_intermediate=False)[:2])
    for point in zip(bands.others_captured, bands.captured, strict=True):
        assert np.abs(curve - point).sum(axis=1).min() < 1e-12


@pytest.mark.parametrize(
    "values", [[0, 0], [0, 0.3], [-7, 12], [5e4, 5.01e4], [1e-9, 3e-9], [4, 4]]
)
def test_an_axis_covers_its_values_with_distinct_labels(values):
    axis = Axis.covering("", values)
    assert 2 <= len(set(map(axis.label, axis.ticks))) == len(axis.ticks) <= 9
    assert axis.fraction(values) == pytest.approx(np.clip(axis.fraction(values), 0, 1), abs=1e-6)
