import threading
from concurrent.futures import Future

import numpy as np
import pytest
import torch
from torch import nn

import vfl
from tests.cluster import kernels
from vfl._net.cluster.sealing import JobKey
from vfl._net.cluster.tensors import WithTensors
from vfl._net.cluster.workers import ClusterWorkers
from vfl.horizontal import Federation, Forgettable

X = torch.tensor(np.random.default_rng(0).normal(size=(300, 4)), dtype=torch.float32)
Y = (X[:, 0] + X[:, 1] > 0).long()
CLIENTS = [(X[at : at + 100], Y[at : at + 100]) for at in (0, 100, 200)]
WITH_MEMORY = {"strategy": "scaffold", "batch_norm": "local"}


def fit(clients=CLIENTS, middle=nn.BatchNorm1d, **settings):
    class Network(nn.Sequential):
        """As a class in a notebook, which no worker can import."""

    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = Network(nn.Linear(4, 6), middle(6), nn.Tanh(), nn.Linear(6, 2))
    return Federation(module, rounds=3, random_state=0, n_jobs=1, **settings).fit(clients)


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=1e-5, rtol=0)


def test_a_client_needs_only_its_memory_from_earlier_rounds(cluster, monkeypatch):
    """Every task meets a fresh copy of the clients, as on a new worker."""
    asked = []

    def on_a_new_worker(workers, function, task):
        _, (_, learners) = workers._key.open(workers._held[task[0]])
        asked.append(task[1])
        (future := Future()).set_result(function(learners, *task[1:]))
        return future

    monkeypatch.setattr(ClusterWorkers, "_submit", on_a_new_worker)
    expected, found = fit(**WITH_MEMORY), fit(cluster=cluster.address, **WITH_MEMORY)
    assert asked.count("client 2") > 3
    assert_same(found.client_module("client 2"), expected.client_module("client 2"))


def test_slices_of_one_tensor_travel_as_one_copy():
    key, whole = JobKey(), torch.arange(100_000.0)
    sealed = key.seal(WithTensors(whole.split(10_000)))
    assert sealed.ciphertext.size < 1.1 * whole.nbytes
    assert torch.cat(key.open(sealed)).equal(whole)


def test_a_loss_that_cannot_be_sent_is_a_clear_error(cluster):
    def loss(outputs, targets, lock=threading.Lock()):  # noqa: B008
        return nn.functional.cross_entropy(outputs, targets)

    with pytest.raises(vfl.Error, match="cannot be sent to the Dask cluster"):
        fit(loss=loss, cluster=cluster.address)


@pytest.mark.full_size
def test_the_module_is_the_same_when_a_worker_is_killed(cluster, monkeypatch, tmp_path):
    numbers, submit = iter(range(1000)), ClusterWorkers._submit

    def fatal_once(workers, function, task):
        if next(numbers) == 7:
            function, task = kernels.run_and_die_once, (tmp_path / "died", function, *task)
        return submit(workers, function, task)

    monkeypatch.setattr(ClusterWorkers, "_submit", fatal_once)
    expected, found = fit(**WITH_MEMORY), fit(cluster=cluster.address, **WITH_MEMORY)
    kernels.wait_for(lambda: len(cluster.pids) == 1)
    assert_same(found.client_module("client 2"), expected.client_module("client 2"))


@pytest.mark.full_size
def test_a_budget_is_kept(cluster):
    private = fit(middle=nn.LayerNorm, privacy=vfl.DP(8, 1e-5), cluster=cluster.address)
    assert 7 < private.epsilon_ <= 8


@pytest.mark.full_size
@pytest.mark.filterwarnings("ignore::vfl.DataWarning")
def test_unlearning_from_checkpoints_is_the_same(cluster, tmp_path):
    clients = [Forgettable(CLIENTS[0], label=1), *CLIENTS[1:]]
    expected, found = (
        fit(clients, checkpoint=tmp_path / name, cluster=address).unlearn(clients=clients).module_
        for name, address in [("here", None), ("there", cluster.address)]
    )
    assert_same(found, expected)


@pytest.mark.full_size
def test_a_transformer_with_adapters_is_the_same(cluster):
    from tests.horizontal.test_transformers import SENTENCES, bert, thirds

    module = vfl.horizontal.Transformer(bert(), tuning="lora")
    expected, found = (
        Federation(module, rounds=2, random_state=0, cluster=address).fit(thirds(SENTENCES)).module_
        for address in (None, cluster.address)
    )
    assert_same(found, expected)
