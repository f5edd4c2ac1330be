"""The inverse of the joint Hessian, and which of its figures can be trusted.

The Hessian is the loss's alone. A penalty would narrow the intervals while it moves their centres.
"""

import math
from dataclasses import dataclass

import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.job.estimates import Estimates
from vfl._vertical.linear.inference.contrasts import Contrasts

_NOISE_MARGIN = 50
_WIDEST_RANGE = 1e6
"""Of the curvatures. Variances reach a host in fixed point."""
_MOST_FLAT = 0.01
_NOTED_SHRINKAGE, _MOST_SHRINKAGE = 0.05, 0.25
_NOTED_BIAS = 0.5
"""In standard errors."""
FLAT = "collinear across parties, or nearly separates the label"


@dataclass(frozen=True)
class Spread:
    """What turns the inverse Hessian into variances."""

    dispersion: float
    degrees_of_freedom: int | None
    """For t tests. None if the dispersion is known, as it is for classes and counts."""


def inverse_parts(hessian: Matrix, noise: float) -> tuple[Matrix, int]:
    """The inverse, stacked on the part of it that comes from flat directions; and the rank.

    A direction is flat if errors of size `noise` could change its curvature much.
    """
    values, vectors = np.linalg.eigh(hessian)
    least = max(_NOISE_MARGIN * noise, values[-1] / _WIDEST_RANGE)
    flat, scaled = values < least, vectors / np.maximum(values, least)
    return np.stack([scaled @ vectors.T, (scaled * flat) @ vectors.T]), int((~flat).sum())


def quadratic_forms(directions: Matrix, inverses: Matrix) -> Matrix:
    """By output, then by part of the inverse, then by direction."""
    return np.asarray(((directions @ inverses) * directions).sum(axis=-1))


def is_flat(forms: Matrix) -> bool:
    return bool(forms[1] > _MOST_FLAT * forms[0])


def own_estimates(contrasts: Contrasts, forms: Matrix, ridge: float, spread: Spread) -> Estimates:
    """`forms` are the `quadratic_forms` of the estimable contrasts."""
    weights = contrasts.coefficients
    errors = np.zeros_like(weights)
    notes = [list(contrasts.notes) for _ in forms]
    for output, of_output in enumerate(forms):
        for at, form in zip(contrasts.estimable, of_output.T, strict=True):
            if is_flat(form):
                notes[output][at] = FLAT
                continue
            error = math.sqrt(spread.dispersion * form[0])
            # What the penalty takes from the weight, over what it leaves.
            taken = ridge * form[0] / np.square(contrasts.directions[at]).sum()
            share, bias = taken / (1 + taken), taken * abs(weights[at, output]) / error
            shrunk = f"the penalty shrinks it by about {share:.1%}"
            if share >= _MOST_SHRINKAGE:
                notes[output][at] = f"{shrunk}: refit with less"
                continue
            errors[at, output] = error
            if share >= _NOTED_SHRINKAGE or bias >= _NOTED_BIAS:
                notes[output][at] = f"{shrunk}, or {bias:.1f} standard errors"
    return Estimates(contrasts.names, weights, errors, notes, spread.degrees_of_freedom)


def note_left_out(estimates: Estimates, features: list[int]) -> None:
    """For features that rest in part on rows which the Hessian does not have."""
    for notes in estimates.notes:
        for at in features:
            if notes[at] == FLAT:
                notes[at] = f"too many of its rows are left out for privacy, or it is {FLAT}"
            else:
                widened = "rows left out for privacy may widen its interval"
                notes[at] = "; ".join(filter(None, [notes[at], widened]))
