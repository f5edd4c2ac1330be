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
from vfl._vertical.mpc.group import LEAD, Group, Shared
from vfl_crypto.channel import require
from vfl_crypto.shares import Share
from vfl_crypto.workers import Tick, even_slices, no_tick

_FACTORS_IN_MEMORY = 1 << 20


class SumShare(Share, tag="boost/score-share/1"):
    """Lead to guest: its share of the scores of a block of rows."""


def guest_score(job: GuestJob, part: BoostGuestPart) -> Matrix:
    own, tick = part.forest.own_rows(job.columns, job.rows), job.progress.stage("Scoring")
    scores = revealed_scores(Group.at_guest(job.channels, job.workers), part.forest, own, tick)
    return np.asarray(part.unit * (scores + part.base) + part.shift)


def host_score(job: HostJob) -> None:
    guest, request, workers, forest = job.guest, job.request, job.workers, job.part.forest
    own = forest.own_rows(job.columns, job.rows)
    job.report_out_of_range()
    require(forest.party == 1 + request.position, "another position than in training")
    revealed_scores(Group.at_host(guest, request.position, request.hosts, workers), forest, own)


def revealed_scores(group: Group, forest: Forest, own: OwnRows, tick: Tick = no_tick) -> Matrix:
    scores = np.zeros((own.count, forest.outputs))
    for output, trees, rows in blocks(forest, own):
        score = shared_scores(group, trees, own.block(rows))
        if term_count(trees):
            scores[rows, output] = group.reveal(score, SCORE.limit, SumShare)
        else:
            scores[rows, output] = SCORE.decode(score.share)
        tick((output + rows.stop / own.count) / forest.outputs)
    return scores


def shared_scores(group: Group, trees: list[Tree], rows: OwnRows) -> Shared:
    """If no host has a split, the guest's share is the whole score."""
    if group.is_guest:
        score, own = guest_factors(trees, rows, SCORE.bits)
    else:
        score, own = np.zeros(rows.count, np.int64), host_factors(trees, rows)
    products = own if group.is_guest else np.zeros_like(own)
    for host in group.other_hosts:
        if terms := terms_with(trees, host):
            # As one column, since a message for each term would dwarf a single row's factors.
            theirs = group.from_other_host(host, own[:, terms].ravel(), 0).reshape(-1, len(terms))
            products[:, terms] = group.multiply(
                Shared(products[:, terms], SCORE.bits), theirs
            ).share
    result = Shared(score, SCORE.bits)
    if group.party == LEAD:  # Its factors are 0 or 1, so they weigh its own share as they are.
        result += Shared(products * own, SCORE.bits).sum(axis=1)
    return result + group.inner(own, SCORE.bits) if own.shape[1] else result


def blocks(forest: Forest, own: OwnRows) -> Iterator[tuple[int, list[Tree], slice]]:
    for output, trees in enumerate(forest.by_output()):
        most = max(1, _FACTORS_IN_MEMORY // max(1, term_count(trees)))
        for rows in even_slices(own.count, most):
            yield output, trees, rows
