"""Runs one runner in a process of its own, and measures it from outside."""

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.measuring import Cost

ROOT = Path(__file__).resolve().parents[2]
_VARIABLES = {
    # Idle threads of BLAS and torch spin, which would count as work.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "FATE_ENABLE_TRACING": "",  # Any other value turns it on.
    "JAX_PLATFORMS": "cpu",
}
_SAMPLING_SHARE = 0.05
"""Of one core, for reading memory."""


class Failure(Exception):
    """Why a library has no figures. The text goes on the page."""


@dataclass
class Lap(Cost):
    traffic: int | None = None


@dataclass
class Run:
    setup_cpu: float
    laps: list[Lap]
    answer: np.ndarray


def run(command, inputs, log, timeout):
    """Start `command` in a new folder that holds `inputs`. Its output goes to the file `log`."""
    near, far = socket.socketpair()
    with tempfile.TemporaryDirectory() as folder, near, far, log.open("w") as output:
        np.savez(Path(folder, "inputs.npz"), **inputs)
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        own = {"PYTHONPATH": path, "TMPDIR": folder, "DRIVER_SOCKET": str(far.fileno())}
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | _VARIABLES | own,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[far.fileno()],
            start_new_session=True,
        )
        try:
            setup_cpu, laps = _follow(process, near, timeout)
        finally:
            # The runner leads a process group, which holds its parties and their workers.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if process.returncode:
            raise Failure(f"it exited with status {process.returncode}")
        return Run(setup_cpu, laps, np.load(Path(folder, "answer.npy")))


def _follow(process, runner, timeout):
    """Answer the runner's marks until it exits. Return its CPU before the first, and its laps."""
    root, deadline = psutil.Process(process.pid), time.monotonic() + timeout
    starts, laps, peak, pause = [], [], 0, 0.01
    while process.poll() is None:
        if time.monotonic() > deadline:
            raise Failure(f"it was stopped after {timeout} s")
        runner.settimeout(pause)
        try:
            mark, *traffic = runner.recv(64).split()
        except TimeoutError:
            mark = None
        now, reading = time.perf_counter(), time.process_time()
        peak = max(peak, _total(root, _memory))
        pause = max(0.01, (time.process_time() - reading) / _SAMPLING_SHARE)
        if mark == b"start":
            peak = _total(root, _memory)
            starts.append((_total(root, _cpu), time.perf_counter()))
        elif mark == b"stop":
            cpu, wall = starts[-1]
            laps.append(Lap(_total(root, _cpu) - cpu, now - wall, peak, *map(int, traffic)))
        if mark:
            runner.send(b".")
    return (starts[0][0] if starts else 0), laps


def _total(root, meter):
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += meter(process)
    return total


def _cpu(process):
    """With that of its finished children."""
    return sum(process.cpu_times()[:4])


def _memory(process):
    """The proportional size, so that pages which forked workers share count once."""
    return process.memory_full_info().pss
