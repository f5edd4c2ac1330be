"""One pass: open to the guest the gradient of the logistic loss at some weights.

Scores and residuals exist only as uniform shares. BFV row products turn shares of the scores
into shares of the residuals, and Paillier column products turn those into shares of the sums.

Guest learns: the gradient, with each host's block in that host's secret coordinates, and a
              coarse bound on each host's scores.
Host learns:  its own weights for this pass, and the coarse bound of the sigmoid's expansion.
Not covered:  the guest and the lead host together can read the other hosts' scores. No
              other pair can.
"""

import math
from typing import Annotated

import msgspec
import numpy as np

from vfl._vertical.encoding import Matrix
from vfl._vertical.protocols.column_exchange import Side
from vfl._vertical.sigmoid import (
    MAX_BOUND,
    Inputs,
    Interpolation,
    SineSeries,
    agreed_bound,
    coarse_bound,
)
from vfl_crypto import row_products, shares
from vfl_crypto.channel import Channel, Message, pack_array, unpack_array
from vfl_crypto.column_products import MaskedProducts, Multiplier
from vfl_crypto.randomness import ByteSource
from vfl_crypto.shares import Integers


class Step(Message, tag="train/step/1"):
    """Guest to host: the host's weights, in its secret coordinates."""

    weights: bytes


class ScoreBound(Message, tag="train/score-bound/1"):
    """Host to guest. None says that these weights are too large for its fixed-point sums."""

    bound: Annotated[float, msgspec.Meta(ge=2, le=2 * MAX_BOUND)] | None


class AgreedBound(Message, tag="train/agreed-bound/1"):
    """Guest to host. None calls the pass off, because the weights are too large."""

    bound: Annotated[float, msgspec.Meta(ge=2, le=MAX_BOUND)] | None


class ScoreShare(Message, tag="train/score-share/1"):
    """Other host to guest: its scores, less a stream that the lead host adds."""

    share: bytes


class GradientShare(Message, tag="train/gradient-share/1"):
    """Host to guest: its share of one party's block of the gradient."""

    share: bytes


def guest_gradient(
    hosts: list[Channel],
    side: Side,
    lattice: row_products.KeyHolder,
    targets: Matrix,
    row_weights: Matrix,
    weights: list[Matrix],
) -> Matrix | None:
    """`weights` has a block for each party, the guest's first."""
    lead, *others = hosts
    scales, rows = side.scales, side.scales.rows
    for host, block in zip(hosts, weights[1:], strict=True):
        host.send(Step(pack_array(block, "<f8")))
    scores = side.block.matrix @ weights[0]
    offered = [_own_bound(side, scores, weights[0]), *(h.receive(ScoreBound).bound for h in hosts)]
    bounds = [bound for bound in offered if bound is not None]
    bound = agreed_bound(bounds[0], bounds[1:]) if bounds == offered else math.inf
    for host in hosts:
        host.send(AgreedBound(bound if bound <= MAX_BOUND else None))
    if bound > MAX_BOUND:
        return None

    expansion: SineSeries | Interpolation
    inputs: Inputs
    if others:
        expansion = SineSeries(bound)
        theirs = [shares.from_bytes(host.receive(ScoreShare).share, rows) for host in others]
        inputs = shares.add(expansion.phases(scores), *theirs)
    else:
        expansion, inputs = Interpolation(bound), scores

    def factors(run: slice) -> Integers:
        weighted = expansion.guest_factors(inputs[run]) * row_weights[run, None]
        return scales.guest_factor.encode(weighted)

    residuals = shares.add(
        lattice.share(factors, rows, expansion.terms),
        scales.residual.encode(row_weights * (0.5 - targets)),
    )

    # Each block of the gradient is the sum of one share from the guest, one from the lead host,
    # and one from the block's owner if it is neither.
    host_blocks = []
    for host, columns in zip(hosts, side.host_columns, strict=True):
        masked, share = _multiply(side, columns, residuals)
        host.send(masked)
        host_blocks.append([share])
    own = [_decrypt(side, lead), *_local_terms(side, weights[0], residuals)]
    own.append(_receive_share(lead, side.block.width))
    for host, block_shares in zip(others, host_blocks[1:], strict=True):
        host.send(lead.receive(MaskedProducts))
        block_shares.append(_receive_share(lead, len(block_shares[0])))
    for host, block_shares in zip(hosts, host_blocks, strict=True):
        block_shares.append(_receive_share(host, len(block_shares[0])))
    return np.concatenate([scales.gradient.decode(*parts) for parts in [own, *host_blocks]])


def lead_gradient(
    guest: Channel,
    side: Side,
    lattice: row_products.Multiplier,
    streams: list[ByteSource],
    step: Step,
) -> None:
    """Answer `step`, which the caller has received."""
    scales, rows = side.scales, side.scales.rows
    weights, scores, bound = _host_agree_bound(guest, side, step)
    if bound is None:
        return

    expansion: SineSeries | Interpolation
    inputs: Inputs
    if streams:
        expansion = SineSeries(bound)
        pads = [shares.uniform(rows, source=stream) for stream in streams]
        inputs = shares.add(expansion.phases(scores), *pads)
    else:
        expansion, inputs = Interpolation(bound), scores

    def factors(run: slice) -> Integers:
        return scales.host_factor.encode(expansion.host_factors(inputs[run]))

    residuals = lattice.share(factors, rows, expansion.terms)

    assert side.guest_columns is not None
    products = [_multiply(side, c, residuals) for c in [side.guest_columns, *side.host_columns]]
    own = [_decrypt(side, guest), *_local_terms(side, weights, residuals)]
    for masked, share in products:
        guest.send(masked)
        _send_share(guest, share)
    _send_share(guest, *own)


def other_gradient(guest: Channel, side: Side, stream: ByteSource, step: Step) -> None:
    """Answer `step` as a host that is not the lead. It never holds a share of the residuals."""
    weights, scores, bound = _host_agree_bound(guest, side, step)
    if bound is None:
        return
    pad = shares.uniform(len(scores), source=stream)
    guest.send(ScoreShare(shares.to_bytes(shares.add(SineSeries(bound).phases(scores), -pad))))
    from_guest, from_lead = _decrypt(side, guest), _decrypt(side, guest)
    _send_share(guest, from_guest, from_lead, _penalty(side, weights))


def _host_agree_bound(
    guest: Channel, side: Side, step: Step
) -> tuple[Matrix, Matrix, float | None]:
    weights = unpack_array(step.weights, "<f8", side.block.width)
    scores = side.block.matrix @ weights
    guest.send(ScoreBound(_own_bound(side, scores, weights)))
    return weights, scores, guest.receive(AgreedBound).bound


def _own_bound(side: Side, scores: Matrix, weights: Matrix) -> float | None:
    fits = np.abs(side.block.penalty_hessian @ weights).max() <= side.scales.penalty_gradient.limit
    return coarse_bound(scores) if fits else None


def _multiply(
    side: Side, peer_columns: Multiplier, residuals: Integers
) -> tuple[MaskedProducts, Integers]:
    """Start on the peer's block. `_decrypt` finishes it there."""
    dropped = side.scales.dropped_share_bits
    rounded = (residuals + (1 << dropped) // 2) >> dropped
    masked, share = peer_columns.multiply(rounded[:, None], side.workers)
    return masked, shares.shifted_left(share[0], dropped)


def _decrypt(side: Side, peer: Channel) -> Integers:
    decrypted = side.own.share(peer.receive(MaskedProducts), 1, side.workers)[0]
    return shares.shifted_left(decrypted, side.scales.dropped_share_bits)


def _local_terms(side: Side, weights: Matrix, residuals: Integers) -> list[Integers]:
    return [shares.column_products(side.columns, residuals), _penalty(side, weights)]


def _penalty(side: Side, weights: Matrix) -> Integers:
    """It goes inside a share, and so is never opened alone."""
    return side.scales.penalty_gradient.encode(side.block.penalty_hessian @ weights)


def _send_share(guest: Channel, *terms: Integers) -> None:
    guest.send(GradientShare(shares.to_bytes(shares.add(*terms))))


def _receive_share(host: Channel, width: int) -> Integers:
    return shares.from_bytes(host.receive(GradientShare).share, width)
