"""Give a host the variances of its own weights, and no other entry of the inverse Hessian.

The guest has the host's block of the inverse, in secret coordinates. The host has its weights'
directions there. Each variance is an inner product of the two, and so one row product.
"""

import math
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.linear.inference.covariance import Spread
from vfl_crypto import row_products, shares
from vfl_crypto.channel import Channel, Message
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Workers

_FACTOR = FixedPoint(29, 1.5)
_FORM = FixedPoint(2 * _FACTOR.bits, 1.5)


class VarianceScale(Message, tag="summary/variance-scale/1"):
    """Guest to host."""

    bits: Annotated[int, msgspec.Meta(ge=-200, le=200)]
    dispersion: Annotated[float, msgspec.Meta(ge=0, le=1e300)]
    degrees_of_freedom: Annotated[int, msgspec.Meta(ge=1, le=1 << 32)] | None


class VarianceShare(Share, tag="summary/variance-share/1"):
    """Guest to host: its share of the host's variances."""


def guest_variances(host: Channel, blocks: Matrix, spread: Spread, workers: Workers) -> None:
    """`blocks` has the host's block of both parts of the inverse, for each output."""
    width = blocks.shape[-1]
    bits = math.ceil(math.log2(np.linalg.eigvalsh(blocks).max()))
    host.send(VarianceScale(bits, spread.dispersion, spread.degrees_of_freedom))
    halves = _halves(np.ldexp(blocks, -bits).reshape(-1, width, width))
    share = row_products.KeyHolder(host, workers).share(
        lambda run: halves[np.arange(run.start, run.stop) // width],
        len(halves) * width,
        halves.shape[1],
    )
    host.send(VarianceShare(shares.to_bytes(share)))


def host_variances(
    guest: Channel, directions: Matrix, outputs: int, workers: Workers
) -> tuple[Matrix, Spread]:
    """Return the `quadratic_forms` of the directions, which are at most as many as their width."""
    count, width = directions.shape
    scale = guest.receive(VarianceScale)
    lengths = np.linalg.norm(directions, axis=1)
    # Padding hides how many of the host's weights are estimable.
    units = np.pad(directions / lengths[:, None], [(0, width - count), (0, 0)])
    halves = _halves(units[:, :, None] * units[:, None, :])
    share = row_products.Multiplier(guest, workers).share(
        lambda run: halves[np.arange(run.start, run.stop) % width],
        2 * outputs * width,
        halves.shape[1],
    )
    theirs = shares.from_bytes(guest.receive(VarianceShare).share, len(share))
    forms = np.ldexp(_FORM.decode(share, theirs), scale.bits).reshape(outputs, 2, width)
    return forms[..., :count] * lengths**2, Spread(scale.dispersion, scale.degrees_of_freedom)


def _halves(symmetric: Matrix) -> Integers:
    """Each matrix's upper half as a vector, weighted so that inner products are kept."""
    first, second = np.triu_indices(symmetric.shape[-1])
    return _FACTOR.encode(symmetric[:, first, second] * np.where(first == second, 1, math.sqrt(2)))
