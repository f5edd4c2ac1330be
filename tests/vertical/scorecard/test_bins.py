import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

import vfl
from vfl._base.floors import Floors
from vfl._vertical.scorecard.bins import fit_binning
from vfl._vertical.scorecard.coarse_classing import coarse_groups
from vfl._vertical.scorecard.isolation import safe_merges
from vfl._vertical.scorecard.woe import Tally

numbers = st.sampled_from([np.nan, 0.0, 0.1 + 0.2, 0.3, -7.0, -999.0]) | st.floats(-1e9, 1e9)
words = st.sampled_from(["", "a", "b", "c", "d", "e", "other", "missing"])


@st.composite
def columns(draw):
    text = draw(st.booleans())
    runs = draw(st.lists(st.tuples(words if text else numbers, st.integers(1, 40)), min_size=1))
    return np.array([v for v, count in runs for _ in range(count)], object if text else float)


@given(columns(), st.integers(2, 6), st.integers(10, 30), st.sampled_from([1, 30]))
def test_no_bin_is_too_small_and_every_row_has_one(cells, bins, min_size, stretch):
    binning = fit_binning("c", cells, bins, min_size, 10)
    sizes = np.bincount(binning.assign(cells))
    assert sizes.tolist() == binning.sizes.tolist()
    assert len(set(binning.describe())) == binning.count
    assert len(sizes) == 1 or sizes.min() >= 10
    assert binning.stability_index(cells, np.zeros(len(cells), bool), 10) == 0
    if len(sizes) > 1:
        labels = np.arange(len(cells)) // stretch % 3 == 0
        labels[-1] = False
        tally = Tally.of(binning, binning.assign(cells), labels)
        groups = coarse_groups(tally, monotone=False, bins=bins, min_size=min_size)
        final, merged = binning.merged(groups), tally.merged(groups)
        assert Tally.of(final, final.assign(cells), labels) == merged
        values = merged.rows[: final.value_bins]
        assert len(values) <= bins
        assert len(values) == 1 or min(values) >= min_size


def test_without_ties_the_bins_are_those_of_pandas():
    values = np.random.default_rng(0).lognormal(size=997)
    codes = fit_binning("c", values, 10, 10, 10).assign(values)
    assert (codes == pd.qcut(values, 10, labels=False)).all()


def test_a_value_that_fills_most_rows_leaves_the_rest_their_own_bins():
    values = np.r_[np.arange(30.0), np.full(940, 50), np.arange(60.0, 90)]
    binning = fit_binning("c", values, 5, 10, 10)
    assert binning.describe() == ["(-inf, 30]", "(30, 50], missing", "(50, inf]"]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)).filter(any)), st.booleans())
def test_merged_bins_are_monotone_and_have_rows_of_both_classes(counts, missing):
    events, others = np.array([(15, 15), *counts, (3, 30)]).T
    tally = Tally((events + others).tolist(), events.tolist(), True, missing)
    values = len(events) - missing
    groups = coarse_groups(tally, monotone=True, bins=100, min_size=1)
    trends = [
        IsotonicRegression(increasing=rising).fit_transform(
            range(values), tally.rates[:values], sample_weight=tally.rows[:values]
        )
        for rising in (True, False)
    ]
    assert any(np.allclose(tally.merged(groups).rates[groups][:values], t) for t in trends)

    groups = coarse_groups(tally, monotone=True, floor=10, bins=100, min_size=1)
    final = tally.merged(groups)
    assert min(*final.events, *np.subtract(final.rows, final.events)) >= 10
    assert set(np.diff(groups[:values])) <= {0, 1}


def test_a_few_missing_values_in_text_are_no_drift_and_their_bin_says_so():
    cells = np.array(["a"] * 200 + ["b"] * 194 + [""] * 6, object)
    binning = fit_binning("x", cells, 10, 10, 10)
    assert binning.describe() == ["'a', other, missing", "'b'"]
    assert binning.stability_index(cells, np.zeros(400, bool), 10) == 0


def test_no_two_columns_bins_differ_in_fewer_rows_than_the_floor():
    columns = {
        f"x{missing}": np.where(np.arange(400) < missing, np.nan, 1.0) for missing in (100, 109)
    }
    binnings = [fit_binning(name, cells, 10, 10, 10) for name, cells in columns.items()]
    with pytest.warns(vfl.PrivacyWarning, match="merged further"):
        groups = safe_merges("bureau", binnings, columns, Floors())
    assert sorted(own.max() for own in groups) == [0, 1]
    assert all(own.any() for own in safe_merges("", binnings, columns, Floors(rows_per_value=8)))
