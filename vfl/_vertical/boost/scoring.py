"""Open to the guest each row's score under boosted trees, and no direction at any split.

A score is a sum of products, with a factor from each party (`boost/paths.py`). The guest and the
lead host multiply in the other hosts' factors as shares, and then take one row product.

Guest learns: the score.
Host learns:  which of its ids were scored, from the alignment.
Not covered:  the guest knows the leaf values, so a few trees' score shows the leaves, and so do
              many scores of one id. The guest and the lead together can read the others' factors.
"""

from collections.abc import Iterator

import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.boost.parts import SCORE, BoostGuestPart, Forest
from vfl._vertical.boost.paths import OwnRows, guest_factors, host_factors, term_count, terms_with
from vfl._vertical.boost.trees import Tree
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.host import HostJob
from vfl._vertical.mpc.host_streams import guest_arithmetic, host_arithmetic
from vfl_crypto import shares
from vfl_crypto.arithmetic import Arithmetic
from vfl_crypto.channel import Channel, require
from vfl_crypto.randomness import ByteSource
from vfl_crypto.shares import Integers, Share
from vfl_crypto.workers import even_slices

_FACTORS_IN_MEMORY = 1 << 20


class FactorShare(Share, tag="boost/factor-share/1"):
    """Other host to guest: its factors for a block of rows, less a stream that the lead has."""


class SumShare(Share, tag="boost/score-share/1"):
    """Lead to guest: its share of the scores of a block of rows."""


def guest_score(job: GuestJob, part: BoostGuestPart) -> Matrix:
    hosts, workers, forest = job.channels, job.workers, part.forest
    own, tick = forest.own_rows(job.columns, job.rows), job.progress.stage("Scoring")
    arithmetic, scores = guest_arithmetic(hosts, workers), np.zeros((own.count, forest.problems))
    for problem, trees, rows in blocks(forest, own):
        score = guest_share(hosts, arithmetic, trees, own.block(rows))
        if term_count(trees):
            leads = shares.from_bytes(hosts[0].receive(SumShare).share, len(score))
            score = shares.add(score, leads)
        scores[rows, problem] = SCORE.decode(score)
        tick((problem + rows.stop / own.count) / forest.problems)
    return np.asarray(part.unit * (scores + part.base) + part.shift)


def host_score(job: HostJob) -> None:
    guest, request, workers, forest = job.guest, job.request, job.workers, job.part.forest
    own = forest.own_rows(job.columns, job.rows)
    job.report_out_of_range()
    require(forest.party == 1 + request.position, "another position than in training")
    arithmetic, streams = host_arithmetic(guest, request.position, request.hosts, workers)
    for _, trees, rows in blocks(forest, own):
        if (share := host_share(guest, arithmetic, streams, trees, own.block(rows))) is not None:
            guest.send(SumShare(shares.to_bytes(share)))


def guest_share(
    hosts: list[Channel], arithmetic: Arithmetic, trees: list[Tree], rows: OwnRows
) -> Integers:
    """Of each row's score under those trees."""
    score, products = guest_factors(trees, rows, SCORE.bits)
    for party, host in enumerate(hosts[1:], 2):
        if terms := terms_with(trees, party):
            theirs = shares.from_bytes(host.receive(FactorShare).share, len(score), len(terms))
            products[:, terms] = arithmetic.multiply(products[:, terms], theirs)
    return shares.add(score, arithmetic.inner(products)) if products.shape[1] else score


def host_share(
    guest: Channel,
    arithmetic: Arithmetic | None,
    streams: list[ByteSource],
    trees: list[Tree],
    rows: OwnRows,
) -> Integers | None:
    """Only the lead gets one, and only if some host has a split."""
    factors = host_factors(trees, rows)
    if arithmetic is None:
        if terms := terms_with(trees, rows.party):
            pad = shares.uniform(len(factors), len(terms), source=streams[0])
            guest.send(FactorShare(shares.to_bytes(shares.add(factors[:, terms], -pad))))
        return None
    products = np.zeros_like(factors)
    for party, stream in enumerate(streams, 2):
        if terms := terms_with(trees, party):
            pad = shares.uniform(len(factors), len(terms), source=stream)
            products[:, terms] = arithmetic.multiply(products[:, terms], pad)
    if not factors.shape[1]:
        return None
    return shares.add(arithmetic.inner(factors), *(products * factors).T)


def blocks(forest: Forest, own: OwnRows) -> Iterator[tuple[int, list[Tree], slice]]:
    for problem, trees in enumerate(forest.by_problem()):
        most = max(1, _FACTORS_IN_MEMORY // max(1, term_count(trees)))
        for rows in even_slices(own.count, most):
            yield problem, trees, rows
