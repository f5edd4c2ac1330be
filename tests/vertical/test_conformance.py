"""What every family must do, checked on each estimator in the list and on a toy one."""

import copy
import inspect
import pickle

import pandas as pd
import pytest
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.utils import get_tags

import vfl
from tests.network.sites import Site
from tests.support import made_ratings, parties_of, raters
from tests.vertical.pickles import assert_holds_no_row, people, saved
from vfl._serving.server import Server
from vfl._vertical import families

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EVERY = list(families.ESTIMATORS)
TABLE = people(seed=0)
_QUICK = {
    **{"n_jobs": 1, "random_state": 0, "gradients": "bfv", "min_iv": 0, "bins": 4},
    **{"n_estimators": 2, "max_depth": 2, "epochs": 1, "start": "zero", "optimizer": "sgd"},
}


def named(kinds):
    return pytest.mark.parametrize("kind", kinds, ids=lambda kind: kind.__name__)


def quick(kind):
    arguments = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in _QUICK.items() if name in arguments})


def parties_for(kind):
    return raters(made_ratings(210, 48)) if kind is vfl.HeteroSVD else parties_of(TABLE)


def results(model, parties):
    """What the guest gets of a fitted model."""
    if hasattr(model, "transform"):
        return model.columns_[["iv", "bins"]].reset_index(drop=True)
    if hasattr(model, "scorer"):
        return pd.DataFrame(getattr(model, "predict_proba", model.predict)(parties))
    return pd.DataFrame(model.predict(parties[0]))


def assert_alike(found, expected, atol=1e-4):
    assert found.notna().all(axis=None) and found.iloc[:, 0].nunique() > 1
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=atol)


def test_the_list_has_every_public_vertical_estimator():
    public = {getattr(vfl, name) for name in vfl.__all__ if name.startswith("Hetero")}
    assert public == set(EVERY)
    assert all(issubclass(kind, BaseEstimator) for kind in EVERY)


@named(EVERY)
def test_it_clones_and_describes_itself_to_scikit_learn(kind):
    model = quick(kind)
    assert clone(model).get_params() == model.get_params()
    classifies = hasattr(model, "predict_proba")
    regresses = hasattr(model, "predict") and not classifies
    assert (is_classifier(model), is_regressor(model)) == (classifies, regresses)
    tags = get_tags(model)
    assert (bool(tags.classifier_tags), bool(tags.regressor_tags)) == (classifies, regresses)
    assert bool(tags.transformer_tags) == hasattr(model, "transform")
    assert not tags.target_tags.required
    assert tags.target_tags.positive_only == (kind is vfl.HeteroPoissonRegression)
    assert not classifies or tags.classifier_tags.multi_class == (kind is not vfl.HeteroScorecard)
    with pytest.raises(vfl.Error, match="not fitted"):
        model.save("nowhere")


@named(EVERY)
def test_it_is_the_same_model_saved_pickled_and_served(kind, tmp_path):
    parties = parties_for(kind)
    model = quick(kind).fit(parties)
    expected = results(model, parties)
    assert list(model.disclosures_) == [party.name for party in parties]
    assert not hasattr(clone(model), "disclosures_")

    files = saved(model, tmp_path / "model")
    loaded = vfl.load(tmp_path / "model").set_params(n_jobs=1)
    assert (type(loaded), loaded.disclosures_) == (kind, model.disclosures_)
    assert_alike(results(loaded, parties), expected)

    for other in (loaded, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert saved(other, tmp_path / "other") == files
        if kind is not vfl.HeteroSVD:  # Its parts have factors for each user.
            assert_holds_no_row([model, vars(other)], TABLE)
    assert other.get_params() == model.get_params()
    if hasattr(model, "predict"):
        vfl.write_report(other, tmp_path / "report.html")
        assert kind.__name__ in (tmp_path / "report.html").read_text()

    guest, host = parties
    near, far = Site(tmp_path / "guest", guest.name), Site(tmp_path / "host", host.name)
    far.trust(near)
    with Server(far.home, {"customers": host}, "127.0.0.1:0", 4, n_jobs=1) as server:
        parties = [guest, near.connect(far, server.port)]
        remote = quick(kind).fit(parties)
        assert list(saved(remote, tmp_path / "remote")) == ["guest.json"]
        served = vfl.load(tmp_path / "remote").set_params(n_jobs=1)
        assert_alike(results(served, parties), expected, atol=2e-3)
    [part] = far.home.path.glob("parts/*/*.json")
    assert far.cli("parts", "show", part.stem) == 0
    assert not [*far.home.path.rglob("*.checkpoint"), *near.home.path.glob("checkpoints/*.json")]
