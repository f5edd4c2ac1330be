"""Gossip against `Federation`, and against plain computations with its mixing matrix."""

import runpy
import threading

import dp_accounting
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from sklearn.base import clone
from torch import nn
from torch.nn.utils import parameters_to_vector

import vfl
from tests.support import ROOT
from vfl._horizontal import protocol
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.topologies import mixing
from vfl._horizontal.topologies.graphs import adjacency
from vfl._net import memory
from vfl._session.recording import recorded_views
from vfl._session.remote import RemoteParty
from vfl.horizontal import Federation, Forgettable, Gossip
from vfl_crypto.channel import Channel, decode

OPEN = {"unsafe_share_models": True}


def made(*sizes):
    generator = torch.Generator().manual_seed(0)
    parts = torch.randn(sum(sizes), 3, generator=generator, dtype=torch.float64).split(sizes)
    return [(x + at / 4, (x[:, 0] > x[:, 1]).long()) for at, x in enumerate(parts)]


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), *middle, nn.Tanh(), nn.Linear(4, 2)).double()


def assert_same(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=1e-9)


def one_number(sizes, targets):
    """With this loss and rate, a step halves the distance from the weight to a node's target."""
    module = nn.Linear(1, 1, bias=False).double()
    nn.init.zeros_(module.weight)
    nodes = [
        (torch.ones(n, 1).double(), torch.full((n, 1), y).double())
        for n, y in zip(sizes, targets, strict=True)
    ]
    settings = {"loss": lambda w, y: (w - y).square().mean() / 2, "learning_rate": 0.5}
    return module, nodes, settings | {"batch_size": max(sizes)}


def numbers(gossip):
    return np.array([gossip.client_module(name).weight.item() for name in gossip.mixing_matrix_])


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ((8, 8, 8), {}),
        ((4, 19, 7, 11), {"momentum": 0.5}),
        ((4, 19, 7), {"strategy": "fedprox", "proximal_mu": 1, "batch_norm": "local"}),
    ],
)
def test_a_complete_graph_is_fedavg(sizes, settings):
    module, nodes = network(nn.BatchNorm1d(4), nn.Dropout(0.2)), made(*sizes)
    settings = {"rounds": 2, "batch_size": 8, "random_state": 1, **settings}
    server = Federation(module, **settings).fit(nodes, nodes[0])
    gossip = Gossip(module, "complete", **OPEN, **settings).fit(nodes, nodes[0])
    assert_same(gossip.module_, server.module_)
    for name in gossip.mixing_matrix_:
        assert_same(gossip.client_module(name), server.client_module(name))
    columns = ["loss", "validation_loss", "validation_accuracy"]
    np.testing.assert_allclose(gossip.history_[columns], server.history_[columns], atol=1e-4)
    assert gossip.history_["consensus_distance"].max() < 1e-12


def test_equal_weights_are_metropolis():
    ring = Gossip(network(), **OPEN, rounds=1, weighting="equal").fit(made(2, 3, 4, 5, 6, 7))
    assert np.sort(np.abs(np.linalg.eigvalsh(ring.mixing_matrix_)))[-2] == pytest.approx(2 / 3)
    star = Gossip(network(), "star", **OPEN, rounds=1).fit(made(2, 2, 2, 2))
    expected = np.array([[1, 1, 1, 1], [1, 3, 0, 0], [1, 0, 3, 0], [1, 0, 0, 3]]) / 4
    np.testing.assert_allclose(star.mixing_matrix_, expected)


@pytest.mark.parametrize("mixing_steps", [1, 3])
def test_unequal_nodes_in_a_line_follow_the_plain_recursion(mixing_steps):
    sizes, targets = np.array([1, 2, 3, 10]), np.array([1.0, -2, 5, 3])
    module, nodes, settings = one_number(sizes.tolist(), targets)
    gossip = Gossip(module, "line", **OPEN, rounds=3, mixing_steps=mixing_steps, **settings)
    gossip.fit(nodes, nodes[0])
    # The totals around the nodes are 3, 6, 15 and 13.
    matrix = np.diag([2 / 6, 3 / 15, 10 / 15], 1) + np.diag([1 / 6, 2 / 15, 3 / 15], -1)
    matrix += np.diag(1 - matrix.sum(1))
    np.testing.assert_allclose(gossip.mixing_matrix_, matrix)
    w, shares = np.zeros(4), sizes / sizes.sum()
    for round in (1, 2, 3):
        w = np.linalg.matrix_power(matrix, mixing_steps) @ ((w + targets) / 2)
        distance = np.sqrt(shares @ (w - shares @ w) ** 2)
        assert gossip.history_["consensus_distance"][round] == pytest.approx(distance)
        losses = gossip.node_history_["validation_loss"][round]
        np.testing.assert_allclose(losses, (w - targets[0]) ** 2 / 2)
    np.testing.assert_allclose(numbers(gossip), w)
    assert gossip.module_.weight.item() == pytest.approx(7 / 8 * shares @ targets)


def test_failed_links_carry_nothing_and_keep_the_mean():
    sizes, targets = [1, 2, 3, 10], [1.0, -2, 5, 3]
    module, nodes, settings = one_number(sizes, targets)
    whole = Gossip(module, **OPEN, rounds=3, random_state=0, **settings)
    lossy, cut = (clone(whole).set_params(link_failure_rate=r).fit(nodes) for r in (0.5, 1))
    assert 0 == cut.history_["bytes"].sum() < lossy.history_["bytes"].sum()
    assert lossy.history_["bytes"].sum() < whole.fit(nodes).history_["bytes"].sum()
    np.testing.assert_allclose(numbers(cut), 7 / 8 * np.array(targets))
    assert lossy.module_.weight.item() == pytest.approx(7 / 8 * np.average(targets, weights=sizes))


def test_a_node_hears_only_from_its_neighbours_and_is_told_so():
    nodes = dict(zip("abcd", made(2, 3, 4, 5), strict=True))
    with recorded_views() as views:
        gossip = Gossip(network(), [("a", "b"), ("c", "b"), ("c", "d")], **OPEN, rounds=1)
        gossip.fit(nodes)
    heard = {name: "".join(sorted({c.peer for c in view})) for name, view in views.items()}
    assert heard == {"a": "b", "b": "ac", "c": "bd", "d": "c"}
    assert (
        "whole model of each neighbour, in every exchange: 'a', 'c'." in gossip.disclosures_["b"][0]
    )
    assert "nothing protects" in gossip.disclosures_["b"][0]
    assert gossip.epsilon_ == np.inf


def test_a_model_longer_than_a_link_holds_does_not_block(monkeypatch):
    gossip, nodes = Gossip(network(), **OPEN, rounds=1, random_state=0), made(2, 3, 4, 5)
    expected = clone(gossip).fit(nodes).client_module("client 1")
    monkeypatch.setattr(protocol, "_PIECE_BYTES", 4)
    assert 8 * len(parameters_to_vector(expected.parameters())) > 4 * memory._MESSAGES_IN_FLIGHT
    assert_same(gossip.fit(nodes).client_module("client 1"), expected)


LINE = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])


@pytest.mark.parametrize(
    "graph",
    [
        "line",
        iter([("b", "a"), ("b", "c"), ("a", "b")]),
        {("a", "b"), ("b", "c")},
        LINE,
        (LINE + np.eye(3)).tolist(),
        torch.tensor(LINE).bool(),
        scipy.sparse.csr_array(LINE),
        pd.DataFrame(LINE, list("abc"), list("abc")).loc[list("bac"), list("cab")],
    ],
)
def test_the_ways_to_give_a_graph(graph):
    assert (adjacency(graph, list("abc")) == LINE).all()


def test_the_named_shapes():
    shapes = "ring", "line", "star", "grid", "complete"
    degrees = ["".join(map(str, adjacency(shape, [*range(5)]).sum(1))) for shape in shapes]
    assert degrees == ["22222", "12221", "41111", "23122", "44444"]
    for graph in [*shapes, [(1, 2), (2, 1)], [[0, 1], [1, 0]]]:
        assert adjacency(graph, [1, 2]).tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"unsafe_share_models": False}, "neighbours see each other's models"),
        ({"unsafe_share_models": "no"}, "True or False"),
        ({"aggregation": "secure"}, "would not hide a model"),
        ({"privacy": vfl.DP(1, level="client")}, "model by itself"),
        ({"privacy": vfl.DP(1)}, "mixes the records"),
        ({"privacy": vfl.DP(1), "strategy": "fedrs"}, "one record of a new class"),
        ({"strategy": "scaffold"}, "only if one server"),
        ({"batch_norm": "pooled"}, "sums over all nodes"),
        ({"mixing_steps": 0}, "mixing_steps must be"),
        ({"graph": "torus"}, "graph must be one of"),
        ({"graph": 3}, "a list of pairs"),
        ({"graph": {0: [1], 1: [2]}}, "a list of pairs"),
        ({"graph": []}, "not connected.* to 1, 2"),
        ({"graph": [(0, 1)]}, "not connected.* to 2"),
        ({"graph": [(1, 2), (2, 3)]}, r"\(2, 3\) names an unknown node"),
        ({"graph": np.ones((4, 4))}, "3 by 3"),
        ({"graph": np.triu(LINE)}, "symmetric"),
        ({"graph": LINE / 2}, "only 0 and 1"),
    ],
)
def test_what_is_unsound_or_unusable_is_refused_with_the_reason(settings, reason):
    with pytest.raises(vfl.Error, match=reason):
        Gossip(network(nn.BatchNorm1d(4)), **OPEN | settings).fit(made(2, 2, 2))


def test_a_forgettable_node_and_one_on_another_machine_are_refused():
    one, other = made(2, 2)
    with pytest.raises(vfl.Error, match="only a Federation can unlearn"):
        Gossip(network(), **OPEN).fit([one, Forgettable(other, everything=True)])
    with pytest.raises(vfl.Error, match="east is on another machine"):
        Gossip(network(), **OPEN).fit([*made(2, 2), RemoteParty("east", "table", None)])


@pytest.mark.parametrize(
    "fault",
    [mixing.Model(7), mixing.Neighbourhood(1), protocol.Piece(b"\xff" * 208), protocol.Piece(b"")],
)
def test_a_bad_message_stops_every_node(monkeypatch, fault):
    def send(self, message, send=Channel.send):
        swap = type(message) is type(fault) and self.peer == "client 2"
        send(self, fault if swap else message)

    monkeypatch.setattr(Channel, "send", send)
    with pytest.raises(vfl.Error, match="peer sent"):
        Gossip(network(), **OPEN).fit(made(2, 2, 2))
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("vfl-client")]


def test_each_node_adds_all_the_noise_that_its_budget_needs(monkeypatch):
    """No gradient reaches the weights, so a node with no links moves by its noise alone."""
    releases = {}

    def noised(self, values, noised=Mechanism.noised, **options):
        releases.setdefault(threading.current_thread().name, []).append(self.release)
        return noised(self, values, **options)

    monkeypatch.setattr(Mechanism, "noised", noised)
    module = nn.Linear(1000, 2, bias=False).double()
    nn.init.zeros_(module.weight)
    nodes = [(torch.zeros(8, 1000).double(), torch.zeros(8).long())] * 2
    settings = {"rounds": 2, "local_steps": 2, "batch_size": 10**4, "learning_rate": 1}
    gossip = Gossip(module, privacy=vfl.DP(2, clip=3), link_failure_rate=1, **settings)
    with recorded_views() as views:
        gossip.fit(nodes)
    for name in gossip.mixing_matrix_:
        count, *steps = releases[f"vfl-{name}"]
        precision = sum(release.multiplier**-2 for release in [count, *steps])
        epsilon = dp_accounting.get_epsilon_gaussian(precision**-0.5, 1e-6)
        assert len(steps) == 4 and 1.99 < epsilon <= 2
        assert gossip.epsilon_ == pytest.approx(epsilon)
        told = next(c.data for c in views[name] if b"gossip/weight" in c.data and not c.received)
        examples = decode(told, mixing.Weight).weight
        assert examples > 8
        spread = gossip.client_module(name).weight.std().item()
        assert spread == pytest.approx(3 * steps[0].multiplier * 4**0.5 / examples, rel=0.1)
    assert gossip.history_["loss"].isna().all()
    assert "all of the noise" in gossip.disclosures_["client 1"][0]


@pytest.mark.full_size
def test_private_nodes_sample_their_rows_and_learn_within_the_budget():
    *nodes, test = made(900, 400, 700, 500)
    settings = {"rounds": 5, "batch_size": 128, "learning_rate": 1}
    gossip = Gossip(nn.Linear(3, 2).double(), privacy=vfl.DP(3), **settings).fit(nodes, test)
    last = gossip.node_history_.loc[5]
    assert last["epsilon"].between(2.97, 3).all() and last["validation_accuracy"].min() > 0.85


@pytest.mark.full_size
def test_the_example_comes_close_to_one_server():
    scores = runpy.run_path(str(ROOT / "examples" / "gossip.py"))["scores"]
    assert scores.min() > max(0.75, scores["one server"] - 0.12)
