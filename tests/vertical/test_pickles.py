"""A pickle or a copy of a fitted object holds what `save` writes, and no row."""

import copy
import io
import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import get_tags

import vfl
from tests.support import banks_of, made_ratings, made_table, parties_of, raters
from tests.vertical.models import every_kind, fitted, scores

ROWS = 419
"""A prime, so that no other array has a dimension of this length."""


def people(seed):
    """With gaps and text, and ids and notes that cannot be in a pickle by chance."""
    generator, table = np.random.default_rng(seed), made_table(ROWS, seed)
    table["id"] = [f"person-{number:x}" for number in generator.integers(2**40, 2**41, ROWS)]
    table["g_kind"], table["h_kind"] = generator.choice(["north", "south"], (2, ROWS))
    table.loc[generator.random(ROWS) < 0.3, "k1"] = np.nan
    return table


def assert_holds_no_row(thing, table):
    """No id, no row's cells, and nothing with a value for each row."""
    lengths, file = set(), io.BytesIO()

    class Watching(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, np.ndarray):
                lengths.update(part.shape)
            elif isinstance(part, list | tuple | dict | set | frozenset):
                lengths.add(len(part))

    Watching(file).dump(thing)
    data = file.getvalue()
    assert not [name for name in table["id"] if name.encode() in data]
    assert max(lengths) < len(table) / 3
    cells = table.select_dtypes(float)
    found = cells.map(
        lambda cell: any(np.array(cell, kind).tobytes() in data for kind in ("<f8", ">f8"))
    )
    # The edge of a bin can be one cell of one row.
    assert (found & cells.notna()).sum(axis=1).max() < cells.shape[1] / 2


def saved(model, folder):
    """A field at its default may be written or left out: msgspec compares them by identity."""
    model.save(folder)
    read = json.JSONDecoder(
        object_hook=lambda fields: {k: v for k, v in fields.items() if v not in (0, "paillier")}
    )
    return {path.name: read.decode(path.read_text()) for path in folder.iterdir()}


@pytest.mark.parametrize("kind", every_kind("linear"))
def test_a_pickled_model_holds_no_row_and_scores_the_same(kind, tmp_path):
    table = people(seed=len(kind))
    model = fitted(kind, table)
    vfl.write_report(model, tmp_path / "before.html")
    assert_holds_no_row(model, table)
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_holds_no_row(vars(other), table)
        assert other.get_params() == model.get_params()
        assert saved(other, tmp_path / "other") == saved(model, tmp_path / "model")
    few = table.head(25)
    np.testing.assert_allclose(scores(other, few), scores(model, few), atol=1e-4)
    vfl.write_report(other, tmp_path / "after.html")
    assert type(model).__name__ in (tmp_path / "after.html").read_text()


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
def test_a_pickled_screening_holds_no_row_and_selects_the_same():
    table = people(2)
    screening = vfl.HeteroScreening(bins=4, n_jobs=1).fit(parties_of(table))
    assert_holds_no_row(screening, table)
    other = pickle.loads(pickle.dumps(screening))
    pd.testing.assert_frame_equal(other.columns_, screening.columns_)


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


ESTIMATORS = [
    name
    for name in vfl.__all__
    if isinstance(getattr(vfl, name), type) and issubclass(getattr(vfl, name), BaseEstimator)
]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_scikit_learn_knows_each_estimators_type(name):
    model = getattr(vfl, name)()
    classifies = hasattr(model, "predict_proba")
    regresses = hasattr(model, "predict") and not classifies
    assert (is_classifier(model), is_regressor(model)) == (classifies, regresses)
    tags = get_tags(model)
    assert (bool(tags.classifier_tags), bool(tags.regressor_tags)) == (classifies, regresses)
    assert bool(tags.transformer_tags) == hasattr(model, "transform")
    assert not tags.target_tags.required
    assert tags.target_tags.positive_only == ("Poisson" in name)
    assert not classifies or tags.classifier_tags.multi_class == (name != "HeteroScorecard")
