"""What the ledger adds to one applicant's score, with a million people recorded.

It times every transaction that a real server makes in a scorer's calls. The applicants are new to
the ledger, so each call writes.
"""

import argparse
import contextlib
import time
import warnings
from unittest import mock

import numpy as np

import vfl
from benchmarks.measuring import TRAINING, machine, parties
from vfl._audit.sites import serving
from vfl._net.ledger import Ledger, person
from vfl._serving.releases import ModelRecord

TRAINED, TARGET_MS = 4000, 5


def record_people(home, run, count):
    people, day = sorted(person(b"other %d" % id) for id in range(count)), time.time() // 86400
    with Ledger(home) as ledger, ledger.transaction() as db:
        ModelRecord.of(ledger, "bank", run).record(people)
        rows = ((each, day - at % 29) for at, each in enumerate(people))
        db.executemany("INSERT INTO matched VALUES ('bank', ?, ?)", rows)
        days = ((day - age, model) for age in range(1, 365) for model in ("", run))
        db.executemany("INSERT INTO usage VALUES ('bank', ?, ?, 1, 9, 9, 0, 9, 0)", days)


@contextlib.contextmanager
def timing(seconds):
    transaction = Ledger.transaction

    @contextlib.contextmanager
    def timed(ledger):
        outermost, started = not ledger._db.in_transaction, time.perf_counter()
        with transaction(ledger) as db:
            yield db
        seconds[-1] += outermost * (time.perf_counter() - started)

    with mock.patch.object(Ledger, "transaction", timed):
        yield


def main(people, calls):
    bank, bureau = parties(TRAINING)
    with serving({"table": bureau}) as sites:
        remote, trainer = sites.remote("table"), bank._subset(np.arange(TRAINED))
        model = vfl.HeteroLogisticRegression(gradients="bfv", n_jobs=1).fit([trainer, remote])
        vfl.prepare(remote, unsafe_linkable_days=1, n_jobs=1)
        record_people(sites.host, model.id_, people)
        whole, ledger = [], []
        with model.scorer([remote]) as scorer, timing(ledger):
            for row in range(TRAINED, TRAINED + calls):
                ledger.append(0.0)
                started = time.perf_counter()
                assert scorer.predict_details(bank.table[row : row + 1]).status.item() != "withheld"
                whole.append(time.perf_counter() - started)
        size = (sites.host.path / "ledger.sqlite").stat().st_size
    median, slow = 1000 * np.percentile(ledger, [50, 99])
    print(
        f"With {people:,} people in {size / 1e6:.0f} MB, the ledger takes {median:.2f} ms of a "
        f"call (99th percentile {slow:.2f} ms; target {TARGET_MS}), which is "
        f"{np.median(ledger) / np.median(whole):.0%} of its {1000 * np.median(whole):.1f} ms."
    )
    raise SystemExit(int(median >= TARGET_MS))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1_000_000)
    parser.add_argument("--calls", type=int, default=500)
    options = parser.parse_args()
    print(machine())
    warnings.simplefilter("ignore", UserWarning)  # Of the few training rows.
    main(options.people, options.calls)
