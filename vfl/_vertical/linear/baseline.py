"""The guest's own linear model, with the joint model's objective."""

import numpy as np
from scipy.optimize import minimize

from vfl._base.arrays import Matrix
from vfl._data.columns import Cells
from vfl._data.encoding import Encoder, Unused, encode
from vfl._data.labels import read_exposure
from vfl._ml.losses import Loss
from vfl._ml.outputs import Outputs
from vfl._vertical.job.baseline import GuestRows, predictions
from vfl._vertical.job.preparation import Standardised
from vfl._vertical.linear.parts import GuestPart
from vfl._vertical.linear.settings import PoissonSettings

_PRECISE = {"ftol": 1e-15, "gtol": 1e-9, "maxiter": 3000, "maxcor": 30}


def guest_alone(part: GuestPart, training: GuestRows, test: GuestRows) -> Matrix:
    settings, encoders = part.settings, part.encoders
    outputs, penalty = settings.objective(settings.read_label(training.party), training.positions)
    seen, new = standardised(
        encoders, training.columns(encoders), len(training), test.columns(encoders), len(test)
    )
    ratio = settings.l1_ratio or 0.0
    predicted = predictions(outputs, linear_scores(seen, new, outputs, penalty, ratio))
    if not isinstance(settings, PoissonSettings):
        return predicted
    exposure = read_exposure(test.party, settings.exposure)[test.positions]
    return outputs.loss.expected(predicted, exposure)


def standardised(
    encoders: list[Encoder], seen: dict[str, Cells], rows: int, new: dict[str, Cells], new_rows: int
) -> tuple[Matrix, Matrix]:
    """The training and the test features, on the training rows' scale."""
    used: list[Encoder] = [each for each in encoders if not isinstance(each, Unused)]
    own = Standardised(used, seen, rows)
    return own.matrix, (encode(used, new, new_rows) - own.center) / own.scale


def linear_scores(
    seen: Matrix, new: Matrix, outputs: Outputs, penalty: float, l1_ratio: float = 0.0
) -> Matrix:
    """A column for each output. No one solver of scikit-learn's has every loss and penalty."""
    l1, l2 = penalty * l1_ratio / outputs.unit, penalty * (1 - l1_ratio)
    pairs = zip(outputs.targets.T, outputs.weights.T, strict=True)
    fits = [_fit(seen, outputs.loss, targets, weights, l1, l2) for targets, weights in pairs]
    return np.column_stack([intercept + new @ slopes for intercept, slopes in fits])


def _fit(
    features: Matrix, loss: Loss, targets: Matrix, weights: Matrix, l1: float, l2: float
) -> tuple[float, Matrix]:
    """Each slope is the difference of two parts that are at least 0, which makes L1 smooth."""
    rows, width = features.shape

    def objective(point: Matrix) -> tuple[float, Matrix]:
        parts = point[1:]
        scores = point[0] + features @ (parts[:width] - parts[width:])
        losses = loss.value(scores, targets, weights)
        residuals = loss.gradient(scores, targets, weights)
        by_slope = features.T @ residuals
        value = losses.sum() + l1 * parts.sum() + l2 * (parts @ parts) / 2
        gradient = np.r_[residuals.sum(), np.r_[by_slope, -by_slope] + l1 + l2 * parts]
        return float(value / rows), gradient / rows

    start, bounds = np.zeros(1 + 2 * width), [(None, None), *[(0, None)] * (2 * width)]
    best = minimize(
        objective, start, method="L-BFGS-B", jac=True, bounds=bounds, options=_PRECISE
    ).x
    return float(best[0]), best[1 : 1 + width] - best[1 + width :]
