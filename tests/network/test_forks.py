"""vfl inside the processes of a pool, a task queue or a web server."""

import multiprocessing
import os
import subprocess
import sys

import pytest

import vfl
from tests.cluster.clusters import Cluster
from tests.network.test_scorer import Deployed
from tests.support import ROOT, SAMPLES, made_table, parties_of
from vfl._net.cluster.address import cluster_at
from vfl._net.cluster.workers import ClusterWorkers

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.mark.full_size
@pytest.mark.usefixtures("exact_scores")
def test_a_forked_child_scores_or_is_told_why_not_and_leaves_its_parent_alone(bank, tmp_path):
    with Deployed(bank, "linear") as deployed:
        deployed.table.to_csv(tmp_path / "rows.csv", index=False)
        guest = subprocess.run(
            [sys.executable, ROOT / "tests/network/forking.py", SAMPLES / "linear-v1", "rows.csv"],
            cwd=tmp_path,
            env={**os.environ, "VFL_HOME": str(bank.home.path)},
            capture_output=True,
            text=True,
        )
        assert guest.returncode == 0, guest.stderr
        assert "Traceback" not in guest.stderr
        assert len(deployed.connections()) == 3
    said = dict(line.split(": ", 1) for line in guest.stdout.splitlines())
    assert "Close scorers before forking" in said["open"]
    for moment in ("parent", "closed", "failed"):
        assert float(said[moment]) == pytest.approx(deployed.rows.score[0])


def assert_ends(start_method, function, *arguments):
    process = multiprocessing.get_context(start_method).Process(target=function, args=arguments)
    process.start()
    process.join(90)
    process.kill()
    assert process.exitcode == 0


def send_large_tasks_around_a_fork(address):
    def send():
        with ClusterWorkers(cluster_at(address)) as workers:
            assert list(workers.map(len, [(bytes(30 << 20),)])) == [30 << 20]

    send()
    assert_ends("fork", send)


@pytest.mark.full_size
def test_a_forked_child_uses_the_cluster_that_its_parent_used(tmp_path):
    # The parent is a new process, so that no earlier test's thread holds a lock at the fork.
    with Cluster(tmp_path, workers=1) as cluster:
        assert_ends("spawn", send_large_tasks_around_a_fork, cluster.address)


def test_the_forked_child_of_a_server_is_told_that_it_cannot_connect_or_serve(bank, bureau):
    guest, host = parties_of(made_table(200))

    def child():
        with pytest.raises(vfl.Error, match="does not survive a fork"):
            vfl.align([guest, remote], n_jobs=1)
        with pytest.raises(vfl.Error, match="does not survive a fork"):
            bureau.server(customers=host.table)

    with bureau.server(customers=host.table) as server:
        remote = bank.connect(bureau, server.port)
        assert_ends("fork", child)
        assert len(vfl.align([guest, remote], n_jobs=1)[0].table) == 200


def vertical_weights(n_jobs):
    """With enough ids that blinding them takes two tasks."""
    model = vfl.HeteroLogisticRegression(sigmoid="taylor", gradients="bfv", n_jobs=n_jobs)
    return model.fit(parties_of(made_table(2100))).coef_


def test_a_fit_runs_inside_a_process_pool():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        weights = pool.apply_async(vertical_weights, [2]).get(300)
    assert weights.to_numpy() == pytest.approx(vertical_weights(1).to_numpy(), abs=1e-4)


@pytest.mark.full_size
def test_a_fit_runs_inside_a_dask_worker(tmp_path):
    with Cluster(tmp_path, workers=1) as cluster, cluster.client() as client:
        weights = client.submit(vertical_weights, 2).result(300)
    assert weights.to_numpy() == pytest.approx(vertical_weights(1).to_numpy(), abs=1e-4)
