"""How a logistic regression's time and memory grow with its rows and its columns.

    python -m benchmarks.scaling bfv 24000x10 240000x10 24000x100

Each size is compared with the first. A guest and a host on loopback have half of the columns each,
and one process each. The table is made: correlated columns, a third of them skewed. Time leaves out
starting Python and loading the table, and memory is each process's peak.
"""

import contextlib
import json
import signal
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from benchmarks.processes import bureau_serving, finish, start
from vfl._net.home import Home
from vfl._serving.server import Server

TEST_ROWS = 2000


def write_tables(rows, columns):
    generator, rows = np.random.default_rng(0), rows + TEST_ROWS
    values = generator.normal(size=(rows, columns)) + 0.5 * generator.normal(size=(rows, 1))
    values[:, ::3] = np.exp(0.6 * values[:, ::3])
    scores = values @ generator.normal(size=columns)
    label = generator.random(rows) < expit((scores - scores.mean()) / scores.std() - 1.3)
    pooled = make_pipeline(
        StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky")
    )
    pooled.fit(values[TEST_ROWS:], label[TEST_ROWS:])
    np.save("expected.npy", pooled.predict_proba(values[:TEST_ROWS])[:, 1])
    np.save("bank.npy", np.c_[label, values[:, ::2]])
    np.save("bureau.npy", values[:, 1::2])


def table_of(party):
    table = pd.DataFrame(np.load(f"{party}.npy")).add_prefix("x")
    return table.assign(id=[f"id-{row}" for row in range(len(table))])


def host():
    tables = {"customers": vfl.Party("bureau", table_of("bureau"), "id")}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Server(Home.locate(), tables, "127.0.0.1:0", max_jobs=4, n_jobs=1) as server:
        print(server.port, flush=True)
        began = time.process_time()
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(1)
    print(time.process_time() - began)


def guest(gradients):
    table, bureau = table_of("bank"), vfl.connect("bureau", table="customers")
    bank, new = (vfl.Party("bank", t, "id", "x0") for t in (table[TEST_ROWS:], table[:TEST_ROWS]))
    model = vfl.HeteroLogisticRegression(gradients=gradients, n_jobs=1)
    cpu, wall = time.process_time(), time.monotonic()
    crossed = model.fit([bank, bureau])._training.bytes_crossed
    cpu, wall = time.process_time() - cpu, time.monotonic() - wall
    gap = np.abs(model.predict_proba([new, bureau]).iloc[:, 1] - np.load("expected.npy")).max()
    print(json.dumps([cpu, wall, crossed, int(model.n_iter_[0]), gap]))


def measure(gradients, rows, columns):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        finish(start("bank", "write", rows, columns, module=__spec__.name))
        with bureau_serving("host", module=__spec__.name) as bureau:
            bank = finish(start("bank", "guest", gradients, module=__spec__.name))
    bank.cpu, wall, crossed, passes, gap = json.loads(bank.printed)
    bureau.cpu = float(bureau.printed)
    print(
        f"{rows:,} x {columns} with {gradients}: guest {bank}; host {bureau}; {wall:.0f} s to fit, "
        f"{crossed / 1e6:,.0f} MB, {passes} passes, within {gap:.1e} of pooled",
        flush=True,
    )
    return np.array([bank.cpu + bureau.cpu, wall, max(bank.peak_bytes, bureau.peak_bytes)])


def main(command, *arguments):
    if command == "write":
        write_tables(*map(int, arguments))
    elif command in ("guest", "host"):
        {"guest": guest, "host": host}[command](*arguments)
    else:
        first, *sizes = ([*map(int, size.split("x"))] for size in arguments)
        base = measure(command, *first)
        for size in sizes:
            cpu, wall, memory = measure(command, *size) / base
            print(f"  {cpu:.1f} times the CPU, {wall:.1f} the wall time, {memory:.1f} the memory")


if __name__ == "__main__":
    main(*sys.argv[1:])
