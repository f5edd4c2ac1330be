"""A coordinator solves a year's gradients for the count of each possible row of yes/no columns.

It chooses its weights freely, and leaves the one continuous column's at zero. It questions the
party's guard and learner with the default rules, and without the network in between.
"""

import contextlib
import itertools
import math
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit

import vfl
from vfl._audit.claims import Scores, claim
from vfl._audit.runs import Evidence, Sample
from vfl._audit.tables import LABEL, LEAD
from vfl._base.arrays import Matrix
from vfl._data.encoding import Numbers
from vfl._data.party import Party
from vfl._horizontal.guard import Custody, Guard
from vfl._horizontal.membership import Join
from vfl._horizontal.rules import HorizontalRules
from vfl._horizontal.tabular.gradients import Curvature
from vfl._horizontal.tabular.learner import TableLearner
from vfl._horizontal.tabular.schema import Schema
from vfl._net.home import Home
from vfl._net.ledger import Ledger

_FLAGS, _ROWS, _BITS = 9, 600, 30
_ROUNDS = _ROWS // 2
"""More than the allowance pays for, if every one is exact."""
_POSSIBLE = np.array([[*row, 1] for row in itertools.product([-1.0, 1.0], repeat=_FLAGS)])
_DRAWN = np.random.default_rng(0).integers(len(_POSSIBLE), size=_ROWS)
_COUNTS = np.bincount(_DRAWN, minlength=len(_POSSIBLE))


def _answers(rounds: int) -> list[tuple[Matrix, Matrix]]:
    """The weights and sums of each round, without the continuous column. The first is at zero."""
    random, names = np.random.default_rng(1), ["amount", *(f"flag{at}" for at in range(_FLAGS))]
    cells = np.c_[random.normal(size=_ROWS), _POSSIBLE[_DRAWN, :-1]]
    table = pd.DataFrame(cells, columns=names).rename_axis("id")
    table[LABEL] = random.integers(2, size=_ROWS)
    ones, learner = np.ones(len(names)), TableLearner(Party(LEAD, table, "id", LABEL))
    schema = Schema([Numbers(name, 0.0, False) for name in names], 0 * ones, ones, [0, 1])
    join, answers = Join("homo-lr", "secure", 2, 2, None, 2048, 0, "", keep=False), []
    with (
        tempfile.TemporaryDirectory(prefix="vfl-audit-") as folder,
        Ledger(Home(Path(folder))) as ledger,
        warnings.catch_warnings(action="ignore", category=UserWarning),
        contextlib.suppress(vfl.Error),
    ):
        guard = Guard(Custody(ledger, HorizontalRules()), join, learner)
        for at in range(rounds):
            weights = random.normal(0, 0.8, 1 + _FLAGS) * bool(at)
            question = Curvature(schema, np.r_[0, weights][:, None, None], _BITS)
            guard.charge(question, None)
            answers.append((weights, np.ldexp(learner.respond(question, None), -_BITS)))
    return answers


def _share_found(expected: Matrix) -> float:
    """Of the rows, by as many guesses. A row that is expected twice may be guessed twice."""
    best = np.argsort(np.arange(10) - expected[:, None], axis=None, kind="stable")[:_ROWS]
    guesses = np.bincount(best // 10, minlength=len(expected))
    return float(np.minimum(guesses, _COUNTS).sum() / _ROWS)


def _solved(rounds: int = _ROUNDS) -> float:
    """By the best linear estimate. It is told which sums are exact, and the others' error."""
    (_, first), *later = _answers(rounds)
    size, pairs = 1 + _FLAGS, np.triu_indices(1 + _FLAGS)
    products = 4 * first[-len(pairs[0]) :]
    labelled = products[pairs[1] == _FLAGS] / 2 - first[2 : 2 + size]
    terms, sums = [(_POSSIBLE[:, pairs[0]] * _POSSIBLE[:, pairs[1]]).T], [products]
    for weights, answer in later:
        scores = _POSSIBLE @ weights
        chances = expit(scores)
        terms.append(np.vstack([np.logaddexp(0, scores), _POSSIBLE.T * chances]))
        sums.append(answer[[0, *range(2, 2 + size)]] + np.r_[weights @ labelled, labelled])
        terms.append((chances * (1 - chances))[None])
        sums.append(answer[-1:])
    equations, prior = np.vstack(terms), np.full(len(_POSSIBLE), _COUNTS.mean())
    errors = np.concatenate(sums) - equations @ _COUNTS
    gaps, found = np.concatenate(sums) - equations @ prior, []
    for doubt in (3, 10, 30, 100, 1e6):
        trust = 1 / np.where(abs(errors) < 1e-6, 1e-4, doubt * errors.std() + 1e-4)
        weighted = equations.T * trust**2
        found.append(
            prior + np.linalg.solve(weighted @ equations + np.eye(len(prior)), weighted @ gaps)
        )
    return max(map(_share_found, found))


@claim(
    f"Up to {_ROUNDS} gradients of {_ROWS} rows, with {_FLAGS} yes/no columns and a continuous "
    "one, are solved for the count of each possible row. Control: the gradients are all exact",
    [Sample("a mostly discrete table", _solved)],
)
def many_gradients_do_not_give_a_discrete_tables_rows(evidence: Evidence) -> Scores:
    with mock.patch("vfl._horizontal.tabular.learner.exact_rounds", return_value=math.inf):
        leaky = _solved()
    prior = _share_found(np.ones(len(_POSSIBLE)))
    # The limit is above what the columns' products give, which every fit opens.
    limit = _solved(rounds=1) + 0.05
    return Scores("share of rows found", prior, evidence.sample.play(), leaky, limit, 0.95)
