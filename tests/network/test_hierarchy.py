"""A hierarchy with an edge behind a server, and a client of that edge behind another."""

import contextlib
import functools
import itertools
import queue
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import vfl
from tests.horizontal.test_gossip import assert_same, made, network
from tests.network.sites import Site
from vfl._serving.server import Server
from vfl.horizontal import Federation, Hierarchy, serve, serve_edge

pytestmark = pytest.mark.filterwarnings("ignore:A sum may have only two parties")
A, B, C, D = made(3, 4, 5, 6)
SETTINGS = {"rounds": 1, "edge_rounds": 2, "n_jobs": 1, "unsafe_share_models": True}


@pytest.fixture
def sites(tmp_path):
    sites = [Site(tmp_path / name, name) for name in ("centre", "north", "clinic")]
    for one, other in itertools.pairwise(sites):
        one.trust(other)
        other.trust(one)
    return sites


@pytest.fixture
def start(monkeypatch):
    """Run a serving call as that site, and give its port and its future result."""
    ports = queue.Queue()

    def enter(self):
        ports.put(self.port)
        return self

    def started(site, call, *arguments):
        if call is serve:
            call = functools.partial(serve, unsafe_share_models=True)
        with site._as_user():
            future = pool.submit(call, *arguments, table="own", listen="127.0.0.1:0")
            while not future.done():
                with contextlib.suppress(queue.Empty):
                    return ports.get(timeout=0.1), future
        return future.result()

    monkeypatch.setattr(Server, "__enter__", enter)
    with ThreadPoolExecutor() as pool:
        yield started


def test_three_machines_get_the_model_of_one_process(sites, start):
    centre, north, clinic = sites
    port, client = start(clinic, serve, network(), D)
    clients = [C, north.connect(clinic, port, "own")]
    port, edge = start(north, serve_edge, Hierarchy(network(), **SETTINGS), clients)
    cloud = Hierarchy(network(), **SETTINGS).fit([[A, B], centre.connect(north, port, "own")])
    expected = Hierarchy(network(), **SETTINGS).fit([[A, B], [C, D]]).module_
    for module in (cloud.module_, edge.result().module_, client.result()):
        assert_same(module, expected)
    assert "clinic" not in str(cloud.disclosures_)
    assert "'clinic'" in edge.result().disclosures_["north"][0]
    assert {entry["peer"] for entry in clinic.log()} == {"north"}


def test_an_edge_with_other_settings_ends_the_job_at_both_ends(sites, start):
    centre, north, _ = sites
    port, edge = start(north, serve_edge, Hierarchy(network(), **SETTINGS), [C, D])
    cloud = Hierarchy(network(), **SETTINGS, aggregation="paillier")
    with pytest.raises(vfl.Error, match="takes only aggregation='secure'"):
        cloud.fit([[A, B], centre.connect(north, port, "own")])
    cloud = Hierarchy(network(), **SETTINGS | {"edge_rounds": 3})
    with pytest.raises(vfl.Error, match="north has other rounds"):
        cloud.fit([[A, B], centre.connect(north, port, "own")])
    with pytest.raises(vfl.Error, match="ended unfinished"):
        edge.result()


def test_the_cloud_goes_on_without_an_edge_that_fails(sites, start):
    centre, north, _ = sites
    settings, near = SETTINGS | {"edge_rounds": 1}, [[A, B], [C, D], [A, D]]
    broken = D[0] * torch.nan, D[1]
    port, edge = start(north, serve_edge, Hierarchy(network(), **settings), [C, broken])
    with pytest.warns(vfl.DataWarning, match="goes on without north"):
        cloud = Hierarchy(network(), **settings).fit([*near, centre.connect(north, port, "own")])
    flat = Federation(network(), rounds=1, aggregation="plain").fit([A, B, C, D, A, D])
    assert_same(cloud.module_, flat.module_)
    with pytest.raises(vfl.Error, match="diverged"):
        edge.result()


def test_an_edges_own_clients_need_a_budget_or_their_owners_word(sites, start):
    with pytest.raises(vfl.Error, match="unsafe_share_models"):
        start(sites[1], serve_edge, Hierarchy(network()), [C, D])


@pytest.mark.full_size
def test_an_edges_own_clients_have_a_total_over_its_jobs(sites, start):
    centre, north, _ = sites
    north.write_policy("horizontal = {max_epsilon = 3}")
    settings = {"rounds": 1, "edge_rounds": 1, "n_jobs": 1, "privacy": vfl.DP(3)}
    port, edge = start(north, serve_edge, Hierarchy(network(), **settings), [C, D])
    Hierarchy(network(), **settings).fit([[A, B], centre.connect(north, port, "own")])
    assert 2.9 < edge.result().epsilon_ <= 3
    with pytest.raises(vfl.Error, match="together spend epsilon 3"):
        start(north, serve_edge, Hierarchy(network(), **settings), [C, D])
