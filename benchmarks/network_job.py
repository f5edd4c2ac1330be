"""The credit job's wall time over loopback and over a slow line, against one process."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import vfl
from benchmarks.measuring import TEST, TRAINING, gap_to_pooled, machine, parties

ROUNDS = 3
BITS_PER_SECOND, DELAY_SECONDS = 100e6, 0.05
VFL = [sys.executable, "-m", "vfl"]
THROTTLE = [sys.executable, Path(__file__).absolute().with_name("throttle.py")]


def run(home, *arguments):
    subprocess.run(
        [*VFL, *arguments], env=os.environ | {"VFL_HOME": home}, check=True, capture_output=True
    )


@contextlib.contextmanager
def listening(*command):
    """Start a program that ends its first line with its port."""
    environment = os.environ | {"VFL_HOME": "bureau"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip().rpartition(":")[2]
        finally:
            process.terminate()
            process.communicate()


def timed_fit(host):
    started = time.perf_counter()
    model = vfl.HeteroLogisticRegression().fit([bank, host])
    return time.perf_counter() - started, model


def connect(port):
    run("bank", "trust", "bureau.crt", "--address", f"127.0.0.1:{port}")
    return vfl.connect("bureau", table="training")


print(machine())
(bank, bureau), (new_bank, new_bureau) = parties(TRAINING), parties(TEST)
os.environ.update(VFL_HOME="bank", no_grpc_proxy="127.0.0.1")
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    bureau.table.to_csv("training.csv", index=False)
    new_bureau.table.to_csv("test.csv", index=False)
    for name in ("bank", "bureau"):
        run(name, "init", name)
    run("bureau", "trust", "bank.crt")
    tables = ["--table", "training=training.csv", "--table", "test=test.csv", "--id", "id"]
    with listening(*VFL, "serve", *tables, "--listen", "127.0.0.1:0") as port:
        remote = connect(port)
        # In turns, so that a drift in the machine's speed touches both alike.
        times = [(timed_fit(bureau)[0], timed_fit(remote)[0]) for _ in range(ROUNDS)]
        for local, loopback in times:
            print(f"one process {local:.1f} s, loopback {loopback:.1f} s: {loopback / local:.2f}")
        local, loopback = map(statistics.mean, zip(*times, strict=True))
        print(f"Loopback takes {loopback / local:.2f} times as long (target 1.15).")
        with listening(*THROTTLE, port, str(BITS_PER_SECOND), str(DELAY_SECONDS)) as slow_port:
            slow, model = timed_fit(connect(slow_port))
            scores = model.predict_proba([new_bank, vfl.connect("bureau", table="test")])[1]
        print(
            f"At {BITS_PER_SECOND / 1e6:.0f} Mbit/s with {DELAY_SECONDS * 1000:.0f} ms each way: "
            f"{slow:.1f} s, {slow / local:.2f} times as long, "
            f"{model._training.bytes_crossed / 1e6:.0f} MB, "
            f"within {gap_to_pooled(scores):.1e} of pooled."
        )
