"""Horizontal jobs whose parties are behind servers."""

import contextlib
import itertools
import queue
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import vfl
from tests.horizontal.test_batch_norm import LOCAL, SHIFTED, assert_same
from tests.horizontal.test_tables import fit, gap
from tests.network.sites import Site, port_of
from tests.network.test_models import checkpoints
from tests.network.test_resuming import interrupted_fit
from tests.support import SAMPLES, banks_of, made_table
from vfl._horizontal import membership, protocol
from vfl._serving.server import Server
from vfl.horizontal import Federation, Forgettable
from vfl_crypto.channel import Channel

TABLE = made_table(1600)
PARTS = banks_of(TABLE, 4)
SHARED = {"unsafe_share_models": True}


@pytest.fixture
def sites(tmp_path):
    sites = [Site(tmp_path / name, name) for name in ("bank", "east", "south", "west")]
    for site, peer in itertools.permutations(sites, 2):
        site.trust(peer)
    return sites


@contextlib.contextmanager
def served(sites, count=2):
    """The coordinator's own party, and that many remote ones."""
    with contextlib.ExitStack() as stack:
        parties = [PARTS[0]]
        for site, part in zip(sites[1 : 1 + count], PARTS[1:], strict=False):
            server = stack.enter_context(Server(site.home, {"loans": part}, "127.0.0.1:0", 4, 1))
            parties.append(sites[0].connect(site, server.port, "loans"))
        yield parties


def rows_of(count):
    return pd.concat([part.table for part in PARTS[:count]])


@pytest.mark.parametrize("aggregation", ["secure", "ckks"])
def test_every_party_gets_the_model_of_one_process(sites, aggregation, capsys):
    with served(sites) as parties:
        model = fit(parties, aggregation=aggregation)
    pd.testing.assert_series_equal(model.coef_, fit(PARTS[:3]).coef_, rtol=0, atol=1e-6)
    assert sites[1].cli("parts", "show", model.id_) == 0
    assert vfl.load(re.search("File: (.*)", capsys.readouterr().out)[1]).coef_.equals(model.coef_)
    assert [(e["algorithm"], e["event"]) for e in sites[1].log()][-1] == ("homo-lr", "finished")


def test_a_client_process_that_is_killed_mid_round_is_left_out(sites, started):
    """It dies having shared its keys, so the others' masks with it must be rebuilt and removed."""
    west, marker = sites[3], sites[3].folder / "fault"
    PARTS[3].table.to_csv(west.folder / "loans.csv", index=False)
    fault = ["KILL", "sum/vector/1", 6, marker]
    server = started(west.spawn_server("loans.csv", "--label", "y", fault=fault))
    with served(sites) as parties, pytest.warns(vfl.DataWarning, match="goes on without west"):
        model = fit([*parties, sites[0].connect(west, port_of(server))], C=np.inf)
    assert (marker.exists(), server.wait()) == (True, -9)
    assert gap(model, rows_of(3), C=np.inf) < 1e-6
    assert "with and without west" in " ".join(model.disclosures_["coordinator"])


def test_below_the_threshold_the_job_stops_and_then_resumes(sites, monkeypatch):
    sent = []

    def send(self, message, send=Channel.send):
        sent.append(message.tag() == "sum/vector/1" and self.peer == "bank")
        if sent[-1] and sum(sent) == 12:
            raise OSError
        send(self, message)

    monkeypatch.setattr(Channel, "send", send)
    with served(sites) as parties:
        with pytest.raises(
            vfl.Error, match=r"Only 2 of the parties.* 3 are needed.*stopped the job"
        ):
            fit(parties)
        with pytest.warns(vfl.DataWarning, match="Resuming"):
            assert gap(fit(parties), rows_of(3)) < 1e-6
    assert not checkpoints(*sites)


def test_a_tables_ledger_survives_a_resume(sites):
    def private_fit(parties):
        return fit(parties, privacy=vfl.DP(8), max_iter=5)

    with served(sites) as parties:
        interrupted_fit(parties, 3 * (7 + 3), protocol.Task, private_fit)
        with pytest.warns((vfl.DataWarning, ConvergenceWarning)) as caught:
            model = private_fit(parties)
    assert "budget ran out after 4 of 5" in str(caught[-1].message)
    assert 7.9 < model.epsilon_ <= 8


def test_a_tables_checkpoints_of_format_1_go_on(sites):
    for site in sites[:3]:
        shutil.copytree(
            SAMPLES / "homo-checkpoints-v1" / site.name, site.home.path, dirs_exist_ok=True
        )
    with served(sites) as parties, pytest.warns(vfl.DataWarning, match="Resuming"):
        assert gap(fit(parties), rows_of(3)) < 1e-6


def test_a_party_refuses_a_stranger_and_a_key_that_its_owner_did_not_sign(sites, monkeypatch):
    def receive(self, *kinds, receive=Channel.receive):
        message = receive(self, *kinds)
        swap = isinstance(message, membership.Credential) and self.peer == "south"
        return msgspec.structs.replace(message, key=bytes(range(32))) if swap else message

    def send(self, message, send=Channel.send):
        if not (isinstance(message, membership.Roster) and self.peer == "south"):
            send(self, message)

    with served(sites) as parties:
        with monkeypatch.context() as patch:
            patch.setattr(Channel, "receive", receive)
            patch.setattr(Channel, "send", send)
            with pytest.raises(vfl.Error, match=r"east stopped.*a key that south did not sign"):
                fit(parties)
        assert sites[1].cli("untrust", "south") == 0
        with pytest.raises(vfl.Error, match=r"east stopped.*does not trust south.*vfl trust"):
            fit(parties)


@pytest.mark.parametrize(
    ("policy", "settings", "rule"),
    [
        ("", {"aggregation": "plain"}, "unsafe_plain_sums"),
        ("", {"aggregation": "plain", "privacy": vfl.DP(11)}, "unsafe_plain_sums"),
        ("", {"aggregation": "plain", "privacy": vfl.DP(1, 1e-4)}, "unsafe_plain_sums"),
        ('horizontal = {level = "record"}', {"privacy": vfl.DP(1, level="client")}, "level"),
        ("horizontal = {min_other_parties = 2}", {}, "min_other_parties"),
        ("horizontal = {min_other_parties = 1}", {"aggregation": "ckks"}, "min_other_parties"),
        ("horizontal = {max_epsilon = 1.0}", {}, "max_epsilon"),
        ("horizontal = {max_epsilon = 1.0}", {"privacy": vfl.DP(2)}, "max_epsilon"),
        ("", {"privacy": vfl.DP(2, colluders=0)}, "min_colluders"),
        ("limits = {max_trainings = 0}", {}, "max_trainings"),
        ('allow = [{peer = "bank", tables = ["loans"], algorithms = ["lr"]}]', {}, "algorithms"),
    ],
)
def test_a_partys_policy_holds(sites, policy, settings, rule):
    lax = "horizontal = {unsafe_weak_budgets = true, max_epsilon = 99, max_delta = 0.1}"
    sites[0].write_policy(lax if "privacy" in settings else "")
    sites[1].write_policy(policy)
    with served(sites) as parties, pytest.raises(vfl.Error, match=f"east stopped.*{rule}"):
        fit(parties, **settings)


def test_the_coordinators_own_parties_count_as_colluders(sites):
    with served(sites) as parties:
        model = fit([*parties, PARTS[3]], privacy=vfl.DP(8), max_iter=1, threshold=4)
    assert "The noise of any 2 parties" in " ".join(model.disclosures_["coordinator"])


CLIENT = """
import sys, torch, vfl
x = torch.arange(8.0).reshape(4, 2) / 8
data = x, torch.tensor([1, 0, 0, 1])
where = {"table": "own", "listen": "127.0.0.1:0"}
trained = vfl.horizontal.serve(torch.nn.Linear(2, 2), data, **where, unsafe_share_models=True)
print(trained.weight.tolist())
"""


@pytest.mark.filterwarnings("ignore:A sum may have only two parties")
@pytest.mark.full_size
def test_a_torch_client_runs_its_own_code_in_its_own_process(sites, started, monkeypatch):
    bank, east = sites[:2]
    monkeypatch.setenv("VFL_HOME", str(east.home.path))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    client = started(subprocess.Popen([sys.executable, "-c", CLIENT], **pipes))
    remote = bank.connect(east, int(client.stderr.readline().rpartition(":")[2]), "own")
    x, module = torch.arange(8.0).reshape(4, 2) / 8, torch.nn.Linear(2, 2)
    own = x[:3], torch.tensor([0, 0, 1])
    with pytest.raises(vfl.Error, match="east's module has other layers"):
        Federation(torch.nn.Linear(2, 3), **SHARED).fit([own, remote])
    found = Federation(module, strategy="scaffold", rounds=3, **SHARED).fit([own, remote]).module_
    expected = Federation(module, strategy="scaffold", rounds=3)
    expected.fit([own, (x, torch.tensor([1, 0, 0, 1]))])
    torch.testing.assert_close(found.weight, expected.module_.weight)
    assert client.communicate(timeout=60)[0].strip() == str(found.weight.tolist())


@pytest.mark.filterwarnings("ignore:A sum may have only two parties")
def test_a_remote_client_keeps_its_layers_and_gives_its_head_when_it_asks(
    sites, monkeypatch, tmp_path
):
    (bank, east), (own, _, data) = sites[:2], SHIFTED
    module, request = LOCAL["module"], Forgettable(data, everything=True)
    settings = {"batch_norm": "local", "strategy": "fedprox", "rounds": 2, "random_state": 0}
    settings |= SHARED
    expected, servers = Federation(module, **settings), queue.Queue()

    def announced(*arguments, **options):
        servers.put(server := Server(*arguments, **options))
        return server

    @contextlib.contextmanager
    def serving(**options):
        """Once its job is over, east's module must be the one that it gets in one process."""
        options |= {"table": "own", "listen": "127.0.0.1:0", "batch_norm": "local", **SHARED}
        with ThreadPoolExecutor(1) as thread:
            result = thread.submit(vfl.horizontal.serve, module, request, **options)
            server = servers.get(timeout=60)
            try:
                yield {"bank": own, "east": bank.connect(east, server.port, "own")}
                assert_same(result.result(60), expected.client_module("east"))
            finally:
                server.has_finished_a_job.set()

    monkeypatch.setenv("VFL_HOME", str(east.home.path))
    monkeypatch.setattr("vfl._serving.server.Server", announced)
    federation = Federation(module, **settings, checkpoint=tmp_path / "run")
    with serving() as clients:
        with pytest.raises(vfl.Error, match="only in a job with checkpoint="):
            Federation(module, **settings).fit(clients)
        with pytest.raises(vfl.Error, match="east serves with batch_norm='local'"):
            Federation(module, checkpoint=tmp_path / "other", **SHARED).fit(clients)
        clone(federation).set_params(rounds=1).fit(clients)
        expected.set_params(rounds=1).fit({"bank": own, "east": request})
    expected.set_params(rounds=2).fit({"bank": own, "east": request})
    with serving() as clients:
        with pytest.raises(vfl.Error, match="No client asks"):
            federation.unlearn(clients=clients)
        federation.fit(clients)
    expected.unlearn()
    with serving(unlearn=True) as clients:
        with pytest.raises(vfl.Error, match="takes no further part in training"):
            clone(federation).set_params(rounds=3).fit(clients)
        assert_same(federation.unlearn(clients=clients).module_, expected.module_)
