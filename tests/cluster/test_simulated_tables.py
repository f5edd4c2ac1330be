import numpy as np
import pytest

import vfl
from tests.cluster.clusters import Cluster
from tests.horizontal.test_floored_rows import people
from tests.support import banks_of, made_table
from vfl._audit.sites import serving
from vfl._horizontal.tabular.learner import TableLearner
from vfl._net.cluster.workers import ClusterWorkers

TABLE = made_table(600).assign(region=np.resize(["north", "south"], 600))


def fit(banks, **settings):
    return vfl.HomoLogisticRegression(n_jobs=1, **settings).fit(banks)


def test_members_answer_on_the_cluster_and_the_model_is_the_same(cluster, monkeypatch):
    expected = fit(banks_of(TABLE)).predict_proba(TABLE)
    monkeypatch.delattr(TableLearner, "respond")  # Here, and not on the workers.
    found = fit(banks_of(TABLE, cluster=cluster.address)).predict_proba(TABLE)
    assert np.abs(found - expected).to_numpy().max() < 1e-9


@pytest.mark.filterwarnings("ignore::vfl.PrivacyWarning")
def test_a_table_that_names_a_cluster_is_dithered_like_any_other(cluster):
    rows = people(1200)
    with serving({"table": vfl.Party("bureau", rows[600:], "id", "y")}) as sites:

        def weights(place, **settings):
            own = vfl.Party("bank", rows[:600], "id", "y", cluster=place)
            return fit([own, sites.remote("table")], **settings).coef_

        weights(None)
        # Its weights change in the middle of such a job.
        found, expected = (weights(at, bounds={"a": (-9, 9)}) for at in (cluster.address, None))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_cluster_gets_only_the_tables_that_name_it(cluster, monkeypatch, tmp_path):
    sent, hold = {}, ClusterWorkers.hold

    def noting(workers, learners):
        sent[workers._cluster.address] = list(learners)
        return hold(workers, learners)

    monkeypatch.setattr(ClusterWorkers, "hold", noting)
    with Cluster(tmp_path, 1) as other:
        places = cluster.address, other.address, None
        fit([banks_of(TABLE, cluster=place)[at] for at, place in enumerate(places)])
    assert sent == {cluster.address: ["bank-0"], other.address: ["bank-1"]}


@pytest.mark.full_size
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_budget_is_kept_and_a_members_warning_arrives_once(cluster):
    table = TABLE[["id", "y", "g0"]].assign(y=[2, *TABLE["y"][1:]])
    known = {"classes": [0, 1], "bounds": {"g0": (-5, 5)}, "max_iter": 4}
    with pytest.warns(vfl.DataWarning) as caught:
        model = fit(banks_of(table, cluster=cluster.address), privacy=vfl.DP(8, 1e-5), **known)
    assert sum("1 row(s) are skipped" in str(warning.message) for warning in caught) == 1
    assert 0 < model.epsilon_ <= 8
