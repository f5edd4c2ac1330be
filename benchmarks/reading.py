"""The CPU time and peak memory of reading a large file, by `read_table` and as the commands do.

    python -m benchmarks.reading [ROWS]

The table has an id and 26 columns of floats at full precision. Each reading has its own process.
Time leaves out starting Python. The commands' route ends with every column read for a model.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import psutil

import vfl
from benchmarks.processes import finish, start
from vfl._cli.file_parties import for_a_model
from vfl._data.columns import read_features
from vfl._data.files.grids import ReadOptions
from vfl._data.files.sheets import read_sheet

COLUMNS = 26


def made_columns(rows):
    generator = np.random.default_rng(0)
    return ((f"x{at}", generator.normal(size=rows)) for at in range(COLUMNS))


def write(folder, rows):
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        database.register("made", {"row": np.arange(rows), **dict(made_columns(rows))})
        table = database.sql("SELECT 'id-' || row AS id, * EXCLUDE row FROM made")
        table.write_parquet(f"{folder}/table.parquet")
        table.write_csv(f"{folder}/table.csv")


def read(route, path):
    began = time.process_time()
    if route == "read_table":
        columns = vfl.read_table(path, id="id")
        held = psutil.Process().memory_info().rss
    else:
        party = for_a_model("bank", read_sheet(path, ReadOptions(), ["id"]), ["id"])
        held = psutil.Process().memory_info().rss
        columns = read_features(party)
    cpu = time.process_time() - began
    for name, expected in made_columns(len(columns["x0"])):
        assert np.array_equal(columns[name], expected)
    print(json.dumps([cpu, held]))


def measure(rows):
    with tempfile.TemporaryDirectory() as folder:
        finish(start(folder, "write", folder, rows, module=__spec__.name))
        for path in sorted(Path(folder).glob("table.*")):
            for route in ("read_table", "commands"):
                used = finish(start(folder, route, path, module=__spec__.name))
                used.cpu, held = json.loads(used.printed)
                size = f"{rows:,} x {COLUMNS}, {path.stat().st_size / 1e6:.0f} MB of {path.suffix}"
                print(f"{size}, {route}: {used} at the peak, {held / 1e9:.2f} GB after", flush=True)


def main(command="1000000", *arguments):
    if command == "write":
        write(arguments[0], int(arguments[1]))
    elif arguments:
        read(command, Path(arguments[0]))
    else:
        measure(int(command))


if __name__ == "__main__":
    main(*sys.argv[1:])
