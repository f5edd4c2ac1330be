"""A factorization machine in torch on the joined table, written from the manual alone."""

import contextlib
import hashlib
import threading

import numpy as np
import pandas as pd
import pytest
import torch

from vfl._ml.fm import FmState

torch.set_num_threads(1)


@contextlib.contextmanager
def recorded_start():
    """Yields a dict that fills with each party's starting weights, the guest's under "bank"."""
    starts = {}

    def starting_at(weights, make=FmState.starting_at):
        thread = threading.current_thread().name
        starts[thread[4:] if thread.startswith("vfl-") else "bank"] = weights.copy()
        return make(weights)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FmState, "starting_at", starting_at)
        yield starts


def in_batch_order(table):
    digests = [hashlib.sha256(f"{len(str(id))}:{id}".encode()).digest() for id in table.id]
    return table.iloc[np.argsort(np.array(digests, object))]


def design(table, training, features):
    """Numbers standardised and clipped at 4, and an indicator for each `column=value`."""
    columns = {}
    for name in features:
        column, _, value = name.partition("=")
        if value:
            columns[name] = table[column] == value
        else:
            seen = training[name]
            columns[name] = ((table[name] - seen.mean()) / seen.std(ddof=0)).clip(-4, 4)
    return torch.tensor(pd.DataFrame(columns).to_numpy(float))


class PlainFM:
    def __init__(self, model, starts):
        parties = model.coef_.index.get_level_values("party").unique()
        self.features = model.coef_.index.get_level_values("feature")
        start = np.concatenate([starts[party][:-1] for party in parties])
        self.rows = [torch.tensor(row, requires_grad=True) for row in start]
        self.intercept = torch.tensor(starts["bank"][-1, :, 0], requires_grad=True)

    def scores(self, x):
        weights = torch.stack(self.rows)
        pairs = torch.einsum("ipk,jpk->pij", weights[:, :, 1:], weights[:, :, 1:]).triu(1)
        interactions = torch.einsum("ri,pij,rj->rp", x, pairs, x)
        return self.intercept + x @ weights[:, :, 0] + interactions

    def epochs(self, x, y, loss, optimizer, batches, epochs, learning_rate, alpha):
        """Yields after each epoch. A feature in under 100 rows of a batch steps once an epoch."""
        cuts = [slice(len(x) * b // batches, len(x) * (b + 1) // batches) for b in range(batches)]
        rare = torch.stack([(x[cut] != 0).sum(0) for cut in cuts]).min(0).values < 100
        common = [self.intercept, *(row for row, r in zip(self.rows, rare, strict=True) if not r)]
        held = [row for row, r in zip(self.rows, rare, strict=True) if r]
        each_step = optimizer(common, lr=learning_rate)
        each_epoch = optimizer([{"params": held}], lr=learning_rate)
        for _ in range(epochs):
            for cut in cuts:
                penalty = alpha / 2 * torch.stack(self.rows).square().sum()
                (loss(self.scores(x[cut]), y[cut]).sum(1).mean() + penalty).backward()
                each_step.step()
                each_step.zero_grad()
            for row, count in zip(self.rows, (x != 0).sum(0), strict=True):
                if count < 100:  # Too rare for factors.
                    row.grad[:, 1:] = 0
            each_epoch.step()
            each_epoch.zero_grad()
            yield


def log_loss(scores, labels):
    return torch.nn.functional.binary_cross_entropy_with_logits(scores, labels, reduction="none")


def half_square(scores, labels):
    return (scores - labels).square() / 2
