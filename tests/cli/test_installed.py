"""What a newcomer runs."""

import os
import re
import shlex
import subprocess
import sys
import zipfile

import pandas as pd
import pytest

from tests.report.pages import Page
from tests.support import ROOT


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.full_size
def test_the_demo_runs_from_a_wheel_and_its_next_command_works(tmp_path):
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    places = "import vfl, vfl_crypto, vfl_data, vfl_psi; print(vfl, vfl_crypto, vfl_data, vfl_psi)"
    assert python("-c", places, **outside).count(str(tmp_path / "site")) == 4

    report = python("-m", "vfl", "demo", "--out", "my demo", **outside)
    auc = {name: float(value) for name, value in re.findall(r"^(\w+).*? (0\.\d{4}) ", report, re.M)}
    assert auc["Bank"] + 0.02 < auc["Federation"]
    assert abs(auc["Federation"] - auc["Pooled"]) < 2e-4
    assert float(re.search(r"within (\S+) of it", report)[1]) < 1e-3
    assert "bureau learned" in report
    page = Page(tmp_path / re.search(r"Open (.+) in a browser", report)[1])
    assert page.numbers("Metrics", "This model")["AUC"] == auc["Federation"]
    assert page.numbers("Metrics", "bank alone")["AUC"] == auc["Bank"]

    predict = shlex.split(next(line for line in report.splitlines() if " predict " in line))
    python(*predict[1:], **outside)
    status = pd.read_csv(tmp_path / "my demo" / "scores.csv").status
    assert f"{(status == 'ok').sum():,} of {len(status):,} to test" in report


@pytest.mark.full_size
def test_the_pandas_example_runs_without_a_main_guard(tmp_path):
    output = python(ROOT / "examples" / "pandas_quickstart.py", cwd=tmp_path)
    assert float(re.search(r"Test AUC: ([\d.]+)", output)[1]) > 0.72


def test_importing_vfl_loads_no_extra():
    loaded = python("-c", "import sys, vfl; print(*sys.modules)").split()
    assert not {"phe", "torch", "dask", "grpc", "dp_accounting"} & set(loaded)
