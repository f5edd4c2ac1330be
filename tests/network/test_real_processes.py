"""Parties in separate processes, over TLS on loopback."""

import contextlib
import io
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest

import vfl
from tests.network.sites import Site, port_of
from tests.support import fit, gap_to_pooled, made_table, parties_of, write_files
from vfl._session.recording import recorded_views
from vfl_psi.kkrt import oprf

TABLE = made_table().rename(columns={"h0": "h_secret_name"})


def test_three_commands_a_side_give_the_in_process_model(bank, bureau, started, tmp_path, capsys):
    write_files(tmp_path, TABLE)
    server = started(bureau.spawn_server(tmp_path / "bureau.csv"))
    bank.trust(bureau, port_of(server))
    parties = ["--guest", tmp_path / "bank.csv", "--host", "bureau:customers"]
    with recorded_views() as views:
        assert bank.cli("train", *parties, "--id", "id", "--label", "y", "--out", "model") == 0
        with contextlib.redirect_stdout(io.StringIO()):  # The host's own screen.
            bureau.approve(vfl.load(bank.folder / "model"))
        assert bank.cli("predict", "model", *parties, "--out", "scores.csv") == 0
        assert bank.cli("align", *parties, "--id", "id", "--out", "aligned") == 0

    local = fit(parties_of(TABLE))
    expected = local.predict_proba(parties_of(TABLE))[1].to_numpy()
    gap = np.abs(pd.read_csv(bank.folder / "scores.csv").score - expected).max()
    assert gap < 1e-3
    assert [path.name for path in (bank.folder / "aligned").glob("*.csv")] == ["bank.csv"]

    model = vfl.load(bank.folder / "model")
    assert model.coef_.index.tolist() == [("bank", "g0"), ("bank", "g1")]
    assert model.intercept_ == pytest.approx(local.intercept_, abs=1e-3)
    at_guest = b"".join(path.read_bytes() for path in bank.folder.rglob("*") if path.is_file())
    at_guest += b"".join(crossing.data for crossing in views["bank"])
    assert b"h_secret_name" not in at_guest + "".join(capsys.readouterr()).encode()

    run = model._part.run
    assert bureau.cli("parts", "list") == bureau.cli("parts", "show", run) == 0
    shown = capsys.readouterr().out
    assert f"{run}  20" in shown
    weight = float(shown.split("h_secret_name")[1].split()[0])
    assert weight == pytest.approx(local.coef_["bureau", "h_secret_name"], abs=1e-3)
    for site in (bank, bureau):
        assert all(path.stat().st_mode & 0o077 == 0 for path in site.home.path.rglob("*"))

    assert bureau.cli("parts", "delete", run) == 0
    assert bank.cli("predict", "model", *parties, "--out", "scores.csv") == 1
    assert "The model was deleted" in capsys.readouterr().err
    server.terminate()
    assert server.wait(30) == 0
    print(f"networked against in-process: {gap:.1e}")


@pytest.mark.full_size
def test_three_parties_match_pooled_scikit_learn(bank, bureau, started, tmp_path):
    telco = Site(tmp_path / "telco", "telco")
    telco.trust(bank)
    write_files(tmp_path, TABLE, hosts=2)
    servers = {s: started(s.spawn_server(tmp_path / f"{s.name}.csv")) for s in (bureau, telco)}
    guest = parties_of(TABLE)[0]
    parties = [guest, *(bank.connect(site, port_of(server)) for site, server in servers.items())]
    gap = gap_to_pooled(fit(parties), parties, TABLE)
    print(f"three parties against pooled: {gap:.1e}")
    assert gap < 1e-3
    aligned = vfl.align(parties)
    assert (len(aligned[0].table), aligned[1:]) == (400, parties[1:])
    assert not hasattr(aligned[1], "table")


@pytest.mark.full_size
def test_one_server_serves_two_guests_at_once(bank, bureau, started, tmp_path):
    other = Site(tmp_path / "other", "other")
    write_files(tmp_path, TABLE)
    port = port_of(started(bureau.spawn_server(tmp_path / "bureau.csv")))
    bureau.trust(other)  # While the server runs.
    tables = [TABLE, TABLE.assign(y=1 - TABLE.y)]
    jobs = [
        [parties_of(table)[0], site.connect(bureau, port)]
        for table, site in zip(tables, (bank, other), strict=True)
    ]
    with ThreadPoolExecutor() as pool:
        models = list(pool.map(fit, jobs))
    assert [entry["event"] for entry in bureau.log()][:4].count("started") == 2
    assert "finished" not in [entry["event"] for entry in bureau.log()][:4]
    assert max(map(gap_to_pooled, models, jobs, tables)) < 1e-3
    with pytest.raises(vfl.Error, match=r"no model \w+ of other's"):
        models[0].predict(jobs[1])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "stop", [pytest.param(signal.SIGINT, marks=pytest.mark.full_size), signal.SIGKILL]
)
def test_ctrl_c_or_a_kill_leaves_no_worker_behind(bank, bureau, started, tmp_path, stop):
    table = made_table(oprf.CHUNK + 1)  # So that matching the ids starts the workers.
    table[["id", "y", "g0"]].to_csv(tmp_path / "bank.csv", index=False)
    bureau.write_policy(f"limits.unsafe_extra_unmatched_ids = {len(table)}")
    with bureau.server(customers=parties_of(table[:5000])[1].table) as server:
        bank.trust(bureau, server.port)
        command = ["train", "--guest", tmp_path / "bank.csv", "--host", "bureau:customers"]
        command += ["--id", "id", "--label", "y", "--out", "model", "--jobs", 2]
        guest = started(bank.spawn(*command, fault=["INT", "never", 1, "unused"]))
        wait_until(lambda: len(bureau.log()) == 2)
        workers = psutil.Process(guest.pid).children()
        guest.send_signal(stop)
        errors = guest.communicate(timeout=60)[1]
        wait_until(lambda: bureau.log()[-1]["event"] == "failed")
    assert len(workers) >= 2
    wait_until(lambda: all(map(has_ended, workers)))
    assert not (bank.folder / "model").exists()
    if stop == signal.SIGINT:
        assert guest.returncode == 130
        assert "Traceback" not in errors


@pytest.mark.full_size
def test_ctrl_c_at_the_server_tells_the_guest(bank, bureau, started, tmp_path):
    write_files(tmp_path, TABLE)
    fault = ["INT", "paillier/key/1", 1, "marker"]
    server = started(bureau.spawn_server(tmp_path / "bureau.csv", fault=fault))
    with pytest.raises(vfl.Error, match="bureau stopped the job: Its server is shutting down"):
        fit([parties_of(TABLE)[0], bank.connect(bureau, port_of(server))])
    assert "Traceback" not in server.communicate(timeout=60)[1]
    assert (server.returncode, bureau.log()[-1]["event"]) == (0, "failed")
