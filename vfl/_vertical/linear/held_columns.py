"""Tell each host which of its columns the guest holds too, and could subtract from a score.

The guest sees from the cross-products that some combinations of its columns nearly equal some of a
host's, but only in that host's secret coordinates. The host can tell which columns those are.
"""

import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.job.leverage import principal_axes
from vfl._vertical.job.preparation import Standardised
from vfl._vertical.linear.planning import Agreement
from vfl._vertical.linear.whitening import Block
from vfl_crypto.channel import Channel, Message, pack_array, require, unpack_array

_HELD_ABOVE = 0.9
"""The R² from which a column counts as the guest's."""
_STEP = 2.0**-7
"""Exact directions would be sums over the guest's cells."""


class HeldDirections(Message, tag="train/held-directions/1"):
    """Guest to host: its columns' covariances with each of the guest's canonical variates."""

    covariances: list[bytes]


def guest_tell_held(hosts: list[Channel], plan: Agreement, own: Block, moments: Matrix) -> None:
    """`moments` has the mean products of all parties' columns."""
    variances, axes = principal_axes(own.matrix[:, 1:])
    # Whitening with the penalty shrinks a host's columns, and by this much if they are unrelated.
    least = _HELD_ABOVE / (1 + plan.terms.ridge / plan.rows)
    for host, cross in zip(hosts, plan.by_party(moments[:, 1 : own.width])[1:], strict=True):
        directions, sizes, _ = np.linalg.svd(cross @ axes / np.sqrt(variances), full_matrices=False)
        held = (directions * sizes).T[np.square(sizes) > least]
        host.send(HeldDirections([pack_array(np.round(c / _STEP) * _STEP, "<f8") for c in held]))


def host_find_held(guest: Channel, features: Standardised, transform: Matrix) -> list[str]:
    """The names of the columns that the guest's explain."""
    given = guest.receive(HeldDirections).covariances
    require(len(given) <= features.width, "more directions than columns")
    covariances = unpack_array(b"".join(given), "<f8", len(given), features.width)
    by_feature = np.square(covariances @ np.linalg.pinv(transform)).sum(axis=0)
    owners, count = [owner for owner, _ in features.owners], len(features.encoders)
    explained, total = (
        np.bincount(owners, each, count) for each in (by_feature, features.matrix.var(axis=0))
    )
    held = (total > 0) & (explained > _HELD_ABOVE * total)
    return [
        encoder.name for encoder, is_held in zip(features.encoders, held, strict=True) if is_held
    ]
