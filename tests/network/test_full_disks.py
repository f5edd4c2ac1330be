"""The system really refuses the writes here, by its limit on the size of a file."""

import contextlib
import json
import resource
import shutil
import sys
import tempfile
from unittest import mock

import numpy as np
import pytest

import vfl
from tests.network.test_horizontal import served, sites  # noqa: F401
from tests.network.test_scorer import Deployed
from tests.support import SAMPLES, fit, made_table, parties_of
from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._serving.job_log import JobLog
from vfl._serving.releases import ModelRecord
from vfl._serving.usage import Account
from vfl_crypto import bfv
from vfl_crypto.spool import Spool
from vfl_crypto.workers import Workers

# Output stays in memory, where the limit does not reach.
pytestmark = pytest.mark.usefixtures("capsys")
GUEST, HOST = parties_of(made_table(200))


@contextlib.contextmanager
def full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # Python would keep a cut .pyc.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def whole_lines(site):
    return (site.home.path / "log.jsonl").read_text().splitlines()[1:]


def align(remote):
    return len(vfl.align([GUEST, remote], n_jobs=1)[0].table)


@pytest.mark.parametrize("room", [4, 20, 100])
def test_the_job_after_a_torn_line_is_still_counted_after_a_restart(bank, bureau, room):
    bureau.write_policy("[limits]\nmax_ids_probed = 200")
    with bureau.server(customers=HOST.table) as server:
        remote = bank.connect(bureau, server.port)
        with full_at(room), pytest.raises(vfl.Error, match="bureau stopped the job"):
            align(remote)
        assert align(remote) == 200
    assert [entry["event"] for entry in map(json.loads, whole_lines(bureau))][-1] == "finished"
    server = bureau.server(customers=HOST.table)
    with server, pytest.raises(vfl.Error, match="max_ids_probed"):
        align(bank.connect(bureau, server.port))


@pytest.mark.usefixtures("exact_scores")
def test_a_call_whose_line_cannot_be_written_gets_no_score(bank):
    with Deployed(bank, "linear") as deployed:
        scorer, log = deployed.scorer(), deployed.sites[0].home.path / "log.jsonl"
        with (
            full_at(log.stat().st_size + 50),
            pytest.raises(vfl.Error, match=r"write its log|use its ledger"),
        ):
            deployed.check(scorer, 0)
        deployed.check(scorer, 1, 2)
    assert deployed.sites[0].usage().rows_scored == 2


@pytest.mark.filterwarnings("ignore:A sum may have only two parties")
def test_a_horizontal_job_is_counted_after_a_torn_line(sites):  # noqa: F811
    model = vfl.HomoLogisticRegression(n_jobs=1)
    with served(sites) as parties:
        with full_at(100), pytest.raises(vfl.Error, match="east stopped the job"):
            model.fit(parties[1:])
        with full_at(100), pytest.raises(vfl.Error, match="No job runs without it"):
            model.fit(parties)
        model.fit(parties)
    assert sites[1].usage().trainings == 1


def test_a_released_log_counts_every_entry_behind_a_cut_at_any_byte(tmp_path):
    whole = (SAMPLES / "homes-v1/bureau/log.jsonl").read_bytes()
    (path := tmp_path / "log.jsonl").write_bytes(whole)
    expected = list(JobLog(path).entries())
    assert len(expected) == whole.count(b"\n")
    for cut in range(1, whole.index(b"\n")):
        path.write_bytes(whole[:cut] + whole[:3] + whole)
        with pytest.warns(vfl.DataWarning, match=r"line\(s\) 1,"):
            assert list(JobLog(path).entries()) == expected


def test_scores_that_cannot_be_recorded_are_refused_and_earlier_ones_are_kept(tmp_path):
    many = [b"%d" % id for id in range(20_000)]
    with Ledger(Home(tmp_path)) as ledger:
        first, second = (ModelRecord.of(ledger, "bank", run) for run in "ab")
        assert first.release([b"first"]).all()
        with full_at(200_000), pytest.raises(vfl.Error, match=r"ledger\.sqlite.*Make room"):
            first.release(many)
        assert second.release([b"first", *many]).sum() == len(many)


def test_a_torn_transcript_stops_its_job_and_is_read_up_to_the_cut(tmp_path):
    stops = pytest.raises(vfl.Error, match=r"Cannot write .*\.transcript")
    with vfl.keep_transcripts(tmp_path / "kept") as paths, full_at(3000), stops:
        align(HOST)
    with pytest.warns(vfl.DataWarning, match="ends within a message"):
        summary = vfl.summarise_transcript(max(paths, key=lambda path: path.stat().st_size))
    assert "job/request/1" in set(summary.message)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def names(folder):
    return pytest.raises(vfl.Error, match=rf"\A[^\n]*{folder}: [^\n]*TMPDIR[^\n]*\Z")


def test_a_fit_names_a_full_temporary_folder(temporary):
    with full_at(1000), names(temporary):
        fit([GUEST, HOST], gradients="bfv")
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("lacking", [1, 100_000])
def test_a_ciphertext_is_never_saved_or_loaded_in_part(temporary, lacking):
    key = bfv.SecretKey()
    [ciphertext] = key.encrypt(np.zeros((1, bfv.SLOTS), int))
    factor, size = bfv.load_factor(ciphertext), len(bfv.prepare(ciphertext))
    with full_at(size - lacking), names(temporary):
        bfv._save(factor)
    with full_at(len(ciphertext) - lacking), names(temporary):
        bfv.load_factor(ciphertext)


def test_a_spool_names_a_folder_that_fills_or_is_gone(temporary, monkeypatch):
    monkeypatch.setattr("vfl_crypto.spool._BYTES_IN_MEMORY", 10)
    with full_at(50):
        spool = Spool(bytes, [bytes(20)])
        with names(temporary):
            spool.append(bytes(100))
        del spool  # Closing it must print no traceback.
    shutil.rmtree(temporary)
    with names(temporary):
        Spool(bytes, [bytes(20)])


def test_with_no_usable_temporary_folder_all_are_named(temporary, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.setenv("TMPDIR", str(temporary))
    with full_at(0), pytest.raises(vfl.Error, match=f"{temporary}.*TMPDIR"):
        bfv.SecretKey().public_key()


def test_workers_name_the_folder_of_their_locks():
    with Workers(2) as workers, full_at(0), pytest.raises(vfl.Error, match="/dev/shm"):
        list(workers.map(abs, [(1,), (2,)]))


def test_a_host_names_the_prepared_table_that_did_not_fit(bank, bureau, capsys, monkeypatch):
    monkeypatch.setattr(Account, "count", lambda *entry: None)  # The ledger is the larger file.
    with bureau.server(customers=HOST.table) as server:
        remote = bank.connect(bureau, server.port)
        with full_at(2000), pytest.raises(vfl.Error, match="bureau stopped"):
            vfl.prepare(remote, unsafe_linkable_days=1, n_jobs=1)
    folder = bureau.home.path / "prepared/tags/bank/customers"
    assert f"Cannot write {folder}" in capsys.readouterr().err
    assert not list(folder.iterdir())
