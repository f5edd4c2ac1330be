"""A host solves an FM's sums for the one row in which two of its common values meet.

Its sums for factors are equations in the residual times two of its features. The guest's factor
sum perturbs them, but a narrow guest's has low rank, and can be fitted along with them.
"""

from unittest import mock

import numpy as np
import pandas as pd
from scipy.linalg import null_space, orth
from scipy.optimize import least_squares

import vfl
from vfl._audit import tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import as_batched
from vfl._audit.runs import Evidence, Run, Sample
from vfl._audit.tables import GUEST, LABEL, LEAD
from vfl._audit.watching import Call, watching
from vfl._base.arrays import Matrix
from vfl._vertical.fm.gradients import Learner
from vfl._vertical.fm.opened_sums import Sums

_ROWS = 600


def _table() -> pd.DataFrame:
    """Only the first row has the first value of both columns."""
    generator = np.random.default_rng(0)
    first, second = generator.integers(3, size=(2, _ROWS))
    second[first == 0] = generator.integers(1, 3, (first == 0).sum())
    first[0] = second[0] = 0
    words = {f"{LEAD}-{at}": [f"v{v}" for v in codes] for at, codes in enumerate([first, second])}
    labels = generator.integers(2, size=_ROWS)
    return tables.numbers(GUEST, _ROWS, 1).assign(**words, **{LABEL: labels})


def _train() -> Matrix:
    """Return the host's estimate of each row's residual in the first step."""
    estimates: list[Matrix] = []

    def keep(call: Call) -> None:
        if call.party == LEAD and not estimates:
            learner, own = call.arguments[0], call.arguments[0].plan.own
            chosen = own.sums.with_factors
            x, opened = own.matrix[:, chosen].toarray(), call.result[: len(chosen), 0]
            factors = learner.state.weights[chosen, 0, 1:]
            estimates.append(recovered_residuals(x, factors, opened[:, 0], opened[:, 1:], 1))

    model = vfl.HeteroFMClassifier(epochs=1, start="zero", random_state=0, n_jobs=1)
    with watching((Learner, "_decoded"), keep):
        model.fit(tables.by_columns(_table()))
    return estimates[0]


@claim(
    "A host fits its sums for factors, together with a one-column guest's factor sum, for the "
    "residual of a row with a unique pair of values. Control: both values keep their factors",
    [Sample("a unique pair of values", _train)],
)
def factor_sums_do_not_single_out_a_rare_pair(evidence: Evidence) -> Scores:
    with mock.patch.object(Sums, "_exposing_in_pairs", lambda _: []):
        control = Run.of(_train)
    labels = _table()[LABEL]
    residual = 0.5 - labels.iloc[0]  # Scores start near zero.

    def recovered(estimate: float) -> float:
        return float(max(0, 1 - abs(estimate / residual - 1)))

    def first_row(run: Run) -> float:
        rows = as_batched(run, pd.Series(range(_ROWS), labels.index))
        return recovered(run.result[rows.argmin()])

    found = recovered(0.5 - labels.mean()), first_row(evidence.run), first_row(control)
    return Scores("share of its residual found", *found, real_at_most=0.3, control_at_least=0.8)


def recovered_residuals(
    x: Matrix, factors: Matrix, sums: Matrix, products: Matrix, other_rank: int
) -> Matrix:
    """Each row's residual d, as far as one step's sums fix it.

    `x` is the batch's features with factors, `sums` is x'd, and `products` is x'(d s).
    `other_rank` is the other parties' number of features with factors.
    """
    left, right = np.triu_indices(x.shape[1])
    known = np.linalg.lstsq(x.T, sums, rcond=1e-9)[0]
    free = orth(np.c_[x, x[:, left] * x[:, right]], 1e-9)
    free = free @ null_space(x.T @ free, 1e-9)
    own = x @ factors
    rest = products - x.T @ (known[:, None] * own)
    effects = np.einsum("ri,rk,rm->ikm", x, own, free, optimize=True)

    def solved(flat: Matrix) -> tuple[Matrix, Matrix]:
        others = flat.reshape(-1, other_rank)
        clear = np.eye(own.shape[1]) - others @ np.linalg.pinv(others)
        target = (rest @ clear).ravel()
        design = np.einsum("ikm,kl->ilm", effects, clear).reshape(len(target), -1)
        found = np.linalg.lstsq(design, target, rcond=1e-9)[0]
        return found, target - design @ found

    # The party's own part of this square is symmetric, so what is not points to the guest's.
    square = factors.T @ products
    near = np.linalg.svd(square - square.T)[0][:, : 2 * other_rank]
    starts = near @ np.random.default_rng(0).normal(size=(8, near.shape[1], other_rank))
    fits = [least_squares(lambda b: solved(b)[1], start.ravel(), max_nfev=30) for start in starts]
    return np.asarray(known + free @ solved(min(fits, key=lambda fit: fit.cost).x)[0])
