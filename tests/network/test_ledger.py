"""What a host's ledger counts, and that it keeps it."""

import datetime
import json
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import vfl
from tests.support import SAMPLES
from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._serving.job_log import Entry
from vfl._serving.policy import Policy
from vfl._serving.releases import ModelRecord
from vfl._serving.server import Server
from vfl._serving.usage import Account

CUSTOMERS = pd.DataFrame({"id": range(0, 100_000, 50), "x": 1.0})


def align(remote, *ranges):
    ids = pd.DataFrame({"id": sorted(set().union(*ranges))})
    return len(vfl.align([vfl.Party("bank", ids, "id"), remote], n_jobs=1)[0].table)


def too_few():
    return pytest.raises(vfl.Error, match=r"max_unmatched_ids.*unsafe_extra_unmatched_ids")


@pytest.fixture
def remote(bank, bureau):
    with bureau.server(customers=CUSTOMERS) as server:
        yield bank.connect(bureau, server.port)


def test_unmatched_ids_may_reach_their_limit_and_not_pass_it(bureau, remote):
    matched = range(0, 10_000, 50)
    with too_few():
        align(remote, matched, range(-14_001, 0))
    assert bureau.usage().unmatched == 100  # A refusal is an answer too.
    assert align(remote, matched, range(-13_900, 0)) == 200
    with too_few():
        align(remote, matched, range(-4001, 0))
    bureau.write_policy("limits.unsafe_extra_unmatched_ids = 101")
    assert align(remote, matched, range(-4001, 0)) == 200


def test_once_the_allowance_is_spent_a_refusal_says_nothing_of_the_guesses(bureau, remote):
    known = range(0, 199 * 50, 50)
    with too_few():
        align(remote, known, range(-14_000, 0))
    with too_few():
        align(remote, known, [99_950], range(-14_000, 0))


def test_another_hosts_mistake_does_not_cost_the_guest_its_matches_here(bureau, remote):
    ids = pd.DataFrame({"id": [*CUSTOMERS.id, *range(-20_000, 0)]})
    other = vfl.Party("telco", pd.DataFrame({"id": ["nobody"]}), "id")
    for _ in range(2):
        with pytest.raises(vfl.Error, match="min_shared_ids"):
            vfl.align([vfl.Party("bank", ids, "id"), remote, other], n_jobs=1)
        assert bureau.usage().matched == len(CUSTOMERS)
    assert align(remote, range(0, 15_000, 50)) == 300


def test_known_customers_do_not_pay_for_fresh_guesses_again_and_again(bureau, remote):
    known, found = range(0, 15_000, 50), 0
    with too_few():
        for start in range(15_000, 100_000, 5000):
            found += align(remote, known, range(start, start + 5000)) - len(known)
    assert 0 < found <= 700


def test_the_same_list_with_many_misses_can_be_used_again_and_again(bureau, remote):
    bureau.write_policy("limits.max_unmatched_ids = 0")
    for _ in range(5):
        assert align(remote, range(0, 10_000, 50), range(-3000, 0)) == 200


def test_usage_equals_plain_sums_though_the_clock_goes_back(tmp_path):
    now, ages = datetime.datetime.now(datetime.UTC), [5, 1, 9, 3, 3, 7, 0]
    with Ledger(Home(tmp_path)) as ledger:
        for at, age in enumerate(ages):
            then = now - datetime.timedelta(age)
            facts = {"model": f"m{age % 2}", "scores_per_row": 1, "ids": 10**at, "rows": 2**at}
            for event in ("started", "matched"):
                Account(ledger, "bank", 1).count(
                    Entry(then, "j", "bank", event, "summary", **facts)
                )
        for days in range(1, 12):
            recent = [at for at, age in enumerate(ages) if age <= days]
            used = (account := Account(ledger, "bank", days)).usage()
            assert used.ids_probed == sum(10**at for at in recent)
            assert (used.rows_scored, used.trainings) == (sum(2**at for at in recent), len(recent))
            assert {*account.models_scored()} == {f"m{ages[at] % 2}" for at in recent}


def test_a_count_for_one_id_ends_with_the_window_and_a_release_never(tmp_path, monkeypatch):
    with Ledger(Home(tmp_path)) as ledger:
        first, second = (ModelRecord.of(ledger, "bank", run) for run in "ab")
        assert [first.use([b"a"], 1, 30).item() for _ in range(2)] == [True, False]
        assert first.release([b"a"]).item()
        later = time.time() + 3650 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        assert first.use([b"a"], 1, 30).item()
        assert not second.release([b"a"]).item()


def test_racing_models_never_both_get_one_person(tmp_path):
    people = [b"%d" % id for id in range(300)]

    def score(run):
        with Ledger(Home(tmp_path)) as ledger:
            record = ModelRecord.of(ledger, "bank", run)
            return sum(record.release([each]).item() for each in people)

    with ThreadPoolExecutor(3) as threads:
        assert sum(threads.map(score, "abc")) == len(people)


WRITER = """
import itertools, pathlib, sys
from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._serving.releases import ModelRecord
record = ModelRecord.of(Ledger(Home(pathlib.Path(sys.argv[1]))), "bank", "a")
for batch in itertools.count(int(sys.argv[2])):
    record.release([b"%d %d" % (batch, id) for id in range(2000)], to_anyone=True)
    print(batch, flush=True)
"""


@pytest.mark.full_size
def test_a_host_that_is_killed_while_it_writes_loses_no_release(tmp_path, started):
    released = []
    for life in range(4):
        command = [sys.executable, "-c", WRITER, tmp_path, str(1000 * life)]
        writer = started(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        released += [int(writer.stdout.readline()) for _ in range(3 + life)]
        time.sleep(0.003 * life)
        writer.kill()
        released += map(int, writer.stdout)
    with Ledger(Home(tmp_path)) as ledger:
        people = [b"%d %d" % (batch, id) for batch in released for id in range(2000)]
        assert not ModelRecord.of(ledger, "bank", "b").release(people).any()
        with ledger.transaction() as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            assert db.execute("SELECT count(*) % 2000 FROM scored").fetchone() == (0,)


def test_a_damaged_or_newer_ledger_keeps_the_server_from_starting(bureau):
    path = bureau.home.path / "ledger.sqlite"
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(vfl.Error, match=r"version 99.*Upgrade vfl"):
        bureau.server(customers=CUSTOMERS)
    path.write_bytes(b"not a database" * 100)
    with pytest.raises(vfl.Error, match=r"ledger\.sqlite.*backup"):
        bureau.server(customers=CUSTOMERS)


def test_a_released_home_keeps_its_usage_and_its_scored_model(bank, bureau):
    stored, log = SAMPLES / "homes-v1", (SAMPLES / "homes-v1/bureau/log.jsonl").read_text()
    matched = next(e for e in map(json.loads, log.splitlines()) if e["event"] == "matched")
    log += json.dumps(
        matched | {"action": "score", "model": (run := "e" * 32), "scores_per_row": 1}
    )
    shutil.copytree(stored / "bureau/parts", bureau.home.path / "parts")
    (bureau.home.path / "log.jsonl").write_text(log)
    counts = bureau.home.path / "parts/bank" / f"{'f' * 32}.scored"
    shutil.copy(SAMPLES / "epochs-v1/one-id.scored", counts)
    begun = [entry for entry in map(json.loads, log.splitlines()) if entry["event"] == "started"]
    for _ in range(2):
        with bureau.server(customers=CUSTOMERS):
            used = bureau.usage(days=36500)
        assert used.ids_probed == sum(entry["ids"] for entry in begun)
        assert used.trainings == sum(entry["action"] == "train" for entry in begun)
    assert not counts.exists()
    with Ledger(bureau.home) as ledger:
        uses = ModelRecord.of(ledger, "bank", "f" * 32).use([b"2:c0", b"2:c1"], 1, 36500)
        assert uses.tolist() == [False, True]
        # The log does not say whom that model scored.
        assert not ModelRecord.of(ledger, "bank", "new").release([b"p"]).item()
        assert ModelRecord.of(ledger, "bank", run).release([b"p"]).item()


def test_a_released_policy_keeps_every_limit_that_it_sets(tmp_path):
    (path := tmp_path / "policy.toml").write_text(
        """version = 1
        [limits]
        max_models_scored = 3
        max_fm_scores_per_id = 2
        max_stability_checks_per_id = 1
        [[allow]]
        peer = "bank"
        tables = ["t"]
        algorithms = ["fm"]
        limits = {max_boost_scores_per_id = 0}"""
    )
    limits = Policy.read(path).grant("bank", "t", "fm", ["t"])
    assert limits.max_scores_per_id == {"fm": 2, "boost": 0}
    assert (limits.max_models_scored, limits.max_stability_checks_per_id) == (3, 1)
    assert not limits.unsafe_without_approval


@pytest.mark.filterwarnings("ignore:A sum may have only two parties")
def test_ledgers_of_format_1_keep_their_releases(bank, bureau, capsys):
    """The sample has two linear models, of which the second is approved, and horizontal jobs."""
    stored = SAMPLES / "ledgers-v1"
    for site in (bank, bureau):
        shutil.copytree(stored / site.name, site.home.path, dirs_exist_ok=True)
    rows = pd.read_csv(stored / "rows.csv")
    first, second = (vfl.load(stored / name).set_params(n_jobs=1) for name in ("first", "second"))
    tables = {"customers": vfl.Party("bureau", rows[["id", *"abcde"]], "id")}
    tables["loans"] = vfl.Party("bureau", rows[["id", "a", "b", "late"]], "id", "late")

    def guest(chosen):
        return [vfl.Party("bank", rows[["id", "g", "y"]][chosen], "id", "y"), remote]

    assert bureau.usage(days=36500).trainings == 4
    with Server(bureau.home, tables, "127.0.0.1:0", 4, n_jobs=1) as server:
        remote = bank.connect(bureau, server.port)
        with pytest.warns(vfl.DataWarning, match="20 of bank's 80 ids get no score"):
            found = first.predict_details(guest(slice(80)))
        assert found.status.tolist() == ["ok"] * 40 + ["withheld"] * 20 + ["ok"] * 20
        np.testing.assert_allclose(found.score[:40], rows["first"][:40], atol=1e-9)
        np.testing.assert_allclose(second.predict(guest(slice(60))), rows.second[:60], atol=1e-9)
        with pytest.warns(vfl.PrivacyWarning, match="differs from that of earlier jobs"):
            clone(first).fit(guest(slice(1, None)))
        others = rows[["a", "b", "late"]].assign(id=rows.index, a=rows.c, b=rows.d)
        own = vfl.Party("bank", others, "id", "late")
        with pytest.raises(vfl.Error, match=r"bureau stopped.*max_epsilon"):
            private = vfl.HomoLogisticRegression(privacy=vfl.DP(8), n_jobs=1)
            private.fit([own, bank.remote("bureau", "loans")])
    bureau.approve(second)
    assert "with --bits 4" in capsys.readouterr().out
