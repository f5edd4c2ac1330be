"""Give the guest and the lead host shares of a factorization machine's scores.

The score is a sum of the parties' linear terms and half the squared norm of the sum of their factor
sums. That square is one row product. At prediction the lead then hands its share to the guest.

Guest learns: in training, coarse bounds on each host's scores and factor sums. At prediction,
              the score, and neither a factor sum nor any one party's term.
Host learns:  in training, one bound on the scores, made of all parties' coarse ones.
Not covered:  the guest and the lead host together can read the other hosts' terms. Scoring an id
              again with other guest columns gives another equation in the hosts' factor sum.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.fm.machine import OwnTerms
from vfl._vertical.fm.scales import PREDICTION, Scales, TermScales
from vfl._vertical.job.handshake import Request
from vfl._vertical.mpc.host_streams import guest_arithmetic, host_arithmetic
from vfl._vertical.mpc.sigmoid import MAX_BOUND, coarse_bound
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.channel import Channel, Message
from vfl_crypto.randomness import ByteSource
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import Workers

_LEAST_BOUND = 0.25
_Bound = Annotated[float, msgspec.Meta(ge=_LEAST_BOUND, le=2 * MAX_BOUND)]


class TermBounds(Message, tag="fm/term-bounds/1"):
    """Host to guest: on its own scores and on the norms of its factor sums, over many rows."""

    score: _Bound
    norm: _Bound


class ScoreRange(Message, tag="fm/score-range/1"):
    """Guest to host: a bound on the whole score. None says that training has diverged."""

    bound: Annotated[float, msgspec.Meta(ge=_LEAST_BOUND, le=MAX_BOUND)] | None


class TermShare(Share, tag="fm/term-share/1"):
    """Other host to guest: one of its terms for each row, less a stream that the lead adds."""


class FinalShare(Share, tag="fm/score-share/1"):
    """Lead to guest, at prediction: its share of each row's score."""


@dataclass(frozen=True, repr=False)
class Shared:
    scores: Integers
    factor_sums: Integers


def guest_bound(
    hosts: list[Channel], own: OwnTerms, scales: Scales, targets: Matrix
) -> float | None:
    """Return a bound on the scores, if every value of the step is then sure not to wrap."""
    offers = [_bounds(own), *(host.receive(TermBounds) for host in hosts)]
    norms = [offer.norm for offer in offers]
    bound = sum(offer.score for offer in offers)
    bound += sum(first * second for first, second in itertools.combinations(norms, 2))
    residual = 1.0 if scales.loss == "logistic" else bound + float(np.abs(targets).max())
    fits = (
        bound <= MAX_BOUND
        and max(norms) <= scales.terms.norm_limit - 1
        and residual * max(1, sum(norms)) <= scales.product_limit
    )
    for host in hosts:
        host.send(ScoreRange(bound if fits else None))
    return bound if fits else None


def host_bound(guest: Channel, own: OwnTerms) -> float | None:
    guest.send(_bounds(own))
    return guest.receive(ScoreRange).bound


def guest_shares(
    hosts: list[Channel], arithmetic: Arithmetic, own: OwnTerms, scales: TermScales
) -> Shared:
    terms = _encoded(own, scales)
    theirs = [shares.receive_columns(host, TermShare, *terms.shape) for host in hosts[1:]]
    return _combined(arithmetic, own, shares.add(terms, *theirs))


def host_shares(
    guest: Channel,
    arithmetic: Arithmetic | None,
    streams: list[ByteSource],
    own: OwnTerms,
    scales: TermScales,
) -> Shared | None:
    """Only the lead has `arithmetic`, and only it gets shares."""
    terms = _encoded(own, scales)
    pads = [shares.uniform(*terms.shape, source=stream) for stream in streams]
    if arithmetic is None:
        shares.send_columns(guest, TermShare, shares.add(terms, -pads[0]))
        return None
    return _combined(arithmetic, own, shares.add(terms, *pads))


def guest_predict(hosts: list[Channel], own: OwnTerms, workers: Workers) -> Matrix:
    shared = guest_shares(hosts, guest_arithmetic(hosts, workers), own, PREDICTION)
    theirs = shares.receive_columns(hosts[0], FinalShare, *shared.scores.shape)
    return PREDICTION.score.decode(shared.scores, theirs)


def host_predict(guest: Channel, request: Request, own: OwnTerms, workers: Workers) -> None:
    if shared := host_shares(
        guest, *host_arithmetic(guest, request.position, request.hosts, workers), own, PREDICTION
    ):
        shares.send_columns(guest, FinalShare, shared.scores)


def _bounds(own: OwnTerms) -> TermBounds:
    return TermBounds(coarse_bound(own.scores, _LEAST_BOUND), coarse_bound(own.norms, _LEAST_BOUND))


def _encoded(own: OwnTerms, scales: TermScales) -> Integers:
    rows, *shape = own.factor_sums.shape
    factor_sums = scales.factor_sum.encode(own.factor_sums).reshape(rows, math.prod(shape))
    return np.hstack([scales.linear.encode(own.linear), factor_sums])


def _combined(arithmetic: Arithmetic, own: OwnTerms, terms: Integers) -> Shared:
    linear, factor_sums = np.hsplit(terms, [own.linear.shape[1]])
    factor_sums = factor_sums.reshape(own.factor_sums.shape)
    return Shared(shares.add(linear, arithmetic.squared_norms(factor_sums)), factor_sums)
