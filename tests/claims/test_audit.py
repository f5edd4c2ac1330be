"""The checks of `vfl audit`, each as a test that is named after its claim."""

import functools
import json
import re
import sys

import pytest

from tests.support import ROOT, cli
from vfl._audit import samples
from vfl._audit.auditing import CLAIMS, SAMPLES, check, plan_for
from vfl._audit.runs import Evidence
from vfl._session.recording import recording
from vfl._transcripts.reading import KINDS
from vfl._vertical.families import families
from vfl._vertical.job.handshake import Request
from vfl_crypto.channel import decode

pytestmark = pytest.mark.fresh_keys
CHECKED_FORMS = frozenset().union(*(sample.forms for sample in samples.JOBS))


@functools.lru_cache(maxsize=1)
def evidence(sample):
    return Evidence(SAMPLES[sample])


def case(claim, sample):
    """A replay is slow if it needs jobs of its own."""
    is_slow = ".replays." in CLAIMS[claim].run.__module__ and SAMPLES[sample] not in samples.JOBS
    return pytest.param(claim, sample, marks=[pytest.mark.full_size] * is_slow)


@pytest.mark.parametrize(
    ("claim", "sample"),
    [case(claim, sample) for sample, claims in plan_for().items() for claim in claims],
)
def test_that(claim, sample):
    finding = check(CLAIMS[claim], evidence(sample))
    print(finding.scores or finding.detail)
    assert finding.result == "pass", finding.detail
    if claim == "only_declared_messages_cross" and SAMPLES[sample] in samples.JOBS:
        sent = {read.content.form for read in evidence(sample).run.made()}
        assert sent & CHECKED_FORMS == SAMPLES[sample].forms, "the sample misses some checks"


def test_every_model_has_a_sample():
    class Requested(Exception):
        pass

    def stop_at_the_request(crossing):
        if Request.tag().encode() in crossing.data:
            raise Requested(decode(crossing.data, Request).algorithm)

    sampled = set()
    for sample in samples.VERTICAL:
        with recording(lambda party: stop_at_the_request), pytest.raises(Requested) as stopped:
            sample.play()
        sampled.add(str(stopped.value))
    assert sampled == {"align", *families()}


def test_the_manual_describes_exactly_the_declared_messages():
    manual = "".join(page.read_text() for page in (ROOT / "docs/security/protocols").iterdir())
    assert set(re.findall(r"`(\w+/[\w-]+/\d+)`", manual)) == set(KINDS)


def test_the_command_prints_a_table_and_writes_json(tmp_path, capsys):
    assert cli("audit", "--only", "alignment", "--json", tmp_path / "audit.json") == 0
    printed, report = capsys.readouterr().out, json.loads((tmp_path / "audit.json").read_text())
    assert re.search(r"\| PSI shuffles every.*\| With both keys.*\| pass", printed)
    assert "proves nothing" in printed
    assert (report["format"], report["version"]) == ("vfl/audit", 1)
    assert (report["passed"], report["complete"]) == (True, False)
    assert [claim["claim"] for claim in report["claims"]] == plan_for()["alignment"]
    assert report["claims"][-1]["findings"][0]["scores"]["control"] == 1


def test_a_name_that_matches_nothing_is_refused_and_not_passed(capsys):
    assert cli("audit", "--only", "nothing of the kind") == 1
    assert "No claim or sample" in capsys.readouterr().err


def test_without_phe_its_check_is_skipped_and_says_why(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "phe", None)
    assert cli("audit", "--only", "standard scheme", "--jobs", 1) == 0
    assert "0 claim(s) passed, 0 failed and 1 skipped" in capsys.readouterr().out
