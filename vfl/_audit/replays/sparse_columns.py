"""A wide guest solves its cross-products for a host's sparse column, by compressed sensing.

A few non-negative entries follow from a few times as many sums, by a linear program (Donoho and
Tanner, PNAS 2005). The host's secret rotation only adds one unknown for each of its columns.
"""

import numpy as np
import pandas as pd
from scipy.optimize import linprog

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import by_chance, share_found
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD, NAME_MARK
from vfl._encoding import Matrix
from vfl._floors import Floors
from vfl._vertical import alignment
from vfl._vertical.protocols import cross_products

_ROWS, _GUEST_COLUMNS = 600, 60
_RAREST = Floors().rows_per_value
_RAREST_KEPT = Floors().against(_GUEST_COLUMNS + 2).rows_per_value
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
    return Scores(
        "share of ones found",
        by_chance(share_found, *real),
        *(share_found(*real), share_found(*control)),
        real_at_most=0.6,
        control_at_least=0.99,
    )


def _best_trial(run: Run) -> tuple[Matrix, Matrix]:
    [aligned], [opened] = (
        run.calls[alignment, "guest_intersect"],
        run.calls[cross_products, "guest_cross"],
    )
    own, [sums] = opened.arguments[2], opened.result
    rows, width = len(own), sums.shape[1]
    # Some mix of the host's centred columns is a sparse vector less its mean.
    equations = np.hstack([(own - own.mean(axis=0)).T, -sums])[1:]
    guesses = []
    for column in range(width):
        for sign in (1, -1):
            mix = [(sign, sign) if at == column else (None, None) for at in range(width)]
            costs, bounds = np.r_[np.ones(rows), np.zeros(width)], [(0, None)] * rows + mix
            solved = linprog(costs, A_eq=equations, b_eq=np.zeros(len(equations)), bounds=bounds)
            guesses.append(solved.x[:rows])
    truths = [tables.in_order(_table()[n], aligned.arguments[2], aligned.result) for n in _SPARSE]
    return max(((t, guess) for t in truths for guess in guesses), key=lambda p: share_found(*p))
