"""Tables split among sites, and noise that a test can repeat."""

import collections
import threading
import zlib

import numpy as np
import pytest
from scipy.special import expit

import vfl
from tests.support import in_one_process
from vfl_crypto import discrete_gaussian

MODELS = [vfl.HomoLogisticRegression, vfl.HomoFMClassifier]


@pytest.fixture
def seeded_noise(monkeypatch):
    """Each party's thread gets a stream of its own. Clear the result to start them again."""
    draws = collections.Counter()

    def sample(count, variance):
        draws[name := threading.current_thread().name] += 1
        generator = np.random.default_rng([zlib.crc32(name.encode()), draws[name]])
        return np.rint(generator.normal(0, variance**0.5, count)).astype(np.int64)

    monkeypatch.setattr(discrete_gaussian, "sample", sample)
    return draws


def slow(*values, **options):
    return pytest.param(*values, marks=pytest.mark.full_size, **options)


def labelled(table, score, seed=1):
    drawn = np.random.default_rng(seed).random(len(table)) < expit(score)
    return table.assign(y=drawn.astype(int), id=[f"person-{row}" for row in range(len(table))])


def dealt(table, count=4):
    return [table[at::count] for at in range(count)]


def parties(tables):
    return [vfl.Party(f"site-{at}", table, "id", "y") for at, table in enumerate(tables)]


def fit(tables, model=vfl.HomoLogisticRegression, **settings):
    return in_one_process(model, parties(tables), **settings)


def quickly(model, rounds=2):
    """Settings for a test that is about the columns, and not about the weights."""
    if model is vfl.HomoFMClassifier:
        return {"model": model, "rounds": rounds, "random_state": 0}
    return {"model": model}
