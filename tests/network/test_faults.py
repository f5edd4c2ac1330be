"""Either party is killed or frozen in each phase. The cases run side by side, as most of a
frozen one is waiting."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import vfl
from tests.network.sites import Site, port_of
from tests.support import fit, made_table, parties_of, write_files
from vfl._session.recording import recorded_views

pytestmark = [pytest.mark.full_size, pytest.mark.filterwarnings("ignore:.*interrupted run")]

TABLE = made_table(200, strength=0.5)
GUEST, HOST = parties_of(TABLE)
PHASES = {
    # The message that the host, and the guest, is about to send when the fault comes.
    "matching": (("psi/blinded/1", 1), ("psi/tags/1", 1)),
    "encrypting": (("paillier/rows/1", 1), ("paillier/rows/1", 1)),
    "cross-products": (("train/cross-share/1", 1), ("paillier/masked-products/1", 1)),
    "training": (("bfv/masked-products/1", 3), ("bfv/factors/1", 3)),
    "finishing": (("train/intercept-share/1", 1), ("train/final-weights/1", 1)),
    "scoring": (("score/share/1", 1), ("psi/selection/1", 1)),
}
CASES = [(fault, phase) for fault in ("KILL", "STOP") for phase in PHASES]
BUSY = ("BUSY", "training")


class Case:
    """One guest, with a model that it trained before the fault."""

    def __init__(self, folder, fault, phase, bureau):
        self.fault, self.phase = fault, phase
        self.site = Site(folder / f"{fault}-{phase}", f"{fault}-{phase}")
        self.marker = self.site.folder / "fault"
        bureau.trust(self.site)

    def options(self, victim):
        return [self.fault, *PHASES[self.phase][victim == "guest"], self.marker]

    def assert_noticed_in_time(self, noticed):
        seconds = noticed - self.marker.stat().st_mtime
        print(f"{self.fault} while {self.phase}: noticed after {seconds:.1f} s")
        assert seconds < 60

    def assert_recovers(self, parties, expected, passes_kept):
        if self.phase == "scoring":
            model = self.earlier
        else:
            with recorded_views() as views:
                model = fit(parties)
            steps = sum(b"train/step/1" in each.data[:30] for each in views[parties[0].name])
            assert steps == model.n_iter_[0] - min(passes_kept.get(self.phase, 0), model.n_iter_[0])
            assert not list(self.site.home.path.glob("checkpoints/*.json"))
        # Two fits blur the label differently, so the earlier model is held to its own scores.
        scoring = self.phase == "scoring"
        reference, tolerance = (self.earlier_scores, 1e-9) if scoring else (expected, 1e-3)
        assert np.abs(model.predict_proba(parties) - reference).max().max() < tolerance


@pytest.fixture
def expected():
    return fit([GUEST, HOST]).predict_proba([GUEST, HOST])


@pytest.fixture
def cases(tmp_path, bureau):
    write_files(tmp_path, TABLE)
    cases = [Case(tmp_path, *case, bureau) for case in [*CASES, BUSY]]
    with bureau.server(customers=HOST.table) as server:
        for case in cases:
            if case.phase == "scoring":
                remote = case.site.connect(bureau, server.port)
                case.earlier = fit([GUEST, remote], sigmoid="taylor")
                case.earlier_scores = case.earlier.predict_proba([GUEST, remote])
                case.earlier.save(case.site.folder / "earlier")
    earlier = {path: path.read_bytes() for path in tmp_path.glob("bureau/home/parts/*/*")}
    earlier |= {path: path.read_bytes() for path in tmp_path.glob("*/earlier/*")}
    assert len(earlier) == 2 * sum(case.phase == "scoring" for case in cases)
    yield cases
    assert {path: path.read_bytes() for path in earlier} == earlier


def test_a_lost_host_is_named_and_the_job_resumes(cases, bureau, started, expected, tmp_path):
    def run(case, parties):
        if case.fault == "BUSY":
            return fit(parties).predict_proba(parties)
        with pytest.raises(vfl.Error, match="connection to bureau was lost"):
            case.earlier.predict(parties) if case.phase == "scoring" else fit(parties)
        return case.assert_noticed_in_time(time.time())

    file = tmp_path / "bureau.csv"
    servers = [started(bureau.spawn_server(file, fault=case.options("host"))) for case in cases]
    jobs = [
        [GUEST, c.site.connect(bureau, port_of(s))] for c, s in zip(cases, servers, strict=True)
    ]
    with ThreadPoolExecutor(len(cases)) as pool:
        *_, after_a_long_wait = pool.map(run, cases, jobs)
    assert cases[-1].marker.exists()
    assert np.abs(after_a_long_wait - expected).max().max() < 1e-3

    for server in servers:
        server.kill()
    port = port_of(started(bureau.spawn_server(file)))
    for case in cases[:-1]:
        case.assert_recovers(
            [GUEST, case.site.connect(bureau, port)], expected, {"training": 2, "finishing": 1000}
        )


def test_a_lost_guest_is_named_and_the_job_resumes(cases, bureau, started, expected, tmp_path):
    server = started(bureau.spawn_server(tmp_path / "bureau.csv", "--max-jobs", 16))
    port = port_of(server)
    remotes = [case.site.connect(bureau, port) for case in cases]
    parties = ["--guest", tmp_path / "bank.csv", "--host", "bureau:customers"]
    for case in cases:
        command = ["train", *parties, "--id", "id", "--label", "y", "--out", "model"]
        if case.phase == "scoring":
            command = ["predict", "earlier", *parties, "--out", "scores.csv"]
        case.process = started(case.site.spawn(*command, fault=case.options("guest")))

    waiting = {case.site.name: case for case in cases}
    while waiting:
        line = server.stderr.readline()
        case = waiting.pop(line.split("(")[1].split(":")[0])
        if case.fault == "BUSY":
            assert line.endswith("finished\n")
            assert case.marker.exists()
        else:
            assert f"connection to {case.site.name} was lost" in line
            case.assert_noticed_in_time(time.time())
    assert cases[-1].process.wait(60) == 0

    for case, remote in zip(cases[:-1], remotes, strict=False):
        case.process.kill()
        case.process.wait()
        # The command trained under the name of the site's key.
        name = GUEST.name if case.phase == "scoring" else case.site.name
        guest = vfl.Party(name, GUEST.table, "id", "y")
        case.assert_recovers([guest, remote], expected, {"training": 2, "finishing": 1000})
