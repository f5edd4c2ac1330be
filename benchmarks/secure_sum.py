"""Secure aggregation beside Flower's SecAgg+, and the speed of the noise.

Flower is installed into a temporary environment. Run it on a quiet machine.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from benchmarks.measuring import machine
from vfl._job import running
from vfl_crypto import discrete_gaussian
from vfl_crypto.sums import masked
from vfl_crypto.sums.graph import Graph
from vfl_crypto.sums.rounds import Clients, Round, Signer

SIZE, BITS, TURNS = 1_000_000, 30, 5


def our_seconds(clients, threshold):
    """From float updates to their weighted mean, with every message serialised."""
    updates = np.random.default_rng(0).normal(0, 0.1, (clients, SIZE)).astype(np.float32)
    keys = [Ed25519PrivateKey.generate() for _ in updates]
    public = [key.public_key() for key in keys]
    round = Round(os.urandom(32), os.urandom(32), list(range(clients)), threshold, 1, SIZE + 1)

    def client(me, coordinator):
        vector = np.append(np.rint(1000.0 * 2**BITS * updates[me].clip(-8, 8)), 1000)
        masked.Client(coordinator, Signer(me, keys[me], public)).contribute(round, vector)

    with running("coordinator", 1) as job:
        started = time.process_time()
        channels = [job.start_local(str(c), functools.partial(client, c)) for c in round.clients]
        total, _ = masked.Coordinator(Clients(channels)).collect(round)
        mean = total[:-1] / total[-1] / 2**BITS
        seconds = time.process_time() - started
    assert np.abs(mean - updates.mean(axis=0)).max() < 1e-6
    return seconds, Graph(round).degree


def flower_seconds(python, clients, threshold):
    script = Path(__file__).with_name("flower_sum.py")
    arguments = [python, script, *map(str, (clients, SIZE, threshold))]
    quiet = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.run(arguments, env=quiet, check=True, stdout=subprocess.PIPE).stdout)


print(machine())
with tempfile.TemporaryDirectory() as folder:
    python = Path(folder) / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = ["install", "--quiet", "--disable-pip-version-check", "flwr==1.42.0"]
    subprocess.run([python, "-m", "pip", *install], check=True)
    turns = [(our_seconds(10, 7)[0], flower_seconds(python, 10, 7)) for _ in range(TURNS)]
ours, theirs = (statistics.median(seconds) for seconds in zip(*turns, strict=True))
print(
    f"10 clients x {SIZE:,} values, median of {TURNS}: {ours:.2f} CPU s, and Flower {theirs:.2f}: "
    f"{ours / theirs:.2f} times (target 0.5)"
)
seconds, degree = our_seconds(100, 67)
print(f"100 clients, {degree} neighbours each: {seconds:.1f} CPU s")

started = time.process_time()
discrete_gaussian.sample(10 * SIZE, 1e16)
print(f"Noise: {10 / (time.process_time() - started):.1f} million samples a CPU second (target 1)")
