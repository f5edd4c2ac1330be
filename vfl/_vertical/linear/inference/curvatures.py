"""Give the guest and the lead host shares of every row's weight in the Hessian.

That is 4 p (1 - p) for classes, and the expected count for counts, scaled to at most 1.

Guest learns: a coarse bound on each host's scores.
Host learns:  for classes, the range of the series, which is a coarse bound on the scores.
Not covered:  the guest and the lead host together can read the other hosts' scores.
"""

import math
from dataclasses import dataclass

import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.errors import SharedError
from vfl._vertical.linear.inference.exposed_rows import Flags
from vfl._vertical.linear.inference.scales import FACTOR, HessianScales
from vfl._vertical.linear.residuals import MAX_SCALE_BITS, AgreedBound, RateBound, ScoreBound
from vfl._vertical.mpc.group import Group
from vfl._vertical.mpc.sigmoid import MAX_BOUND, SlopeSeries, coarse_bound
from vfl_crypto import shares
from vfl_crypto.channel import Channel, require
from vfl_crypto.shares import Integers

_TOO_LARGE = (
    "The parties' own terms of the scores are too large for a summary. Either two parties hold "
    "nearly the same column, with huge weights of opposite signs: leave it out at one. Or columns "
    "have extreme values: clip them. Or else raise the penalty. Then fit again."
)


@dataclass(frozen=True, repr=False)
class Curvatures:
    share: Integers | None
    """None at a host that is not the lead."""
    scale: float = 1.0
    """What they were divided by, which only the guest knows."""
    error: float = 0.0


def constant(pool: Group, scales: HessianScales) -> Curvatures:
    """For least squares."""
    return Curvatures(scales.curvature.encode(np.full(scales.rows, pool.is_guest)))


def guest_logistic(hosts: list[Channel], pool: Group, scores: Matrix, kept: Flags) -> Curvatures:
    """Rows that are not `kept` get no weight, and the hosts cannot tell which they are."""
    offered = [host.receive(ScoreBound).bound or math.inf for host in hosts]
    bound = SlopeSeries.bound_for([coarse_bound(scores), *offered])
    if not bound <= MAX_BOUND:
        raise SharedError(_TOO_LARGE)
    for host in hosts:
        host.send(AgreedBound(bound))
    return _slopes(pool, SlopeSeries(bound), scores, kept)


def host_logistic(guest: Channel, pool: Group, scores: Matrix) -> Curvatures:
    guest.send(ScoreBound(coarse_bound(scores)))
    bound = guest.receive(AgreedBound).bound
    require(bound, "no bound")
    assert bound is not None
    return _slopes(pool, SlopeSeries(bound), scores, np.ones(len(scores), bool))


def guest_poisson(hosts: list[Channel], pool: Group, scores: Matrix) -> Curvatures:
    offered = [host.receive(RateBound).bits for host in hosts]
    require(None not in offered, "no bound")
    # Each host divides its factor by its bound, and the guest makes up for that.
    scores = scores + math.log(2) * sum(bits or 0 for bits in offered)
    bits = _bits_above(scores)
    share = _product(pool, np.ldexp(np.exp(scores), -bits))
    return Curvatures(share, 2.0**bits, 2.0**-FACTOR.bits)


def host_poisson(guest: Channel, pool: Group, scores: Matrix) -> Curvatures:
    bits = _bits_above(scores)
    guest.send(RateBound(bits))
    return Curvatures(_product(pool, np.ldexp(np.exp(scores), -bits)))


def _slopes(pool: Group, series: SlopeSeries, scores: Matrix, kept: Flags) -> Curvatures:
    phases = pool.total(series.phases(scores))
    if pool.arithmetic is None:
        return Curvatures(None)
    expand = series.guest_factors if pool.is_guest else series.host_factors
    products = pool.arithmetic.lattice.share(
        lambda run: FACTOR.encode(expand(phases[run]) * kept[run, None]), len(scores), series.terms
    )
    return Curvatures(_rescaled(pool, products), error=series.ERROR)


def _product(pool: Group, factors: Matrix) -> Integers | None:
    own = FACTOR.encode(factors)[:, None]
    others = pool.of_other_hosts(own, [1] * pool.other_hosts)
    if pool.arithmetic is None:
        return None
    products = pool.arithmetic.inner(own)
    for other in others:
        rounded = pool.arithmetic.truncate(products, FACTOR.bits)
        products = pool.arithmetic.multiply(rounded, other[:, 0])
    return _rescaled(pool, products)


def _rescaled(pool: Group, products: Integers) -> Integers:
    assert pool.arithmetic is not None
    spare = 2 * FACTOR.bits - HessianScales(len(products)).curvature.bits
    return pool.arithmetic.truncate(shares.add(products), spare)


def _bits_above(scores: Matrix) -> int:
    bits = math.ceil(max(0.0, float(scores.max())) / math.log(2))
    if bits > MAX_SCALE_BITS:
        raise SharedError(_TOO_LARGE)
    return bits
