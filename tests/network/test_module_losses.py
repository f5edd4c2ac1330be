"""Clients and edges behind servers: their losses, and their checkpoints."""

import functools

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

import vfl
from tests.horizontal.test_gossip import assert_same, network
from tests.network.test_hierarchy import SETTINGS, A, B, C, D
from tests.network.test_hierarchy import sites as sites
from tests.network.test_hierarchy import start as start
from vfl import horizontal
from vfl._horizontal.neural.agreement import Agreement, announcement
from vfl._horizontal.neural.trainer import Trainer
from vfl._session.remote import RemoteParty
from vfl.horizontal import Hierarchy, serve, serve_edge

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")
WEIGHTS = torch.tensor([1.0, 4.0]).double()
Federation = functools.partial(horizontal.Federation, unsafe_share_models=True)


def serving(**options):
    return lambda *arguments, **where: serve(
        *arguments, **options, **where, unsafe_share_models=True
    )


def weighted(outputs, targets):
    return functional.cross_entropy(outputs, targets, WEIGHTS)


@pytest.mark.parametrize(
    "other", [None, nn.CrossEntropyLoss(WEIGHTS.flip(0)), nn.MultiMarginLoss()], ids=str
)
def test_a_client_refuses_another_loss_and_stops_serving(sites, start, other):
    _, north, clinic = sites
    port, client = start(clinic, serving(loss=weighted), network(), D)
    with pytest.raises(vfl.Error, match="loss is not the coordinator's"):
        Federation(network(), loss=other, rounds=1).fit([C, north.connect(clinic, port, "own")])
    with pytest.raises(vfl.Error, match=r"stopped serving.*guess of its class weights"):
        client.result(60)


def test_after_a_wrong_guess_the_right_one_is_not_confirmed():
    own, other = (Trainer(network(), loss, "cpu", private=True) for loss in (weighted, None))
    agreement, remote = Agreement(), [RemoteParty.__new__(RemoteParty)]
    agreement.require(own, announcement(own, remote))
    with pytest.raises(vfl.Error, match="peer sent"):
        agreement.require(own, announcement(own, remote)[:-8])
    with pytest.raises(vfl.Error, match="loss is not the coordinator's"):
        agreement.require(own, announcement(other, remote))
    for guess in own, other:
        with pytest.raises(vfl.Error, match="shutting down"):
            agreement.require(own, announcement(guess, remote))


def test_a_client_takes_its_own_loss_however_it_is_written(sites, start):
    _, north, clinic = sites
    port, client = start(clinic, serving(loss=weighted), network(), D)
    clients, loss = [C, north.connect(clinic, port, "own")], nn.CrossEntropyLoss(WEIGHTS)
    model = Federation(network(), loss=loss, rounds=1).fit(clients)
    assert_same(client.result(), Federation(network(), loss=loss, rounds=1).fit([C, D]).module_)
    assert "class weights" in " ".join(model.disclosures_["clinic"])
    assert "computed from its labels" in " ".join(model.disclosures_["coordinator"])


def test_a_client_refuses_another_activation(sites, start):
    _, north, clinic = sites
    port, client = start(clinic, serve, network(nn.ReLU()), D)
    clients = [C, north.connect(clinic, port, "own")]
    with pytest.raises(vfl.Error, match="layer '1' is of another kind"):
        Federation(network(nn.Sigmoid()), rounds=1).fit(clients)
    model = Federation(network(nn.ReLU(inplace=True)), rounds=1).fit(clients)
    assert_same(client.result(), model.module_)


def test_an_edge_refuses_another_loss(sites, start):
    centre, north, _ = sites
    port, edge = start(north, serve_edge, Hierarchy(network(), loss=weighted, **SETTINGS), [C, D])
    edges = [[A, B], centre.connect(north, port, "own")]
    with pytest.raises(vfl.Error, match="loss is not the coordinator's"):
        Hierarchy(network(), **SETTINGS).fit(edges)
    with pytest.raises(vfl.Error, match="stopped serving"):
        edge.result(60)
    port, edge = start(north, serve_edge, Hierarchy(network(), loss=weighted, **SETTINGS), [C, D])
    edges = [[A, B], centre.connect(north, port, "own")]
    cloud = Hierarchy(network(), loss=weighted, **SETTINGS).fit(edges)
    assert_same(edge.result().module_, cloud.module_)


def test_a_regression_with_the_default_loss_is_not_served(sites, monkeypatch):
    def listen(*arguments, **options):
        pytest.fail("It would be served.")

    monkeypatch.setattr("vfl._serving.server.Server", listen)
    with sites[2]._as_user(), pytest.raises(vfl.Error, match="one output"):
        serve(nn.Linear(3, 1).double(), (D[0], D[0][:, :1]), table="own", listen="127.0.0.1:0")


class Counted(TensorDataset):
    reads = 0

    def __getitem__(self, at):
        self.reads += 1
        return super().__getitem__(at)


def test_with_no_checkpoint_a_client_reads_few_examples_that_it_does_not_train_on(sites, start):
    _, north, clinic = sites
    data = Counted(*(torch.cat([part] * 500) for part in D))
    port, client = start(clinic, serve, network(), data)
    Federation(network(), rounds=1, local_steps=1).fit([C, north.connect(clinic, port, "own")])
    client.result()
    assert data.reads < len(data) / 5


def test_a_client_that_restarts_with_other_labels_does_not_resume(sites, start, tmp_path):
    _, north, clinic = sites
    model = Federation(network(), rounds=1, checkpoint=tmp_path / "run")
    port, client = start(clinic, serve, network(), D)
    model.fit([C, north.connect(clinic, port, "own")])
    client.result()
    port, client = start(clinic, serve, network(), (D[0], 1 - D[1]))
    clients = [C, north.connect(clinic, port, "own")]
    with pytest.raises(vfl.Error, match="clinic's data has changed"):
        model.set_params(rounds=2).fit(clients)
    model.set_params(checkpoint=tmp_path / "other").fit(clients)
    assert_same(client.result(), model.module_)


@pytest.mark.full_size
def test_a_served_module_needs_a_real_budget_which_a_restart_does_not_renew(sites, start):
    _, north, clinic = sites
    by_default = functools.partial(serve)
    port, client = start(clinic, by_default, network(), D)
    clients = [C, north.connect(clinic, port, "own")]
    for budget in (None, vfl.DP(100), vfl.DP(1, 0.1)):
        with pytest.raises(vfl.Error, match=r"clinic stopped.*unsafe_share_models"):
            Federation(network(), rounds=1, privacy=budget).fit(clients)
    Federation(network(), rounds=1, privacy=vfl.DP(8)).fit(clients)
    client.result()
    port, client = start(clinic, by_default, network(), (D[0][1:], D[1][1:]))
    clients = [C, north.connect(clinic, port, "own")]
    with pytest.raises(vfl.Error, match=r"clinic stopped.*together spend epsilon 10"):
        Federation(network(), rounds=1, privacy=vfl.DP(8)).fit(clients)
    Federation(network(), rounds=1, privacy=vfl.DP(3)).fit(clients)
    client.result()
