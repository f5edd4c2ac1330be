"""One pass: open to the guest the gradient of a linear model's loss at some weights.

`residuals` gives the guest and the lead host shares of every row's residual. Column products, under
Paillier or BFV, turn those into shares of the sums.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np
from scipy.special import log_expit

from vfl._base.arrays import Matrix
from vfl._ml.losses import POISSON
from vfl._ml.outputs import Outputs
from vfl._vertical.linear import residuals as per_row
from vfl._vertical.linear.column_exchange import Multiplier, Side
from vfl._vertical.linear.planning import Terms
from vfl._vertical.mpc.group import Group, Shared
from vfl._vertical.mpc.sigmoid import EXACT_ERROR
from vfl_crypto import shares
from vfl_crypto.channel import Channel, Message, pack_array, unpack_array
from vfl_crypto.shares import Integers, Share


class Step(Message, tag="train/step/1"):
    """Guest to host: the host's weights, in its secret coordinates."""

    weights: bytes
    dithered_output: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """If any host dithers the residuals, the output that they are of."""


class GradientShare(Share, tag="train/gradient-share/1"):
    """Host to guest: its share of one party's block of the gradient."""


def guest_gradient(
    group: Group,
    side: Side,
    terms: Terms,
    outputs: Outputs,
    output: int,
    weights: list[Matrix],
    score_bound: float,
    sigmoid_error: float = EXACT_ERROR,
    *,
    dithered: bool = False,
) -> tuple[Matrix, float] | None:
    """Return the gradient and the typical error of a residual, unless the weights are refused.

    `weights` has a block for each party, the guest's first. No row's score exceeds `score_bound`.
    """
    lead, *others = hosts = group.peers
    labels = outputs.targets[:, output], outputs.weights[:, output]
    fewest = min(terms.floors.rows_per_value, outputs.rarer)
    classes = outputs.groups[:, output - outputs.count]  # The targets may be dithered.
    if (
        terms.loss is not POISSON
        and _rows_in_doubt(side.block.matrix @ weights[0], classes, labels[1]) < fewest
    ):
        return None
    for host, block in zip(hosts, weights[1:], strict=True):
        host.send(Step(pack_array(block, "<f8"), output if dithered else None))
    scores = _scores(side, terms, weights[0])
    if terms.loss is POISSON:
        # In whitened coordinates, a penalty's gradient is at most the weights' norm a row.
        for_penalty = 2 * float(np.linalg.norm(np.concatenate(weights)))
        residuals = per_row.guest_poisson(group, scores, *labels, for_penalty)
    else:
        residuals = per_row.logistic(group, scores, *labels, sigmoid_error, score_bound)
    if residuals is None:
        return None
    if dithered:
        residuals = _dithered(group, side, residuals, np.zeros(len(outputs.targets)))
    shortened = _shortened(side, residuals.values)

    # Each block of the gradient is the sum of one share from the guest, one from the lead host,
    # and one from the block's owner if it is neither.
    host_blocks = []
    for host, columns in zip(hosts, side.host_columns, strict=True):
        masked, share = _multiply(side, columns, shortened)
        host.send_all(masked)
        host_blocks.append([share])
    own = [_decrypt(side, lead), _own_sums(side, shortened), _penalty(side, weights[0], residuals)]
    own.append(_receive_share(lead, side.block.width))
    for host, columns, block_shares in zip(
        others, side.host_columns[1:], host_blocks[1:], strict=True
    ):
        host.send_all(columns.layout.receive_products(lead, 1))
        block_shares.append(_receive_share(lead, len(block_shares[0])))
    for host, block_shares in zip(hosts, host_blocks, strict=True):
        block_shares.append(_receive_share(host, len(block_shares[0])))
    sums = np.concatenate([side.scales.gradient.decode(*parts) for parts in [own, *host_blocks]])
    return sums * residuals.scale, side.scales.residual_noise * residuals.scale


def host_gradient(
    group: Group, side: Side, terms: Terms, step: Step, noise: Matrix | None = None
) -> None:
    """Answer `step`, which the caller has received. `noise` is added to the residuals."""
    [guest], weights = group.peers, unpack_array(step.weights, "<f8", side.block.width)
    find = per_row.host_poisson if terms.loss is POISSON else per_row.logistic
    residuals = find(group, _scores(side, terms, weights))
    if residuals is None:
        return
    if noise is not None:
        residuals = _dithered(group, side, residuals, noise)
    penalty = _penalty(side, weights, residuals)
    if not group.holds_shares:
        from_guest, from_lead = _decrypt(side, guest), _decrypt(side, guest)
        _send_share(guest, from_guest, from_lead, penalty)
        return
    assert side.guest_columns is not None
    shortened, theirs = _shortened(side, residuals.values), [side.guest_columns, *side.host_columns]
    products = [_multiply(side, columns, shortened) for columns in theirs]
    own = [_decrypt(side, guest), _own_sums(side, shortened), penalty]
    for masked, share in products:
        guest.send_all(masked)
        _send_share(guest, share)
    _send_share(guest, *own)


def _rows_in_doubt(own_scores: Matrix, targets: Matrix, weights: Matrix) -> float:
    """The effective number of rows in a gradient, by the guest's columns alone.

    Where those separate the classes, a gradient is the hosts' values in the few rows nearest the
    boundary, and the guest knows which they are.
    """
    sizes = log_expit(np.where(targets, -own_scores, own_scores))
    residuals = weights * np.exp(sizes - sizes[weights > 0].max())
    return float(residuals.sum() ** 2 / np.square(residuals).sum())


def _dithered(
    group: Group, side: Side, residuals: per_row.Residuals, own: Matrix
) -> per_row.Residuals:
    noise = group.sum(own / residuals.scale, side.scales.residual)
    return replace(residuals, values=residuals.values + noise)


def _scores(side: Side, terms: Terms, weights: Matrix) -> per_row.Scores:
    fits = np.abs(side.block.penalty_hessian @ weights).max() <= side.scales.penalty_gradient.limit
    return per_row.Scores(side.block.matrix @ weights, fits, side.scales, terms.floors.max_leverage)


def _multiply(
    side: Side, peer_columns: Multiplier, shortened: Integers
) -> tuple[Iterable[Message], Integers]:
    """Start on the peer's block. `_decrypt` finishes it there."""
    masked, share = peer_columns.multiply(shortened[:, None], side.workers)
    return masked, shares.shifted_left(share[0], side.scales.dropped_share_bits)


def _shortened(side: Side, residuals: Shared) -> Integers:
    """Every block takes the same rounded share, so its error cancels between similar columns."""
    dropped = side.scales.dropped_share_bits
    return (residuals.share + (1 << dropped) // 2) >> dropped


def _decrypt(side: Side, peer: Channel) -> Integers:
    return shares.shifted_left(side.decrypt(peer, 1)[0], side.scales.dropped_share_bits)


def _own_sums(side: Side, shortened: Integers) -> Integers:
    sums = shares.weighted_sums(side.columns.T, shortened)
    return shares.shifted_left(sums, side.scales.dropped_share_bits)


def _penalty(side: Side, weights: Matrix, residuals: per_row.Residuals) -> Integers:
    """It goes inside a share, and so is never opened alone."""
    penalty = side.block.penalty_hessian @ weights / residuals.scale
    return side.scales.penalty_gradient.encode(penalty)


def _send_share(guest: Channel, *terms: Integers) -> None:
    guest.send(GradientShare(shares.to_bytes(shares.add(*terms))))


def _receive_share(host: Channel, width: int) -> Integers:
    return shares.from_bytes(host.receive(GradientShare).share, width)
