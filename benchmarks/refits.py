"""How far refits move a model, and what their record costs.

The fits are in plaintext, with the product's own ledger and noise for the guest and for the host.
Each refit follows the erasure of one customer, which is the worst case: larger changes soon add up
to enough rows for an exact fit.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import machine
from vfl._base.floors import Floors
from vfl._cli import credit
from vfl._data.labels import Labels
from vfl._ml.outputs import Outputs
from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._vertical.dithering.history import History
from vfl._vertical.dithering.roles import RESIDUAL_SPREAD, dithered


def newton(matrix, targets):
    """The weights, and their standard errors."""
    weights, penalty = np.zeros(matrix.shape[1]), np.diag([0, *[1] * (matrix.shape[1] - 1)])
    for _ in range(12):
        found = expit(matrix @ weights)
        inverse = np.linalg.inv((matrix.T * found * (1 - found)) @ matrix + penalty)
        weights -= inverse @ ((found - targets) @ matrix + penalty @ weights)
    return weights, np.sqrt(inverse.diagonal())


def drift(ledger, rows, trials):
    training, test = credit.training_and_test()
    widest = max(part.shape[1] - 1 for part in credit.bank_and_bureau(training)) - 1
    cells = [table.drop(columns=[credit.ID, credit.LABEL]) for table in (training[:rows], test)]
    matrix, held_out = (
        np.c_[np.ones(len(c)), (c - cells[0].mean()) / cells[0].std()] for c in cells
    )
    labels, found = training[credit.LABEL].to_numpy()[:rows], {1: [], 12: [], 50: []}
    keys = [b"%d" % row for row in range(rows)]
    for trial in range(trials):
        for refit in range(max(found) + 1):
            kept, floors = labels[refit:], Floors()
            with ledger.transaction() as db:
                guest, host = (History(db, f"{rows} {trial}", role) for role in ("guest", "host"))
                fewest = floors.fewest_rows(widest, kept.mean())
                own = guest.record(guest.read(keys[refit:], {}, fewest), kept, fewest, None)
                fewest = floors.fewest_rows(widest)
                theirs = host.record(host.read(keys[refit:], {}, fewest), None, fewest, own.changes)
            if refit in found:
                targets = dithered(Outputs.of_classes(Labels("bank", "y", kept)), [own]).targets[
                    :, 0
                ]
                noisy, _ = newton(
                    matrix[refit:], targets - RESIDUAL_SPREAD * theirs.draw("residual")
                )
                exact, errors = newton(matrix[refit:], kept)
                aucs = [roc_auc_score(test[credit.LABEL], held_out @ w) for w in (noisy, exact)]
                told = own.variance + theirs.variance * RESIDUAL_SPREAD**2 / kept.var()
                found[refit].append([told, np.square((noisy - exact) / errors).mean(), *aucs])
    for refit, figures in found.items():
        told, moved, noisy, exact = np.mean(figures, axis=0)
        print(
            f"{rows:,} rows, refit {refit}: moved by {moved**0.5:.2f} standard errors (the warning "
            f"says {told**0.5:.2f}); test AUC {noisy:.4f}, and {exact:.4f} without noise"
        )


def cost(ledger, rows, jobs, columns=20):
    generator = np.random.default_rng(0)
    keys, labels = [b"%d" % row for row in range(rows)], generator.random(rows) < 0.2
    table = dict(enumerate(generator.normal(size=(columns, rows))))
    for job in range(jobs):
        kept = np.flatnonzero(generator.random(rows) < 0.8)
        arguments = [keys[row] for row in kept], {str(n): c[kept] for n, c in table.items()}
        started = time.process_time()
        with ledger.transaction() as db:
            history = History(db, "bureau", "guest")
            history.record(history.read(*arguments, 200), labels[kept], 200, None)
        if job + 1 in (1, jobs):
            seconds, size = time.process_time() - started, ledger.path.stat().st_size / 1e6
            print(f"{rows:,} x {columns}, fold {job + 1}: {seconds:.1f} CPU s, {size:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--jobs", type=int, default=20)
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        with Ledger(Home(Path(folder, "drift"))) as opened:
            for count in 24_000, 3000:
                drift(opened, count, options.trials)
        with Ledger(Home(Path(folder, "cost"))) as opened:
            cost(opened, options.rows, options.jobs)
