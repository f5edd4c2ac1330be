"""Turn the parties' scores into shares of every row's residual, held by the guest and lead host."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.linear.scales import Scales
from vfl._vertical.mpc.group import Group, Series, Shared
from vfl._vertical.mpc.interpolation import Interpolation, coarse_span, enough_terms, telling_span
from vfl._vertical.mpc.sigmoid import EXACT_ERROR, MAX_BOUND, SineSeries, coarse_bound
from vfl_crypto.channel import Channel, Message, require

MAX_SCALE_BITS = 18
"""Rates that may pass 2**18 times the mean leave too few binary places for the others."""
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


@dataclass(frozen=True, repr=False)
class Residuals:
    values: Shared
    scale: float = 1.0
    """What they were divided by, to bring their root mean square below 1."""


@dataclass(frozen=True, repr=False)
class Scores:
    """One party's, at the weights of a pass."""

    values: Matrix
    penalty_fits: bool
    scales: Scales
    max_leverage: float


def logistic(
    group: Group,
    own: Scores,
    targets: Matrix | float = 0.0,
    weights: Matrix | float = 1.0,
    error: float = EXACT_ERROR,
    sum_bound: float = math.inf,
) -> Residuals | None:
    """A host passes only its scores. None says that the pass is called off.

    With one host, each sigmoid may be off by `error`. No row's score exceeds `sum_bound`.
    """
    scales, sum_bound = own.scales, coarse_bound(np.array(sum_bound))
    series: Series | None
    if group.other_hosts:
        series = _sine_series(group, own, sum_bound)
    elif group.is_guest:
        series = _guest_interpolation(group.peers[0], own, error, sum_bound)
    else:
        series = _host_interpolation(group.peers[0], own)
    if series is None:
        return None
    sigmoids = group.series(own.values, series, scales.guest_factor, scales.host_factor, weights)
    return Residuals(sigmoids - group.from_guest(weights * targets, scales.residual))


def _guest_interpolation(
    host: Channel, own: Scores, error: float, sum_bound: float
) -> Series | None:
    theirs = host.receive(ScoreSpan).span
    if theirs and own.penalty_fits:
        span = telling_span(coarse_span(own.values), theirs)
        covered = Interpolation.covers(span, theirs)
        if _is_shorter(sum_bound, enough_terms(error, span, theirs) if covered else math.inf):
            host.send(SumBound(sum_bound))
            return _on_sum(own, sum_bound)
        if covered:
            expansion = Interpolation.within(error, span, theirs)
            host.send(Expansion(span, expansion.terms))
            return expansion
    host.send(Expansion(None))
    return None


def _host_interpolation(guest: Channel, own: Scores) -> Series | None:
    span = coarse_span(own.values)
    guest.send(ScoreSpan(span if own.penalty_fits else None))
    agreed = guest.receive(Expansion, SumBound)
    if isinstance(agreed, SumBound):
        return _on_sum(own, agreed.bound)
    assert isinstance(agreed, Expansion)
    if agreed.span is None:
        return None
    fits = own.penalty_fits and Interpolation.covers(agreed.span, span)
    most = 1 + enough_terms(EXACT_ERROR, agreed.span, span)  # Two computers may round apart.
    require(fits and agreed.terms <= most, "an expansion that does not fit the scores")
    return Interpolation(agreed.span, span, agreed.terms)


def _sine_series(group: Group, own: Scores, sum_bound: float) -> SineSeries | None:
    def decide(offers: list[ScoreBound]) -> AgreedBound | SumBound:
        bounds = [offer.bound for offer in offers if offer.bound is not None]
        if len(bounds) < len(offers):
            return AgreedBound(None)
        bound = SineSeries.bound_for(bounds)
        if _is_shorter(sum_bound, SineSeries(bound).terms if bound <= MAX_BOUND else math.inf):
            return SumBound(sum_bound)
        return AgreedBound(bound if bound <= MAX_BOUND else None)

    offer = ScoreBound(coarse_bound(own.values) if own.penalty_fits else None)
    agreed = group.agree(offer, decide, AgreedBound, SumBound)
    if isinstance(agreed, SumBound):
        return _on_sum(own, agreed.bound)
    assert isinstance(agreed, AgreedBound)
    return None if agreed.bound is None else SineSeries(agreed.bound)


def _is_shorter(sum_bound: float, terms: float) -> bool:
    """By enough to be worth telling the hosts that the scores cancel."""
    return sum_bound <= MAX_BOUND and 2 * SineSeries(sum_bound).terms < terms


def _on_sum(own: Scores, bound: float) -> SineSeries:
    require(own.penalty_fits, "a bound for weights that are too large")
    return SineSeries(bound, of_sum=True)


def guest_poisson(
    group: Group, own: Scores, targets: Matrix, exposures: Matrix, least_scale: float
) -> Residuals | None:
    offered = [host.receive(RateBound).bits for host in group.peers]
    bounds = [bits for bits in offered if bits is not None]
    bits, own = None, replace(own, values=own.values + np.log(exposures))
    if bounds == offered and _rate_bits(own) is not None:
        # Each host divides its factor by its bound, and the guest makes up for that.
        rates = np.ldexp(np.exp(own.values), sum(bounds))
        size = max(1.0, least_scale, _rms(rates) + _rms(targets))
        bits = math.ceil(math.log2(size)) if size <= 2**MAX_SCALE_BITS else None
    for host in group.peers:
        host.send(RateBound(bits))
    if bits is None:
        return None
    return _poisson(group, own.scales, np.ldexp(rates, -bits), targets, 2.0**bits)


def host_poisson(group: Group, own: Scores) -> Residuals | None:
    [guest], own_bits = group.peers, _rate_bits(own)
    guest.send(RateBound(own_bits))
    bits = guest.receive(RateBound).bits
    if bits is None or own_bits is None:
        return None
    return _poisson(group, own.scales, np.ldexp(np.exp(own.values), -own_bits), 0.0, 2.0**bits)


def _poisson(
    group: Group, scales: Scales, factors: Matrix, targets: Matrix | float, size: float
) -> Residuals:
    """The expected count is the product of every party's exp(score)."""
    expected = group.truncate(group.product(factors, scales.rate), scales.residual.bits)
    return Residuals(expected - group.from_guest(targets / size, scales.residual), size)


def _rate_bits(own: Scores) -> int | None:
    greatest = float(own.values.max())
    if not greatest <= MAX_SCALE_BITS * math.log(2):
        return None
    # A step that overshoots makes one row's rate dwarf the rest. The gradient would be that row.
    if 1 / np.exp(2 * (own.values - greatest)).sum() > own.max_leverage:
        return None
    return math.ceil(max(0.0, greatest) / math.log(2))


def _rms(values: Matrix) -> float:
    return math.sqrt(np.square(values).mean())
