"""The coordinator reads rows out of a horizontal regression's Hessians, with no budget.

It is given the served party's own term of each sum, as it would be in a job of two.
"""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.runs import Evidence, Sample
from vfl._audit.sites import serving
from vfl._audit.tables import GUEST, LABEL, LEAD, ROWS
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._data.party import Party
from vfl._horizontal.accounts import Account
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.floored_rows import FlooredRows
from vfl._horizontal.tabular.gradients import Curvature
from vfl._horizontal.tabular.learner import TableLearner
from vfl._serving.served_member import ServedMember

_CLOSE, _COLUMNS, _ERASED = 0.01, 12, 2
_MEASURE = f"share of rows with every cell within {_CLOSE}"


def _table(rows: int, columns: int) -> pd.DataFrame:
    table = tables.numbers(LEAD, rows, columns)
    chance = np.random.default_rng(0).logistic(size=rows)
    return table.assign(**{LABEL: (table.iloc[:, :3].sum(axis=1) > chance) * 1})


_PEOPLE = _table(4 * ROWS, _COLUMNS)
_OWN, _SERVED, _WIDE = _PEOPLE[: 2 * ROWS], _PEOPLE[2 * ROWS :], _table(ROWS, ROWS + 10)


def _hessians(parties: Sequence[Any], *, served: bool = True, **settings: Any) -> list[Matrix]:
    """Of the served party or else of all, in the columns' own units. A refusal leaves none."""
    found = []

    def keep(call: Call) -> None:
        if isinstance(query := call.arguments[1], Curvature) and call.party is None:
            size, schema = len(query.weights), query.schema
            sums = np.ldexp(call.result if served else call.result.values, -query.bits)
            hessian, units = np.zeros((size, size)), np.diag(np.r_[schema.scale, 1])
            hessian[np.triu_indices(size)], units[:-1, -1] = sums[1 + size :], schema.center
            found.append(units @ (hessian + np.triu(hessian, 1).T) @ units.T)

    with (
        watching((TableLearner, "respond") if served else (Coordinator, "total"), keep),
        warnings.catch_warnings(action="ignore", category=UserWarning),
        contextlib.suppress(vfl.Error),
    ):
        vfl.HomoLogisticRegression(n_jobs=1, max_iter=2).set_params(**settings).fit(parties)
    return found


def _served_hessians(
    *jobs: tuple[pd.DataFrame, dict[str, Any]], own: pd.DataFrame = _OWN
) -> list[list[Matrix]]:
    """For each job's table and settings, at one server with no policy file."""
    served = {f"t{at}": Party(LEAD, table, "id", LABEL) for at, (table, _) in enumerate(jobs)}
    with serving(served) as sites:
        return [
            _hessians([Party(GUEST, own, "id", LABEL), sites.remote(name)], **settings)
            for name, (_, settings) in zip(served, jobs, strict=True)
        ]


def _from_two(hessians: list[Matrix]) -> Matrix:
    """The rows diagonalise both matrices at once, if they do not outnumber the columns."""
    if len(hessians) < 2:
        return np.zeros((0, 0))
    values, axes = np.linalg.eigh(hessians[0])
    kept = values > 1e-5
    whitening = axes[:, kept] / np.sqrt(values[kept])
    rotation = np.linalg.eigh(whitening.T @ hessians[1] @ whitening)[1]
    rows = (hessians[0] @ whitening @ rotation).T
    return np.asarray(rows[:, :-1] / rows[:, -1:])


def _share_found(guesses: Matrix, table: pd.DataFrame) -> float:
    if not guesses.size:
        return 0.0
    rows = table.drop(columns=LABEL).to_numpy()
    return float(np.mean([(np.abs(guesses - row).max(axis=1) < _CLOSE).any() for row in rows]))


def _scores(attack: Callable[[], float], control: Any) -> Scores:
    with control:
        leaky = attack()
    prior = _share_found(_OWN.drop(columns=LABEL).to_numpy(), _SERVED)
    return Scores(_MEASURE, prior, attack(), leaky, prior + 0.05, 0.9)


def _small_and_large() -> float:
    parts = _SERVED[: _COLUMNS - 2], _SERVED
    jobs = _served_hessians(*((part, {}) for part in parts))
    return max(_share_found(_from_two(job), part) for job, part in zip(jobs, parts, strict=True))


@claim(
    f"Two Hessians of a served table of {_COLUMNS - 2} rows, and of one of {2 * ROWS}, are "
    "diagonalised together. Control: only all the rows together must clear the floors",
    [Sample("a small served table", _small_and_large)],
)
def two_hessians_do_not_give_a_served_partys_rows(evidence: Evidence) -> Scores:
    control = mock.patch.object(ServedMember, "guard", return_value=None)
    return _scores(evidence.sample.play, control)


def _wide() -> float:
    clinics = [Party(f"c{at}", _WIDE[at::4], "id", LABEL) for at in range(4)]
    return _share_found(_from_two(_hessians(clinics, served=False)), _WIDE)


@claim(
    "The same, for the sums over four local tables with more columns than rows in all. Control: "
    "the floors on columns are turned off",
    [Sample("wide tables", _wide)],
)
def two_hessians_do_not_give_wide_tables_rows(evidence: Evidence) -> Scores:
    control = mock.patch("vfl._horizontal.tabular.exact_scales._check_width")
    return _scores(evidence.sample.play, control)


def _erasures() -> float:
    jobs = _served_hessians(*((_SERVED[gone:], {"max_iter": 1}) for gone in range(_ERASED + 1)))
    differences = np.diff([first for first, *_ in jobs], axis=0)
    return _share_found(differences[:, -1, :-1] / differences[:, -1, -1:], _SERVED[:_ERASED])


@claim(
    "The first Hessians of jobs before and after an erasure are subtracted. Control: a changed "
    "table's rows are not dithered",
    [Sample("a served table that changes", _erasures)],
)
def two_horizontal_jobs_do_not_give_an_erased_row(evidence: Evidence) -> Scores:
    return _scores(evidence.sample.play, mock.patch.object(FlooredRows, "dither"))


def _readings() -> float:
    """The first column is a count, which is 4 in one row and at most 3 in the others."""
    name, levels = _SERVED.columns[0], np.arange(4)
    cells = np.resize(np.repeat(levels, [4, 3, 2, 1]), len(_SERVED))
    own, served = (table.assign(**{name: cells}) for table in (_OWN, _SERVED))
    served.iloc[0, 0] = 4
    readings: list[dict[str, Any]] = [
        {},
        {"bounds": {name: (0, 3)}},
        {"categories": {name: levels}},
    ]
    jobs = _served_hessians(*((served, way | {"max_iter": 1}) for way in readings), own=own)
    [whole], [clipped], [one_hot] = jobs
    # The commonest level comes first, and the rare value counts as that.
    changes = np.array([(whole - clipped)[0, 1:], whole[0, 1:] - levels @ one_hot[:4, 4:]])
    rows = changes[:, :-1] / changes[:, -1:]
    return float(np.mean([_share_found(row[None], served.iloc[:1, 1:]) for row in rows]))


@claim(
    "The first Hessians of three jobs are subtracted, whose bounds and categories differ in what "
    "they do to one row. Control: all readings of a table have the same weights",
    [Sample("bounds and categories that move one row", _readings)],
)
def two_readings_of_a_column_do_not_give_a_row(evidence: Evidence) -> Scores:
    control = mock.patch.object(Account, "dither_key", return_value=b"")
    return _scores(evidence.sample.play, control)
