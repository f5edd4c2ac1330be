"""One pass: open to the guest the gradient of the logistic loss at some weights.

Scores and residuals exist only as uniform shares. BFV row products turn shares of the scores
into shares of the residuals, and Paillier column products turn those into shares of the sums.

Guest learns: the gradient, with each host's block in that host's secret coordinates, and a
              coarse bound on each host's scores.
Host learns:  its own weights for this pass, and the coarse bound of the sigmoid's expansion.
Not covered:  the guest and the lead host together can read the other hosts' scores.
"""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from vfl._vertical.encoding import Matrix
from vfl._vertical.protocols.cross_products import Side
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
    """Host to guest."""

    bound: Annotated[float, msgspec.Meta(ge=2, le=2 * MAX_BOUND)]


class AgreedBound(Message, tag="train/agreed-bound/1"):
    """Guest to host. None calls the pass off, because scores are out of range."""

    bound: Annotated[float, msgspec.Meta(ge=2, le=MAX_BOUND)] | None


class ScoreShare(Message, tag="train/score-share/1"):
    """Other host to guest: its scores, less a stream that the lead host adds."""

    share: bytes


class ResidualShare(Message, tag="train/residual-share/1"):
    """Lead host to guest: its share of the residuals, less a stream that one other host has."""

    share: bytes


class GradientShare(Message, tag="train/gradient-share/1"):
    """Host to guest: its share of one party's block of the gradient."""

    share: bytes


@dataclass(frozen=True, repr=False)
class Lead:
    """What the lead host has besides its `Side`."""

    lattice: row_products.Multiplier
    guest_columns: Multiplier


def guest_gradient(
    hosts: list[Channel],
    side: Side,
    lattice: row_products.KeyHolder,
    host_columns: list[Multiplier],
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
    bound = agreed_bound(coarse_bound(scores), [host.receive(ScoreBound).bound for host in hosts])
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
    # The guest and each host now get their own pair of shares of the same residuals.
    with_hosts = [residuals] + [
        shares.add(residuals, shares.from_bytes(lead.receive(ResidualShare).share, rows))
        for _ in others
    ]

    host_blocks = []
    for host, columns, share in zip(hosts, host_columns, with_hosts, strict=True):
        masked, block_share = _multiply(side, columns, share)
        host.send(masked)
        host_blocks.append(block_share)
    own_block = _own_share(side, lead.receive(MaskedProducts), residuals, weights[0])
    opened = [
        scales.gradient.decode(share, shares.from_bytes(h.receive(GradientShare).share, len(share)))
        for h, share in zip([lead, *hosts], [own_block, *host_blocks], strict=True)
    ]
    return np.concatenate(opened)


def host_gradient(
    guest: Channel, side: Side, lead: Lead | None, streams: list[ByteSource], step: Step
) -> None:
    """Answer `step`, which the caller has received."""
    scales, rows = side.scales, side.scales.rows
    weights = unpack_array(step.weights, "<f8", side.block.width)
    scores = side.block.matrix @ weights
    guest.send(ScoreBound(coarse_bound(scores)))
    bound = guest.receive(AgreedBound).bound
    if bound is None:
        return

    score_pads = [shares.uniform(rows, source=stream) for stream in streams]
    residual_pads = [shares.uniform(rows, source=stream) for stream in streams]
    if lead is None:
        hidden = shares.add(SineSeries(bound).phases(scores), -score_pads[0])
        guest.send(ScoreShare(shares.to_bytes(hidden)))
        residuals = residual_pads[0]
        masked_own = guest.receive(MaskedProducts)
    else:
        expansion: SineSeries | Interpolation
        inputs: Inputs
        if streams:
            expansion = SineSeries(bound)
            inputs = shares.add(expansion.phases(scores), *score_pads)
        else:
            expansion, inputs = Interpolation(bound), scores
        residuals = lead.lattice.share(
            lambda run: scales.host_factor.encode(expansion.host_factors(inputs[run])),
            rows,
            expansion.terms,
        )
        for pad in residual_pads:
            guest.send(ResidualShare(shares.to_bytes(shares.add(residuals, -pad))))
        masked, guest_block = _multiply(side, lead.guest_columns, residuals)
        masked_own = guest.receive(MaskedProducts)
        guest.send(masked)
        guest.send(GradientShare(shares.to_bytes(guest_block)))
    guest.send(GradientShare(shares.to_bytes(_own_share(side, masked_own, residuals, weights))))


def _multiply(
    side: Side, peer_columns: Multiplier, residuals: Integers
) -> tuple[MaskedProducts, Integers]:
    """Start on the peer's block. `_own_share` finishes it there."""
    dropped = side.scales.dropped_share_bits
    rounded = (residuals + (1 << dropped) // 2) >> dropped
    masked, share = peer_columns.multiply(rounded[:, None], side.workers)
    return masked, shares.shifted_left(share[0], dropped)


def _own_share(
    side: Side, masked: MaskedProducts, residuals: Integers, weights: Matrix
) -> Integers:
    """A party's share of its own block. Its penalty is inside, and so never opened alone."""
    decrypted = side.owner.share(masked, 1, side.workers)[0]
    return shares.add(
        shares.shifted_left(decrypted, side.scales.dropped_share_bits),
        shares.column_products(side.columns, residuals),
        side.scales.penalty_gradient.encode(side.block.penalty_hessian @ weights),
    )
