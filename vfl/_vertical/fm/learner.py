"""One party's side of training, apart from what it sends: its rows, sums and steps."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.arrays import Matrix
from vfl._data.columns import Cells
from vfl._ml.fm import FmState, initial_deviation
from vfl._vertical.fm.planning import FmAgreement
from vfl._vertical.fm.scales import Scales
from vfl._vertical.job.shared_rows import private_generator
from vfl_crypto import shares
from vfl_crypto.shares import Integers


class Learner:
    def __init__(self, plan: FmAgreement, state: FmState) -> None:
        self.plan, self.state = plan, state
        self.scales = Scales(plan.terms.loss, plan.rows, len(plan.batches))
        self.weights, self._factors = self.scales.quantised(plan.own.sums.weights)

    def learn(self, batch: int, padded: Integers, pad_sums: Integers) -> None:
        """Take a step for each feature whose sum ends with this batch.

        `padded` has each row's residuals and products less their pads, and `pad_sums` makes up
        for the pads in each sum.
        """
        terms, sums, state = self.plan.terms, self.plan.own.sums, self.state
        for closed, places, rows in sums.closing(batch):
            total = shares.weighted_sums(self.weights[places][:, rows], padded[rows])
            opened = np.zeros((sums.features + len(sums.numeric) + 1, *state.weights.shape[1:]))
            opened[closed] = self._decoded(shares.add(total, pad_sums[places]), places)

            # An indicator is its own square.
            squares = opened[: sums.features, :, :1].copy()
            squares[sums.numeric] = opened[sums.features : -1, :, :1]
            gradient = np.concatenate([opened[: sums.features], opened[-1:]])
            gradient[:-1, :, 1:] -= state.weights[:-1, :, 1:] * squares
            gradient /= rows.stop - rows.start
            gradient[:-1] += terms.alpha * state.weights[:-1]
            if rows != sums.batches[batch]:  # Accumulated over the epoch.
                gradient *= len(sums.batches)

            moved = closed[closed < sums.features]
            if len(opened) - 1 in closed:
                moved = np.r_[moved, sums.features]
            state.step(moved, gradient[moved], terms.optimizer, terms.learning_rate)

    def _decoded(self, totals: Integers, places: NDArray[np.intp]) -> Matrix:
        outputs, factors = self.plan.terms.outputs, self.plan.terms.n_factors
        full = places < self.plan.own.sums.full
        decoded = np.zeros((len(places), outputs, 1 + factors))
        decoded[:, :, 0] = self.scales.residual_sum.decode(totals[:, :outputs])
        products = self.scales.product_sum.decode(totals[full, outputs:])
        decoded[full, :, 1:] = products.reshape(-1, outputs, factors)
        return np.asarray(decoded / self._factors[places, None, None])


def random_start(plan: FmAgreement, own_seed: str) -> Matrix:
    """Small random factors, and zero for the linear weights and the intercept."""
    terms, own = plan.terms, plan.own
    weights = np.zeros((own.sums.features + 1, terms.outputs, 1 + terms.n_factors))
    deviation = initial_deviation(len(own.features.encoders))
    # By name, so that the order of the columns does not matter.
    rows = sorted(own.sums.with_factors.tolist(), key=own.features.names().__getitem__)
    shape = len(rows), terms.outputs, terms.n_factors
    weights[rows, :, 1:] = private_generator(terms.seed, own_seed).normal(0, deviation, shape)
    return weights


def start_columns(plan: FmAgreement) -> tuple[list[int], dict[str, Cells]]:
    """The features that a linear start takes, and their values as plain columns."""
    own, names = plan.own, plan.own.features.names()
    chosen = sorted(set(own.features.commonest()) & set(own.sums.used.tolist()))
    values = sparse.csc_array(own.matrix[: plan.rows])[:, chosen].toarray()
    return chosen, dict(zip((names[at] for at in chosen), values.T, strict=True))
