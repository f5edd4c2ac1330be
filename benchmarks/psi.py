"""The cost of private set intersection. Run it on a quiet machine.

With no arguments it times `vfl.align` in one process. `GUEST_IDS HOST_IDS` runs those sizes as
`vfl align` against `vfl serve`, from CSV files, and gives each party's CPU time and peak memory.
"""

import contextlib
import itertools
import math
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import vfl
from benchmarks.measuring import TRAINING, machine, unit_seconds
from benchmarks.processes import bureau_serving, finish, start
from vfl._session.recording import recording
from vfl_psi import intersection

_BOTH = [(size, size) for size in (200, 1000, 24_000)]
ROUTES = {
    "Diffie-Hellman": (math.inf, _BOTH),
    "oblivious transfer": (0, [*_BOTH, (100_000,) * 2, (1_000_000,) * 2, (100_000,) * 3]),
}
"""The threshold that forces each, and the sizes to time."""


@dataclass(frozen=True)
class Alignment:
    cpu: float
    wall: float
    bytes_crossed: int


def made_ids(party, sizes):
    """Ids of 16 characters, shuffled. Half of the smallest party's are every party's."""
    shared = min(sizes) // 2
    for row in map(int, np.random.default_rng(party).permutation(sizes[party])):
        yield f"id-{(party + 1) * (row >= shared)}-{row:011}"


def measure_alignment(*sizes):
    """`vfl.align` with these numbers of ids, the guest's first, in this process and no workers."""
    tables = [pd.DataFrame({"id": list(made_ids(at, sizes))}) for at in range(len(sizes))]
    parties = [vfl.Party(f"party-{at}", table, "id") for at, table in enumerate(tables)]
    sent = []
    with recording(lambda party: lambda one: sent.append(0 if one.received else len(one.data))):
        cpu, wall = time.process_time(), time.perf_counter()
        guest, *hosts = vfl.align(parties, n_jobs=1)
        cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    check_shared(guest.table, min(sizes))
    assert all(host.table.equals(guest.table) for host in hosts)
    return Alignment(cpu, wall, sum(sent))


def check_shared(table, smallest):
    assert sorted(table["id"]) == [f"id-0-{row:011}" for row in range(smallest // 2)]


def in_one_process():
    seconds_a_row = unit_seconds() / len(TRAINING)

    def report(sizes, route):
        cost = measure_alignment(*sizes)
        print(
            f"{' x '.join(f'{size:,}' for size in sizes)} by {route}: {cost.cpu:.2f} CPU s, "
            f"{cost.cpu / (seconds_a_row * sizes[0]):.4f} units of {sizes[0]:,} rows, "
            f"{cost.bytes_crossed / 1e6:.2f} MB"
        )

    for route, (threshold, cases) in ROUTES.items():
        with mock.patch.object(intersection, "KKRT_FROM", threshold):
            for sizes in cases:
                report(sizes, route)


def in_two_processes(guest_ids, host_ids):
    sizes = guest_ids, host_ids
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for party, name in enumerate(["bank", "bureau"]):
            with Path(f"{name}.csv").open("w") as file:
                file.writelines(f"{id}\n" for id in itertools.chain(["id"], made_ids(party, sizes)))
        options = ["--id", "id", "--jobs", "1"]
        table = "--table", "customers=bureau.csv", "--listen", "127.0.0.1:0"
        with bureau_serving("serve", *table, *options) as host:
            parties, began = ["--guest", "bank.csv", "--host", "bureau:customers"], time.monotonic()
            guest = finish(start("bank", "align", *parties, "--out", "aligned", *options))
            wall = time.monotonic() - began
        check_shared(pd.read_csv(Path("aligned", "bank.csv")), min(sizes))
        print(f"{guest_ids:,} x {host_ids:,} in {wall:.0f} s. Guest: {guest}. Host: {host}.")


if __name__ == "__main__":
    print(machine())
    if sys.argv[1:]:
        in_two_processes(*map(int, sys.argv[1:]))
    else:
        in_one_process()
