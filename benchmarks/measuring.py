"""What the benchmarks share: the credit job, the unit of CPU, and meters."""

import contextlib
import os
import platform
import threading
import time
from dataclasses import dataclass

import numpy as np
import phe
import psutil
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import vfl
from vfl._cli import credit

TRAINING, TEST = credit.training_and_test()
FEATURES = TRAINING.columns.drop([credit.ID, credit.LABEL])


def machine():
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"


def parties(table):
    bank, bureau = credit.bank_and_bureau(table)
    return [
        vfl.Party("bank", bank, credit.ID, credit.LABEL),
        vfl.Party("bureau", bureau, credit.ID),
    ]


def gap_to_pooled(scores):
    """The greatest difference from converged scikit-learn on the test rows."""
    model = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, solver="newton-cholesky"))
    expected = model.fit(TRAINING[FEATURES], TRAINING[credit.LABEL]).predict_proba(TEST[FEATURES])
    return np.abs(scores[TEST[credit.ID]].to_numpy() - expected[:, 1]).max()


def unit_seconds(samples=300):
    """The CPU time that phe takes to encrypt one number for each training row, at 2048 bits."""
    public, _ = phe.generate_paillier_keypair(n_length=2048)
    started = time.process_time()
    for value in np.linspace(-1, 1, samples).tolist():
        public.encrypt(value)
    return (time.process_time() - started) / samples * len(TRAINING)


@dataclass
class Cost:
    cpu: float = 0
    wall: float = 0
    peak_bytes: int = 0


@contextlib.contextmanager
def measured():
    """CPU counts this process and its finished children. Memory adds up their resident sizes."""
    cost, done, process = Cost(), threading.Event(), psutil.Process()

    def watch():
        while not done.wait(0.2):
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes = [p.memory_info().rss for p in [process, *process.children(recursive=True)]]
                cost.peak_bytes = max(cost.peak_bytes, sum(sizes))

    threading.Thread(target=watch, daemon=True).start()
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    yield cost
    cost.cpu, cost.wall = sum(os.times()[:4]) - cpu, time.perf_counter() - wall
    done.set()
