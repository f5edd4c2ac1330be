"""One party's batch encryption, timed alone, on a Dask cluster of one worker and then of two."""

import argparse
import logging
import time

import numpy as np
from distributed import LocalCluster

from benchmarks.measuring import machine
from vfl._cluster.address import cluster_at
from vfl._cluster.crews import check_cluster, workers_at
from vfl_crypto.paillier.batches import encrypt_rows
from vfl_crypto.paillier.keys import generate_key
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.workers import even_slices

KEY_BITS, ROWS_PER_TASK, TARGET = 2048, 1024, 1.6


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=32_768)
    rows, seconds = parser.parse_args().rows, {}
    print(f"{rows:,} rows under a {KEY_BITS}-bit Paillier key, on {machine()}")
    on_loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(
        n_workers=1, threads_per_worker=1, silence_logs=logging.ERROR, **on_loopback
    ) as local:
        for count in (1, 2):
            local.scale(count)
            local.wait_for_workers(count)
            check_cluster(cluster := cluster_at(local.scheduler_address))  # Workers import vfl.
            cpu = time.process_time()
            seconds[count] = seconds_to_encrypt(cluster, rows)
            cpu = time.process_time() - cpu
            print(
                f"{count} worker(s): {seconds[count]:.1f} s. Party and scheduler: {cpu:.1f} CPU s"
            )
    print(f"Two workers are {seconds[1] / seconds[2]:.2f} times as fast. Target: {TARGET}")


if __name__ == "__main__":
    main()
