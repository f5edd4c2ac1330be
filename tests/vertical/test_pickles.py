"""A pickle or a copy of a fitted object holds what `save` writes, and no row."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.utils import get_tags

import vfl
from tests.support import banks_of, made_ratings, made_table, parties_of, raters
from tests.vertical.models import fitted
from tests.vertical.pickles import ROWS, assert_holds_no_row, people, saved


def test_a_summary_adds_no_row_and_an_unpickled_model_asks_for_the_tables():
    table = made_table(ROWS).assign(id=people(1)["id"])
    model = fitted("linear", table)
    summary = model.summary()
    assert_holds_no_row([model, summary], table)
    other = pickle.loads(pickle.dumps(model))
    with pytest.raises(vfl.Error, match=r"pickled.*summary\(\[guest, host\]\)"):
        other.summary()
    pd.testing.assert_frame_equal(other.summary(parties_of(table)), summary, atol=1e-4)


@pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning", "ignore::vfl.DataWarning")
def test_a_pickled_search_holds_its_scores_and_no_row():
    table = people(3)[["id", "y", "g0", "g1", "h0"]]
    model = vfl.HeteroLinearRegression(gradients="bfv", n_jobs=1)
    result = vfl.cross_validate(model, parties_of(table), cv=2, param_grid={"alpha": [1, 1e5]})
    assert_holds_no_row(result, table)
    other = pickle.loads(pickle.dumps(result))
    pd.testing.assert_frame_equal(other.scores, result.scores)
    assert (repr(other), other.best.alpha) == (repr(result), 1)
    assert len(result.predictions) == 2 * ROWS
    with pytest.raises(AttributeError, match="must hold no row"):
        _ = other.predictions


def test_a_pickled_horizontal_model_holds_no_row_and_scores_the_same():
    table = made_table(3 * ROWS)
    table["id"] = "person-" + table["id"]
    model = vfl.HomoLogisticRegression(n_jobs=1).fit(banks_of(table))
    assert_holds_no_row(model, table)
    other = pickle.loads(pickle.dumps(model))
    pd.testing.assert_frame_equal(other.predict_proba(table), model.predict_proba(table))


def test_a_pickled_rating_model_names_its_users_as_save_does_but_holds_no_rating(tmp_path):
    ratings = made_ratings()
    with warnings.catch_warnings(action="ignore"):
        model = vfl.HeteroSVD(n_factors=2, epochs=2, n_jobs=1).fit(raters(ratings))
    data = pickle.dumps(model)
    inner = ratings["stars"][ratings["stars"].between(1, 5, inclusive="neither")]
    assert not [stars for stars in inner if np.float64(stars).tobytes() in data]
    other = pickle.loads(data)
    assert saved(other, tmp_path / "other") == saved(model, tmp_path / "model")
    pd.testing.assert_series_equal(other.predict(raters(ratings)), model.predict(raters(ratings)))


@pytest.mark.parametrize("name", ["HomoFMClassifier", "HomoLogisticRegression"])
def test_scikit_learn_knows_that_a_horizontal_model_classifies(name):
    model = getattr(vfl, name)()
    assert is_classifier(model) and not is_regressor(model)
    assert get_tags(model).classifier_tags.multi_class
