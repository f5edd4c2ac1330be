import itertools
import os
import signal
import socket
import threading

import dask
import distributed
import pytest
from cryptography.exceptions import InvalidTag

import vfl
from tests.cluster import kernels
from tests.cluster.clusters import Cluster
from vfl._base.errors import DivergedError
from vfl._net.cluster import connection, sealing, worker_side
from vfl._net.cluster.address import cluster_at
from vfl._net.cluster.workers import ClusterWorkers
from vfl_crypto import bfv
from vfl_crypto.alarm import Alarm


def on(cluster, alarm=None):
    return ClusterWorkers(cluster_at(cluster.address), alarm)


def test_results_keep_their_order_and_come_from_both_workers(cluster, tmp_path):
    with on(cluster) as workers:
        assert list(workers.map(pow, [(n, 2) for n in range(12)])) == [n * n for n in range(12)]
        assert set(workers.map(kernels.meet, [(tmp_path,)] * 2)) == cluster.pids


def test_equal_tasks_each_draw_their_own_randomness(cluster):
    with on(cluster) as workers:
        assert len(set(workers.map(os.urandom, [(16,)] * 6))) == 6


def test_only_a_few_tasks_are_read_ahead(cluster):
    read = itertools.count()
    with on(cluster) as workers:
        next(workers.map(abs, ((number,) for number in read)))
    assert next(read) < 10


def test_a_task_over_dasks_size_for_a_warning_runs(cluster):
    with on(cluster) as workers:
        assert list(workers.map(len, [(bytes(11_000_000),)])) == [11_000_000]


def test_a_task_whose_worker_dies_gives_the_second_runs_result(cluster, tmp_path):
    marker = tmp_path / "first"
    with on(cluster) as workers:
        [drawn] = workers.map(kernels.run_and_die_once, [(marker, os.urandom, 16)])
    kernels.wait_for(lambda: len(cluster.pids) == 1)
    assert len(drawn) == 16 and repr(drawn) != marker.read_text()


def test_a_task_that_kills_every_worker_is_a_clear_error(tmp_path):
    with (
        Cluster(tmp_path, 1, {"distributed.scheduler.allowed-failures": 0}) as cluster,
        on(cluster) as workers,
        pytest.raises(vfl.Error, match=r"workers died .* \(die\)"),
    ):
        list(workers.map(kernels.die, [()]))


def test_a_kernels_error_arrives_whole(cluster):
    with on(cluster) as workers, pytest.raises(DivergedError) as caught:
        list(workers.map(kernels.diverge, [()]))
    assert str(caught.value) == caught.value.for_peers == str(DivergedError())


def test_no_secret_is_in_dasks_logs_state_or_spilled_files(tmp_path):
    secret, spill_all = "a-secret-" * 9, {"distributed.worker.memory.target": 1e-12}

    def spilled():
        return [path.read_bytes() for path in tmp_path.glob("**/storage/*")]

    with Cluster(tmp_path, 1, spill_all) as cluster, cluster.client() as client:
        with on(cluster) as workers:
            with pytest.raises(ValueError, match=secret):
                list(workers.map(kernels.quote, [(secret,)]))
            key, waiting = workers._key, workers._key.seal((str.upper, (secret,)))
        kernels.wait_for(lambda: not list(tmp_path.glob("**/storage/*")))
        kept = client.submit(worker_side.run, key, waiting, distributed.get_worker)
        assert key.open(kept.result()) == secret.upper()
        state = client.run_on_scheduler(lambda dask_scheduler: repr(dask_scheduler._to_dict()))
        assert kept.key in state and len(spilled()) == 1
        seen = f"{cluster.log} {state} {spilled()}".lower()
        assert secret not in seen and repr(key.secret)[2:-1].lower() not in seen
        assert key.secret not in spilled()[0]

        control = client.submit(str.upper, secret)
        with pytest.raises(ValueError, match=secret):
            client.submit(kernels.quote, secret).result()
        assert control.result().encode() in b"".join(spilled()) and secret in cluster.log


def test_workers_forget_keys_when_the_job_ends(cluster, key):
    with cluster.client() as client:
        with on(cluster) as workers:
            list(workers.map(key.encrypt, [([1],)]))
            list(workers.map(bfv.SecretKey.public_key, [(bfv.SecretKey(),)]))
            list(workers.map(len, [(workers.hold([1]),)]))
            assert sum(client.run(kernels.remembered).values()) >= 4
        kernels.wait_for(lambda: not any(client.run(kernels.remembered).values()))
        kernels.wait_for(lambda: not any(client.has_what().values()))


def test_an_idle_worker_forgets_a_job_that_never_ended(tmp_path):
    with Cluster(tmp_path, 0) as cluster, on(cluster) as workers, cluster.client() as client:
        cluster.add_worker(kernels.forget_at_once)
        list(workers.map(worker_side.hold, [(b"name", "rows")]))
        kernels.wait_for(lambda: not any(client.run(kernels.remembered).values()))


def test_a_workers_tasks_share_a_held_object_even_if_it_is_delivered_again(cluster):
    with on(cluster) as workers, cluster.client() as client:
        tasks = [(held := workers.hold([]),)] * 6
        seen = list(workers.map(kernels.count_calls, tasks))
        client.run(worker_side.hold, held.name, [])
        seen += workers.map(kernels.count_calls, tasks)
    assert len(set(seen)) == 12


@pytest.mark.parametrize("cause", [vfl.Error("the peer left"), KeyboardInterrupt()])
def test_a_failure_cancels_the_tasks_that_wait(cluster, tmp_path, cause):
    def fail_once_both_are_busy():
        kernels.wait_for(lambda: len(list(tmp_path.glob("*.started"))) == 2)
        if isinstance(cause, KeyboardInterrupt):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        else:
            alarm.trip(cause)

    # A suite that was started in the background ignores the signal.
    alarm, handler = Alarm(), signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=fail_once_both_are_busy).start()
    with cluster.client() as client:
        try:
            with pytest.raises(type(cause)), on(cluster, alarm) as workers:
                list(workers.map(kernels.block, ((tmp_path, n) for n in range(50))))
            kernels.wait_for(lambda: not any(client.processing().values()))
        finally:
            (tmp_path / "go").touch()
            signal.signal(signal.SIGINT, handler)


def test_a_cluster_with_no_workers_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_WORKERLESS_SECONDS", 0)
    with (
        Cluster(tmp_path, 0) as cluster,
        on(cluster) as workers,
        pytest.raises(vfl.Error, match="has had no worker"),
    ):
        list(workers.map(abs, [(1,)]))


@pytest.mark.parametrize("listening", [False, True])
def test_a_scheduler_that_does_not_answer_is_a_clear_error(listening, monkeypatch):
    monkeypatch.setattr(connection, "_ANSWER_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        with (
            ClusterWorkers(cluster_at(f"127.0.0.1:{silent.getsockname()[1]}")) as workers,
            pytest.raises(vfl.Error, match="cannot be reached") as caught,
        ):
            list(workers.map(abs, [(1,)]))
    assert "127.0.0.1" not in caught.value.for_peers


def test_a_scheduler_that_dies_is_a_clear_error(tmp_path):
    with Cluster(tmp_path, 1) as cluster, on(cluster) as workers:
        threading.Thread(
            target=lambda: (
                kernels.wait_for((tmp_path / "0.started").exists),
                cluster.scheduler.kill(),
            )
        ).start()
        with pytest.raises(vfl.Error, match="was lost"):
            list(workers.map(kernels.block, [(tmp_path, 0)]))


@pytest.mark.parametrize(
    ("prepare", "has"), [(kernels.be_older, "vfl 0.0.1"), (kernels.lack_vfl, "no vfl")]
)
def test_a_worker_of_another_release_is_a_clear_error(tmp_path, prepare, has):
    with Cluster(tmp_path, 0) as cluster, on(cluster) as workers:
        cluster.add_worker(prepare)
        with pytest.raises(vfl.Error, match=f"worker at .* has {has}"):
            list(workers.map(abs, [(1,)]))


def test_a_scheduler_of_another_release_is_a_clear_error(cluster, monkeypatch):
    monkeypatch.setattr(connection, "RELEASE", "vfl 9")
    with on(cluster) as workers, pytest.raises(vfl.Error, match=r"scheduler has vfl .* has vfl 9"):
        list(workers.map(abs, [(1,)]))


@pytest.mark.parametrize("role", ["scheduler", "worker"])
def test_the_clusters_own_addresses_must_be_private_too(cluster, monkeypatch, role):
    given = cluster_at(cluster.address)
    private = {"scheduler": set(), "worker": {cluster.address}}[role]
    monkeypatch.setattr("vfl._net.cluster.address._is_private", private.__contains__)
    with ClusterWorkers(given) as workers, pytest.raises(vfl.Error, match=f"{role} at .* clear"):
        list(workers.map(abs, [(1,)]))
    with ClusterWorkers(cluster_at(f"unsafe-{cluster.address}")) as workers:
        assert list(workers.map(abs, [(-1,)])) == [1]


def test_another_release_cannot_open_a_task(monkeypatch):
    sealed = (key := sealing.JobKey()).seal("task")
    monkeypatch.setattr(sealing, "RELEASE", "vfl 9")
    with pytest.raises(InvalidTag):
        key.open(sealed)


def test_tls_works_with_dasks_own_settings_and_needs_them(tmp_path):
    made, settings = distributed.Security.temporary(), {}
    for name, pem in [("ca-file", made.tls_ca_file), ("key", made.tls_client_key)]:
        (tmp_path / name).write_text(pem)
    settings["distributed.comm.tls.ca-file"] = str(tmp_path / "ca-file")
    for role in ("scheduler", "worker", "client"):
        settings[f"distributed.comm.tls.{role}.cert"] = str(tmp_path / "ca-file")
        settings[f"distributed.comm.tls.{role}.key"] = str(tmp_path / "key")
    with Cluster(tmp_path, 1, settings, "tls") as cluster:
        assert cluster.address.startswith("tls://")
        with on(cluster) as workers, pytest.raises(vfl.Error, match="needs certificates"):
            list(workers.map(abs, [(-1,)]))
        with dask.config.set(settings), on(cluster) as workers:
            assert list(workers.map(abs, [(-1,)])) == [1]
