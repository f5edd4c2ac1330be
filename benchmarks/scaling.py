"""How a logistic regression's time and memory grow with its rows and its columns.

    python -m benchmarks.scaling bfv 24000x10 240000x10 24000x100

Each size is compared with the first. A guest and a `vfl serve` host have half of the columns each,
and one process each. The table is made: correlated columns, a third of them skewed.
"""

import contextlib
import json
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from scipy.special import expit

import vfl
from benchmarks.processes import bureau_serving, finish, start

TEST_ROWS = 2000


def write_tables(rows, columns):
    import duckdb

    from tests.support import pooled

    generator, rows = np.random.default_rng(0), rows + TEST_ROWS
    values = generator.normal(size=(rows, columns)) + 0.5 * generator.normal(size=(rows, 1))
    values[:, ::3] = np.exp(0.6 * values[:, ::3])
    scores = values @ generator.normal(size=columns)
    label = generator.random(rows) < expit((scores - scores.mean()) / scores.std() - 1.3)
    table = pd.DataFrame(values, pd.Index([f"id-{row}" for row in range(rows)], name="id"))
    table = table.add_prefix("x")
    reference = pooled(table[TEST_ROWS:], pd.Series(label[TEST_ROWS:]))
    np.save("expected.npy", reference.predict_proba(table[:TEST_ROWS])[:, 1])
    bank, bureau = table.iloc[:, ::2].assign(y=label * 1), table.iloc[::-1, 1::2]
    duckdb.from_df(bank.reset_index()).write_parquet("bank.parquet")
    duckdb.from_df(bureau.reset_index()).write_parquet("bureau.parquet")


def guest(gradients):
    table, bureau = vfl.read_table("bank.parquet"), vfl.connect("bureau", table="customers")
    bank, new = (vfl.Party("bank", t, "id", "y") for t in (table[TEST_ROWS:], table[:TEST_ROWS]))
    model = vfl.HeteroLogisticRegression(gradients=gradients, n_jobs=1)
    began = time.monotonic()
    training = model.fit([bank, bureau])._training
    wall = time.monotonic() - began
    gap = np.abs(model.predict_proba([new, bureau])[1].to_numpy() - np.load("expected.npy")).max()
    print(json.dumps([wall, training.bytes_crossed, int(model.n_iter_[0]), gap]))


def measure(gradients, rows, columns):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        finish(start("bank", "write", rows, columns, module=__spec__.name))
        options = "--table", "customers=bureau.parquet", "--id", "id", "--jobs", 1
        with bureau_serving(*options) as host:
            bank = finish(start("bank", "guest", gradients, module=__spec__.name))
    wall, crossed, passes, gap = json.loads(bank.printed)
    print(
        f"{rows:,} x {columns} with {gradients}: guest {bank}; host {host}; {wall:.0f} s to fit, "
        f"{crossed / 1e6:,.0f} MB, {passes} passes, within {gap:.1e} of pooled",
        flush=True,
    )
    return np.array([bank.cpu + host.cpu, wall, max(bank.peak_bytes, host.peak_bytes)])


def main(command, *arguments):
    if command == "write":
        write_tables(*map(int, arguments))
    elif command == "guest":
        guest(*arguments)
    else:
        first, *sizes = ([*map(int, size.split("x"))] for size in arguments)
        base = measure(command, *first)
        for size in sizes:
            cpu, wall, memory = measure(command, *size) / base
            print(f"  {cpu:.1f} times the CPU, {wall:.1f} the wall time, {memory:.1f} the memory")


if __name__ == "__main__":
    main(*sys.argv[1:])
