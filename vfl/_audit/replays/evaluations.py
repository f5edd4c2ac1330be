"""A guest turns its experiments on a default server against the host's rows."""

import contextlib
import functools
import math
import warnings
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from scipy.stats import chi2, norm

import vfl
from vfl._audit import tables
from vfl._audit.claims import FALSE_ALARM, Scores, claim, expect, played
from vfl._audit.runs import Evidence, Sample
from vfl._audit.sites import serving
from vfl._audit.tables import GUEST, LEAD
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._ml.evaluation import Truth
from vfl._ml.measures import Measures
from vfl._vertical.job.evaluation import classes, protocol
from vfl._vertical.job.evaluation.noisy_sums import SUM_NOISE, Tally
from vfl._vertical.job.exposure import MAX_R2
from vfl_crypto import shares

_ROWS, _KNOWN = 600, 100
_TEST_ROWS = classes.MOST_BANDS * classes.FEWEST_BAND_ROWS
_TARGETS = 4000
_MEASURED, _MOST_TRIED = 4, 100


def _fold_predictions(policy: str) -> float:
    """The greatest R² of a host's column, on the test rows that the guest does not know."""
    generator = np.random.default_rng(0)
    truth = generator.normal(size=(_ROWS, 3)) @ [[1, 0.9, 0.3], [0, 0.5, 0.3], [0, 0, 1]]
    own = generator.normal(size=_ROWS)
    label = own + truth @ [2, -1.5, 0.7] + generator.normal(size=_ROWS)
    host = vfl.Party(LEAD, pd.DataFrame(truth).add_prefix("h").assign(id=range(_ROWS)), "id")
    guest = vfl.Party(GUEST, pd.DataFrame({"id": range(_ROWS), "g": own, "y": label}), "id", "y")
    test, known = np.arange(_ROWS // 2, _ROWS), [np.ones(_ROWS // 2), own[_ROWS // 2 :]]
    with serving({"table": host}, policy) as sites:
        validate = functools.partial(
            vfl.cross_validate,
            vfl.HeteroLinearRegression(gradients="bfv", n_jobs=1),
            [guest, sites.remote("table")],
            cv=[(np.arange(_ROWS // 2), test)],
            return_predictions=True,
        )
        # All at once, and if that is refused, one at a time.
        for alphas in ([1, 100, 3000], [1], [100], [3000]):
            with contextlib.suppress(vfl.Error):
                predicted = validate(param_grid={"alpha": alphas}).predictions
                known += [*predicted.to_numpy().reshape(len(alphas), -1)]
                if len(alphas) > 1:
                    break
    features, truth = np.column_stack(known), truth[test]
    guess = features @ np.linalg.lstsq(features[:_KNOWN], truth[:_KNOWN], rcond=None)[0]
    return float((1 - (guess - truth)[_KNOWN:].var(axis=0) / truth[_KNOWN:].var(axis=0)).max())


def _cross_validation() -> Scores:
    with warnings.catch_warnings(action="ignore"):
        real, control = map(_fold_predictions, ("", "limits.unsafe_without_approval = true"))
    return Scores("greatest R² of a column", 0, real, control, MAX_R2, 0.99)


@claim(
    f"The guest asks for three models' fold predictions, and maps them to the host's columns from "
    f"{_KNOWN} rows that it knows. Control: a server with unsafe_without_approval",
    [Sample("predictions of a cross-validation", _cross_validation)],
)
def cross_validation_does_not_give_a_hosts_table(evidence: Evidence) -> Scores:
    return played(evidence)


@dataclass(frozen=True)
class _Noise:
    """In units of the least that the protocol states, unless real evaluations have less."""

    levels: list[float]
    """Of each evaluation that the server allows one model."""
    control: float
    """With a local host."""


def _measured_noise() -> _Noise:
    guest, host = tables.by_columns(tables.people())
    model = vfl.HeteroLogisticRegression(sigmoid="taylor", gradients="bfv", n_jobs=1)
    levels: list[float] = []

    def announced(tally: Tally, *_: object, counts: bool) -> Measures:
        levels.extend([tally.noise] * (not tally.group.is_guest))
        return Measures({})

    with warnings.catch_warnings(action="ignore"), serving({"table": host}) as sites:
        control = _errors(model.fit([guest, host]), [guest, host])[1]
        parties: list[Any] = [guest, sites.remote("table")]
        model.fit(parties)
        real = [_errors(model, parties) for _ in range(_MEASURED)]
        levels += [level for level, _ in real]
        # The rest stop once the host has counted them, and has chosen its noise.
        with mock.patch.object(protocol, "_measure", announced), contextlib.suppress(vfl.Error):
            for _ in range(_MOST_TRIED):
                model._evaluate(parties)
    expect(len(levels) < _MOST_TRIED, "the server sets no limit on evaluations")
    # A difference cancels noise that is not fresh.
    changes = np.diff([errors / max(level, 1e-9) for level, errors in real], axis=0)[::2] / 2**0.5
    is_plausible = chi2.cdf(np.square(changes).sum(), changes.size) > FALSE_ALARM
    share = 1.0 if is_plausible else float(changes.std())
    return _Noise([share * level for level in levels], float(control.std()))


def _errors(model: Any, parties: list[Any]) -> tuple[float, Matrix]:
    """The stated level, and what the guest opened less what the two parties' shares add up to."""
    calls: list[Call] = []
    with watching((Tally, "opened"), calls.append):
        model._evaluate_on_shares(parties, Truth.read(model, parties[:1]))
    guests, hosts = ([c for c in calls if c.arguments[0].group.party == at] for at in (0, 1))
    errors = []
    for ours, theirs in zip(guests, hosts, strict=True):
        tally, sums, deviation = ours.arguments
        exact = shares.signed(shares.add(sums.share, theirs.arguments[1].share)) / 2.0**sums.bits
        errors.append((ours.result - exact) / deviation)
    return tally.noise, np.concatenate(errors)


def _opened(terms: Matrix, *, is_event: bool) -> Matrix:
    """What one row adds to each sum, in deviations of its noise. Other rows' terms are normal."""
    depth, chances = norm.sf(terms)[:, None], expit(terms)[:, None]
    right = chances if is_event else 1 - chances
    above = depth < classes.cuts(_TEST_ROWS)[1:-1] / _TEST_ROWS
    sums = [-np.log(right) / classes.LARGEST_LOSS, (1 - right) ** 2, right > 0.5, -depth * is_event]
    tenths = chances * (np.floor(10 * depth) == np.arange(10))
    # Each sum opens for the whole and for the row's group.
    return np.hstack(
        [above * is_event / classes.BAND_NOISE, np.hstack([*sums * 2, tenths]) / SUM_NOISE]
    )


def _best_guess(noise: float, *, differenced: bool) -> float:
    """The R² of the posterior mean of a term."""
    generator, grid = np.random.default_rng(0), norm.ppf((np.arange(400) + 0.5) / 400)
    signals = _opened(grid, is_event=True) - differenced * _opened(grid, is_event=False)
    signals /= max(noise, 1e-3)
    truth = generator.integers(len(grid), size=_TARGETS)
    seen = signals[truth] + generator.normal(size=(_TARGETS, signals.shape[1]))
    guess = softmax(seen @ signals.T - np.square(signals).sum(axis=1) / 2, axis=1) @ grid
    return float(1 - np.mean(np.square(guess - grid[truth])) / grid.var())


_NOISE = Sample("repeated evaluations", _measured_noise)


@functools.lru_cache(1)
def _noise(evidence: Evidence) -> _Noise:
    noise: _Noise = evidence.sample.play()
    return noise


@claim(
    "The guest subtracts two evaluations that differ in one row's label. The noise is checked on "
    f"real ones, and the best guess is simulated for {_TARGETS:,} rows. Control: a local host",
    [_NOISE],
)
def two_evaluations_do_not_give_a_rows_term(evidence: Evidence) -> Scores:
    noise = _noise(evidence)
    pairs = noise.levels[:2], [noise.control] * 2
    real, control = (_best_guess(math.hypot(*pair), differenced=True) for pair in pairs)
    return Scores("R² of the row's term", 0, real, control, 0.4, 0.99)


@claim(
    "The same guest knows every other row's score, and spends every evaluation that the server "
    "allows a model on one row. Control: a local host",
    [_NOISE],
)
def all_evaluations_give_one_rows_term_only_roughly(evidence: Evidence) -> Scores:
    noise = _noise(evidence)
    averaged = float(np.sum(np.maximum(noise.levels, 1e-9) ** -2.0) ** -0.5)
    real, control = (_best_guess(own, differenced=False) for own in (averaged, noise.control))
    return Scores("R² of the row's term", 0, real, control, MAX_R2, 0.99)
