"""Two levels of averaging against `Federation`, and against a plain computation."""

import threading

import numpy as np
import pytest
import torch
from torch import nn

import vfl
from tests.horizontal.test_gossip import assert_same, made, network, one_number
from vfl._session.recording import recording
from vfl._transcripts.reading import read_view
from vfl.horizontal import Federation, Hierarchy

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ((8, 8, 8, 8), {}),
        ((4, 19, 7, 11, 5), {"server_optimizer": "momentum"}),
        ((4, 19, 7, 11, 5), {"batch_norm": "pooled", "aggregation": "plain"}),
        ((4, 19, 7, 11), {"batch_norm": "local", "strategy": "fedprox", "aggregation": "plain"}),
    ],
)
def test_one_edge_round_is_fedavg(sizes, settings):
    module, clients = network(nn.BatchNorm1d(4), nn.Dropout(0.2)), made(*sizes)
    settings = {"rounds": 2, "batch_size": 8, "random_state": 1, **settings}
    flat = Federation(module, **settings).fit(clients, clients[0])
    levels = Hierarchy(module, edge_rounds=1, **settings).fit(
        [clients[:2], clients[2:]], clients[0]
    )
    assert_same(levels.module_, flat.module_)
    assert_same(levels.client_module("client 4"), flat.client_module("client 4"))
    columns = ["loss", "validation_loss", "validation_accuracy"]
    np.testing.assert_allclose(levels.history_[columns], flat.history_[columns], atol=1e-4)


def test_several_edge_rounds_follow_the_plain_recursion():
    sizes, targets = np.array([1, 2, 3, 1]), np.array([1.0, -2, 5, 3])
    module, clients, settings = one_number(sizes.tolist(), targets)
    settings |= {"batch_size": 1, "rounds": 2, "edge_rounds": 3, "aggregation": "plain"}
    levels = Hierarchy(module, **settings).fit({"north": clients[:2], "south": clients[2:]})
    cloud = 0.0
    for _ in range(2):
        edges = []
        for n, y in zip(sizes.reshape(2, 2), targets.reshape(2, 2), strict=True):
            w = cloud
            for _ in range(3):
                w = np.average(y + (w - y) * 0.5**n, weights=n)
            edges.append(w)
        cloud = np.average(edges, weights=[3, 4])
    assert levels.module_.weight.item() == pytest.approx(cloud)
    assert levels.history_["edges"].tolist() == [2, 2]
    assert levels.edge_history_["clients"]["south"].to_dict() == dict.fromkeys(range(1, 7), 2)


def test_each_level_gets_only_masked_vectors_from_the_one_below():
    clients, views = made(2, 3, 4, 5), []

    def start(party):
        views.append((party, view := []))
        return view.append

    with recording(start):
        levels = Hierarchy(network(), rounds=1, edge_rounds=1).fit([clients[:2], clients[2:]])
    reads = [(party, read) for party, view in views for read in read_view(view)]
    assert all(read.content for _, read in reads)
    vectors = [(p, r) for p, r in reads if r.tag == "sum/vector/1" and r.crossing.received]
    assert {(party, read.crossing.peer) for party, read in vectors} == {
        *[("cloud", "edge 1"), ("edge 1", "client 1"), ("edge 1", "client 2")],
        *[("cloud", "edge 2"), ("edge 2", "client 3"), ("edge 2", "client 4")],
    }
    # The first sum is of the counts, and the others end in one. Unmasked, each would be small.
    assert all(abs(int(np.frombuffer(r.fields["values"], "<i8")[-1])) > 2**20 for _, r in vectors)
    told = {party: " ".join(sentences) for party, sentences in levels.disclosures_.items()}
    assert told.keys() == {party for party, _ in views}
    assert "only a masked copy" in told["cloud"] and "ran in its process" in told["cloud"]
    assert "'client 3', 'client 4'" in told["edge 2"] and "only a masked copy" in told["edge 2"]


@pytest.mark.filterwarnings("ignore:delta should be")
@pytest.mark.parametrize("level", ["record", "client"])
def test_a_budget_covers_every_edge_round(level):
    clients, privacy = made(4, 5, 6, 7), vfl.DP(2, level=level)
    settings = {"rounds": 2, "edge_rounds": 2, "batch_size": 10**4, "privacy": privacy}
    levels = Hierarchy(network(), **settings).fit([clients[:2], clients[2:]])
    spent = levels.edge_history_["epsilon"].unstack()
    assert (np.diff(spent) > 0).all() and spent[4].between(1.99, 2).all()
    assert levels.history_["epsilon"].tolist() == spent[[2, 4]].max().tolist()
    assert levels.history_["loss"].isna().all()
    assert "every sum has noise" in " ".join(levels.disclosures_["edge 1"])
    assert "exact" not in " ".join(levels.disclosures_["cloud"])


A, B, C, D = made(2, 2, 2, 2)


@pytest.mark.parametrize(
    ("edges", "settings", "reason"),
    [
        ([[A, B]], {}, "at least 2 edges"),
        ([[A, B], [C]], {}, "edge 2 needs at least 2 clients"),
        ([A, B], {}, "edge 1 must be a list"),
        ("edges", {}, "Pass a list of edges"),
        ([{"a": A, "b": B}, {"c": C, "a": D}], {}, "'a' is taken"),
        ({"cloud": [A, B], "north": [C, D]}, {}, "'cloud' is taken"),
        ([[A, B], [C, D]], {"strategy": "fednova"}, "only if one server"),
        ([[A, B], [C, D]], {"edge_rounds": 0}, "edge_rounds must be"),
        ([[A, B], [C, D]], {"threshold": 3}, "threshold must be"),
    ],
)
def test_what_is_unsound_or_unusable_is_refused_with_the_reason(edges, settings, reason):
    with pytest.raises(vfl.Error, match=reason):
        Hierarchy(network(), **settings).fit(edges)


def test_one_clients_failure_stops_every_level():
    broken = D[0] * torch.nan, D[1]
    with pytest.raises(vfl.Error, match="diverged"):
        Hierarchy(network(), edge_rounds=10**6, aggregation="plain").fit([[A, B], [C, broken]])
    assert not [t for t in threading.enumerate() if t.name.startswith(("vfl-client", "vfl-edge"))]
