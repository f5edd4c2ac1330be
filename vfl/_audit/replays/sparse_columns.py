"""A wide guest solves its cross-products for a host's sparse column, by compressed sensing.

A few non-negative entries follow from a few times as many sums, by a linear program (Donoho and
Tanner, PNAS 2005). The host's secret rotation only adds one unknown for each of its columns.
If the host has no dense column, the guest's own block of each gradient is such a set of sums too.
"""

import contextlib

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.special import expit

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim, expect
from vfl._audit.replays.scoring import Measure, Trial, as_aligned, share_found
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD, NAME_MARK
from vfl._audit.watching import Call, watching
from vfl._base.errors import PrivacyFloorError
from vfl._base.floors import Floors
from vfl._vertical.linear import cross_products, iterative_training
from vfl._vertical.linear.whitening import Block

_ROWS, _GUEST_COLUMNS, _DIRECTIONS = 600, 60, 10
_RAREST = Floors().rows_per_value
_RAREST_KEPT = Floors().against(_GUEST_COLUMNS + 2).rows_per_value
_ONES_FOUND = Measure("share of ones found", share_found)
_SPARSE = {f"{LEAD}-{ones}-ones{NAME_MARK}": ones for ones in (_RAREST, _RAREST_KEPT)}


def _table() -> pd.DataFrame:
    guest = tables.numbers(GUEST, _ROWS, _GUEST_COLUMNS)
    generator = np.random.default_rng(0)
    sparse = {name: (generator.permutation(_ROWS) < ones) * 1.0 for name, ones in _SPARSE.items()}
    return guest.assign(**sparse, **{LABEL: generator.normal(size=_ROWS)})


def _train(**floors: float) -> None:
    vfl.HeteroLinearRegression(n_jobs=1).fit(tables.by_columns(_table(), floors=floors))


@claim(
    f"A linear program on the cross-products of {_GUEST_COLUMNS} columns with a host's sparsest "
    f"ones. Control: the host keeps a column with {_RAREST} ones, however wide the guest",
    [Sample("a wide guest", _train)],
)
def cross_products_do_not_give_a_sparse_column(evidence: Evidence) -> Scores:
    real = _best_trial(evidence.run)
    control = _best_trial(Run.of(lambda: _train(cells_per_sum=0)))
    return _ONES_FOUND.scores([real], [control], at_most=0.6, at_least=0.99)


def _best_trial(run: Run) -> Trial:
    [opened] = run.calls[cross_products, "guest_cross"]
    own, [sums] = opened.arguments[2], opened.result
    rows, width = len(own), sums.shape[1]
    # Some mix of the host's centred columns is a sparse vector less its mean.
    equations = np.hstack([(own - own.mean(axis=0)).T, -sums])[1:]
    guesses, costs = [], np.r_[np.ones(rows), np.zeros(width)]
    bounds, wanted = [(0, None)] * rows + [(None, None)] * width, np.r_[np.zeros(len(equations)), 1]
    # The program finds a column only from a direction near its own, which the rotation hides.
    for angle in np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False):
        along = np.r_[np.zeros(rows), [np.cos(angle), np.sin(angle)][:width]]
        solved = linprog(costs, A_eq=np.vstack([equations, along]), b_eq=wanted, bounds=bounds)
        guesses += [solved.x[:rows]] if solved.success else []
    truths = [as_aligned(run, _table()[name]) for name in _SPARSE]
    return max(((t, guess) for t in truths for guess in guesses), key=lambda p: share_found(*p))


_INDICATOR, _NARROW_COLUMNS, _RAREST_ALONE = f"{LEAD}-indicator{NAME_MARK}", 12, 119
_ALWAYS_FOUND = 5
"""Of 10 ones the method finds 8 to 10 by the luck of rounding, too shaky for a control."""


def _indicator_table(ones: int) -> pd.DataFrame:
    guest, generator = tables.numbers(GUEST, _ROWS, _NARROW_COLUMNS), np.random.default_rng(0)
    indicator = (generator.permutation(_ROWS) < ones) * 1.0
    scores = guest.to_numpy() @ generator.normal(0, 0.5, _NARROW_COLUMNS) + 1.5 * indicator
    return guest.assign(
        **{_INDICATOR: indicator, LABEL: (generator.random(_ROWS) < expit(scores)) * 1}
    )


def _passes(ones: int, **floors: float) -> list[Call]:
    passes: list[Call] = []
    with watching((iterative_training, "guest_gradient"), passes.append):
        parties = tables.by_columns(_indicator_table(ones), floors=floors)
        vfl.HeteroLogisticRegression(n_jobs=1).fit(parties)
    return passes


@claim(
    f"A linear program on the gradients of a guest's own {_NARROW_COLUMNS} columns, for a host's "
    f"only column, as sparse as is allowed. Control: {_ALWAYS_FOUND} ones, which the floors refuse",
    [Sample("a host with one binary column", lambda: _passes(_RAREST_ALONE))],
)
def gradients_do_not_give_a_sparse_column(evidence: Evidence) -> Scores:
    with contextlib.suppress(PrivacyFloorError):
        Run.of(lambda: _passes(_RAREST_ALONE - 1))
        expect(False, f"a column with {_RAREST_ALONE - 1} ones was not refused")
    real = _from_passes(evidence.run, _RAREST_ALONE)
    leaky = Run.of(lambda: _passes(_ALWAYS_FOUND, cells_per_sum=0, rows_per_value=_ALWAYS_FOUND))
    control = _from_passes(leaky, _ALWAYS_FOUND)
    return _ONES_FOUND.scores([real], [control], at_most=0.7, at_least=0.9)


def _from_passes(run: Run, ones: int) -> Trial:
    truth = as_aligned(run, _indicator_table(ones)[_INDICATOR])
    # The column's two values follow from its count of ones and a sign, which the guest can try.
    [host] = run.owners((Block, "__init__"), LEAD)
    values = host.matrix[[truth.argmin(), truth.argmax()], 0]
    effects, rest = [], []
    for call in run.result:
        _, side, _, outputs, _, (own, [weight]), *_ = call.arguments
        (gradient, noise), block, form = call.result, side.block, side.scales.feature
        zero, one = (expit(block.matrix @ own + weight * value) for value in values)
        columns, error = form.decode(form.encode(block.matrix)).T, noise * np.sqrt(_ROWS)
        known = block.penalty_hessian @ own + columns @ (zero - outputs.targets[:, 0])
        effects.append(columns * (one - zero) / error)
        rest.append((gradient[: block.width] - known) / error)

    # The least absolute error, over the combinations of sums that stand above the noise.
    left, sizes, right = np.linalg.svd(np.vstack(effects), full_matrices=False)
    kept = sizes > 2
    wanted, slack = (np.concatenate(rest) @ left / sizes)[kept], np.eye(kept.sum())
    costs = np.r_[np.zeros(_ROWS), np.tile(np.minimum(sizes[kept], 1e3), 2)]
    equations = np.vstack([np.hstack([right[kept], slack, -slack]), costs == 0])
    bounds = [(0, 1)] * _ROWS + [(0, None)] * 2 * len(slack)
    return truth, linprog(costs, A_eq=equations, b_eq=np.r_[wanted, ones], bounds=bounds).x[:_ROWS]
