"""Turn the parties' scores into shares of every row's residual, held by the guest and lead host.

Guest learns: coarse bounds on each host's scores.
Host learns:  coarse bounds on the guest's scores, on the sum of all scores or on the counts, and
              whether the parties' scores mostly cancel. A lone host also sees the expansion's
              length, and so roughly how near the optimum is.
Not covered:  the guest and the lead host together can read the other hosts' scores. No
              other pair can.
"""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._vertical.linear.scales import Scales
from vfl._vertical.mpc.interpolation import Interpolation, coarse_span, enough_terms, telling_span
from vfl._vertical.mpc.sigmoid import EXACT_ERROR, MAX_BOUND, SineSeries, agreed_bound, coarse_bound
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.channel import Channel, Message, require
from vfl_crypto.randomness import ByteSource
from vfl_crypto.shares import Integers, Share

MAX_SCALE_BITS = 18
"""Rates that may pass 2**18 times the mean leave too few binary places for the others."""
_Expanded = tuple[Interpolation | SineSeries, NDArray[Any]]
"""An expansion and a party's inputs to it: plain scores, or shares of phases."""
_Low = Annotated[float, msgspec.Meta(ge=-2 * MAX_BOUND, le=-1)]
_High = Annotated[float, msgspec.Meta(ge=1, le=2 * MAX_BOUND)]


class ScoreBound(Message, tag="train/score-bound/1"):
    """Host to guest. None says that these weights are too large for its fixed-point sums."""

    bound: Annotated[float, msgspec.Meta(ge=2, le=2 * MAX_BOUND)] | None


class AgreedBound(Message, tag="train/agreed-bound/1"):
    """Guest to host. None calls the pass off, because the weights are too large."""

    bound: Annotated[float, msgspec.Meta(ge=2, le=MAX_BOUND)] | None


class SumBound(Message, tag="train/sum-bound/1"):
    """Guest to host, in place of `AgreedBound` or `Expansion` if the parties' scores cancel.

    It follows from the cross-products, and holds for the sum of the scores alone.
    """

    bound: Annotated[float, msgspec.Meta(ge=2, le=MAX_BOUND)]


class ScoreSpan(Message, tag="train/score-span/1"):
    """A lone host to guest: `ScoreBound`, for each sign apart."""

    span: tuple[_Low, _High] | None


class Expansion(Message, tag="train/expansion/1"):
    """Guest to a lone host: the span of its own scores, or None to call the pass off."""

    span: tuple[_Low, _High] | None
    terms: Annotated[int, msgspec.Meta(ge=1)] = 1


class RateBound(Message, tag="train/rate-bound/1"):
    """Both ways: a power of two above a host's exp(score), then one above the residuals' size.

    None refuses the weights, which are too large or would let one row dominate the sums.
    """

    bits: Annotated[int, msgspec.Meta(ge=0, le=MAX_SCALE_BITS)] | None


class ScoreShare(Share, tag="train/score-share/1"):
    """Other host to guest: its term for each row, less a stream that the lead host adds."""


@dataclass(frozen=True, repr=False)
class Residuals:
    share: Integers | None
    """None at a host that is not the lead."""
    scale: float = 1.0
    """What they were divided by, to bring their root mean square below 1."""


@dataclass(frozen=True, repr=False)
class Scores:
    """One party's, at the weights of a pass."""

    values: Matrix
    penalty_fits: bool
    scales: Scales
    max_leverage: float


def guest_logistic(
    hosts: list[Channel],
    own: Scores,
    arithmetic: Arithmetic,
    targets: Matrix,
    weights: Matrix,
    error: float,
    sum_bound: float,
) -> Residuals | None:
    """With one host, each sigmoid may be off by `error`. No row's score exceeds `sum_bound`."""
    scales, sum_bound = own.scales, coarse_bound(np.array(sum_bound))
    if hosts[1:]:
        found = _guest_series(hosts, own, sum_bound)
    else:
        found = _guest_interpolation(hosts[0], own, error, sum_bound)
    if found is None:
        return None
    expansion, inputs = found

    def factors(run: slice) -> Integers:
        return scales.guest_factor.encode(expansion.guest_factors(inputs[run]) * weights[run, None])

    sigmoids = arithmetic.lattice.share(factors, scales.rows, expansion.terms)
    rest = scales.residual.encode(weights * (expansion.CONSTANT - targets))
    return Residuals(shares.add(sigmoids, rest))


def host_logistic(
    guest: Channel, own: Scores, arithmetic: Arithmetic | None, streams: list[ByteSource]
) -> Residuals | None:
    """Only the lead has `arithmetic`, and only a lone host has no `streams`."""
    scales = own.scales
    found = _host_series(guest, own) if streams else _host_interpolation(guest, own)
    if found is None:
        return None
    expansion, inputs = found
    if arithmetic is None:
        return _hand_over(guest, inputs, streams[0])
    if streams:
        inputs = shares.add(inputs, *_pads(streams, scales.rows))

    def factors(run: slice) -> Integers:
        return scales.host_factor.encode(expansion.host_factors(inputs[run]))

    return Residuals(arithmetic.lattice.share(factors, scales.rows, expansion.terms))


def _guest_interpolation(
    host: Channel, own: Scores, error: float, sum_bound: float
) -> _Expanded | None:
    theirs = host.receive(ScoreSpan).span
    if theirs and own.penalty_fits:
        span = telling_span(coarse_span(own.values), theirs)
        covered = Interpolation.covers(span, theirs)
        if _is_shorter(sum_bound, enough_terms(error, span, theirs) if covered else math.inf):
            return _guest_on_sum([host], own, sum_bound)
        if covered:
            expansion = Interpolation.within(error, span, theirs)
            host.send(Expansion(span, expansion.terms))
            return expansion, own.values
    host.send(Expansion(None))
    return None


def _host_interpolation(guest: Channel, own: Scores) -> _Expanded | None:
    span = coarse_span(own.values)
    guest.send(ScoreSpan(span if own.penalty_fits else None))
    agreed = guest.receive(Expansion, SumBound)
    if isinstance(agreed, SumBound):
        return _on_sum(own, agreed.bound)
    assert isinstance(agreed, Expansion)
    if agreed.span is None:
        return None
    fits = own.penalty_fits and Interpolation.covers(agreed.span, span)
    most = 1 + enough_terms(EXACT_ERROR, agreed.span, span)  # Two machines may round apart.
    require(fits and agreed.terms <= most, "an expansion that does not fit the scores")
    return Interpolation(agreed.span, span, agreed.terms), own.values


def _guest_series(hosts: list[Channel], own: Scores, sum_bound: float) -> _Expanded | None:
    offered = [_sigmoid_bound(own), *(host.receive(ScoreBound).bound for host in hosts)]
    bounds = [bound for bound in offered if bound is not None]
    bound = agreed_bound(bounds) if bounds == offered else math.inf
    terms = SineSeries(bound).terms if bound <= MAX_BOUND else math.inf
    if bounds == offered and _is_shorter(sum_bound, terms):
        return _guest_on_sum(hosts, own, sum_bound)
    for host in hosts:
        host.send(AgreedBound(bound if bound <= MAX_BOUND else None))
    if bound > MAX_BOUND:
        return None
    series = SineSeries(bound)
    return series, shares.add(series.phases(own.values), *_others_shares(hosts, own.scales.rows))


def _host_series(guest: Channel, own: Scores) -> _Expanded | None:
    guest.send(ScoreBound(_sigmoid_bound(own)))
    agreed = guest.receive(AgreedBound, SumBound)
    if isinstance(agreed, SumBound):
        return _on_sum(own, agreed.bound)
    assert isinstance(agreed, AgreedBound)
    if agreed.bound is None:
        return None
    series = SineSeries(agreed.bound)
    return series, series.phases(own.values)


def _is_shorter(sum_bound: float, terms: float) -> bool:
    """By enough to be worth telling the hosts that the scores cancel."""
    return sum_bound <= MAX_BOUND and 2 * SineSeries(sum_bound).terms < terms


def _guest_on_sum(hosts: list[Channel], own: Scores, bound: float) -> _Expanded:
    for host in hosts:
        host.send(SumBound(bound))
    series, phases = _on_sum(own, bound)
    return series, shares.add(phases, *_others_shares(hosts, own.scales.rows))


def _on_sum(own: Scores, bound: float) -> _Expanded:
    require(own.penalty_fits, "a bound for weights that are too large")
    series = SineSeries(bound)
    return series, series.phases(own.values, of_sum=True)


def guest_poisson(
    hosts: list[Channel],
    own: Scores,
    arithmetic: Arithmetic,
    targets: Matrix,
    exposures: Matrix,
    least_scale: float,
) -> Residuals | None:
    """The expected count is the product of every party's exp(score)."""
    scales = own.scales
    offered = [host.receive(RateBound).bits for host in hosts]
    bounds = [bits for bits in offered if bits is not None]
    bits, own = None, replace(own, values=own.values + np.log(exposures))
    if bounds == offered and _rate_bits(own) is not None:
        # Each host divides its factor by its bound, and the guest makes up for that.
        rates = np.ldexp(np.exp(own.values), sum(bounds))
        size = max(1.0, least_scale, _rms(rates) + _rms(targets))
        bits = math.ceil(math.log2(size)) if size <= 2**MAX_SCALE_BITS else None
    for host in hosts:
        host.send(RateBound(bits))
    if bits is None:
        return None
    factor = scales.rate.encode(np.ldexp(rates, -bits))
    expected = _product(arithmetic, scales, factor, _others_shares(hosts, scales.rows))
    observed = scales.residual.encode(np.ldexp(targets, -bits))
    return Residuals(shares.add(expected, -observed), 2.0**bits)


def host_poisson(
    guest: Channel, own: Scores, arithmetic: Arithmetic | None, streams: list[ByteSource]
) -> Residuals | None:
    scales, own_bits = own.scales, _rate_bits(own)
    guest.send(RateBound(own_bits))
    bits = guest.receive(RateBound).bits
    if bits is None or own_bits is None:
        return None
    factor = scales.rate.encode(np.ldexp(np.exp(own.values), -own_bits))
    if arithmetic is None:
        return _hand_over(guest, factor, streams[0], 2.0**bits)
    return Residuals(_product(arithmetic, scales, factor, _pads(streams, scales.rows)), 2.0**bits)


def _sigmoid_bound(own: Scores) -> float | None:
    return coarse_bound(own.values) if own.penalty_fits else None


def _rate_bits(own: Scores) -> int | None:
    greatest = float(own.values.max())
    if not greatest <= MAX_SCALE_BITS * math.log(2):
        return None
    # A step that overshoots makes one row's rate dwarf the rest. The gradient would be that row.
    if 1 / np.exp(2 * (own.values - greatest)).sum() > own.max_leverage:
        return None
    return math.ceil(max(0.0, greatest) / math.log(2))


def _product(
    arithmetic: Arithmetic, scales: Scales, own: Integers, others: list[Integers]
) -> Integers:
    """Shares of the guest's factor times the lead's, times the shared factor of each other host."""
    product = arithmetic.inner(own[:, None])
    for other in others:
        product = arithmetic.multiply(arithmetic.truncate(product, scales.rate.bits), other)
    return arithmetic.truncate(product, 2 * scales.rate.bits - scales.residual.bits)


def _hand_over(guest: Channel, terms: Integers, stream: ByteSource, scale: float = 1) -> Residuals:
    [pad] = _pads([stream], len(terms))
    guest.send(ScoreShare(shares.to_bytes(shares.add(terms, -pad))))
    return Residuals(None, scale)


def _others_shares(hosts: list[Channel], rows: int) -> list[Integers]:
    return [shares.from_bytes(host.receive(ScoreShare).share, rows) for host in hosts[1:]]


def _pads(streams: list[ByteSource], rows: int) -> list[Integers]:
    return [shares.uniform(rows, source=stream) for stream in streams]


def _rms(values: Matrix) -> float:
    return math.sqrt(np.square(values).mean())
