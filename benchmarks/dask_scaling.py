"""One party's batch encryption, timed alone, on a Dask cluster of one worker and of two."""

import argparse
import contextlib
import logging
import time

import numpy as np
from distributed import LocalCluster

from benchmarks.measuring import machine
from vfl._net.cluster.address import cluster_at
from vfl._net.cluster.pools import check_cluster, workers_at
from vfl_crypto.paillier.batches import encrypt_rows
from vfl_crypto.paillier.keys import generate_key
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.workers import even_slices

KEY_BITS, ROWS_PER_TASK, TURNS, TARGET = 2048, 1024, 3, 1.6


def seconds_to_encrypt(cluster, rows):
    """As in a job: a fresh key, whose tables each worker builds, and a fresh connection."""
    key, packing = generate_key(KEY_BITS), Packing(KEY_BITS, 1 << 64)
    columns = np.random.default_rng(0).integers(0, 1 << 11, (rows, packing.slots))
    tasks = ((key, packing, columns[run]) for run in even_slices(rows, ROWS_PER_TASK))
    started = time.perf_counter()
    with workers_at(cluster, 1) as workers:
        encrypted = b"".join(workers.map(encrypt_rows, tasks))
    seconds = time.perf_counter() - started
    ciphertexts = key.public.ciphertexts_from_bytes(encrypted, rows)
    for row in (0, rows // 2, rows - 1):
        assert key.decrypt(ciphertexts[row]) == packing.pack(columns[row].tolist())
    return seconds


@contextlib.contextmanager
def on_loopback(workers):
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        silence_logs=logging.ERROR,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    ) as local:
        check_cluster(cluster := cluster_at(local.scheduler_address))  # Workers import vfl.
        yield cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=24_000)
    rows = parser.parse_args().rows
    print(f"{rows:,} rows under a {KEY_BITS}-bit Paillier key, on {machine()}")
    with on_loopback(1) as one, on_loopback(2) as two:
        # In turns, so that a drift in the machine's speed touches both alike.
        turns = np.array([[seconds_to_encrypt(c, rows) for c in (one, two)] for _ in range(TURNS)])
    for alone, together in turns:
        print(f"One worker {alone:.1f} s, two {together:.1f} s: {alone / together:.2f}")
    alone, together = turns.mean(axis=0)
    print(f"Two workers are {alone / together:.2f} times as fast. Target: {TARGET}")


if __name__ == "__main__":
    main()
