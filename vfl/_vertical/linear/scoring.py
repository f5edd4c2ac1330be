"""Score rows: open to the guest the hosts' joint term of each score, but no one host's part."""

import numpy as np

from vfl._base.arrays import Matrix
from vfl._vertical.job.guest import GuestJob
from vfl._vertical.job.handshake import MAX_HOSTS
from vfl._vertical.job.host import HostJob
from vfl._vertical.linear.parts import GuestPart
from vfl_crypto import shares
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Share

_LARGEST_LOG_COUNT = 100.0
_MAX_TERM = 1e9
_TERM = FixedPoint(bits=24, limit=_MAX_TERM)
_TOTAL = FixedPoint(_TERM.bits, MAX_HOSTS * _TERM.limit)


class ScoreTerms(Share, tag="score/terms/1"):
    """Lead host to guest: its share of the hosts' joint term, for one output."""


def guest_score(job: GuestJob, part: GuestPart) -> Matrix:
    terms = np.column_stack(guest_sum_terms(job, part.outputs))
    scores = part.intercept + part.linear.scores(job.columns, job.rows) + part.unit * terms
    if part.algorithm == "poisson":
        job.out_of_range |= (scores > _LARGEST_LOG_COUNT).any(axis=1)
    return np.asarray(scores)


def host_score(job: HostJob) -> None:
    terms = job.part.terms(job.columns, job.rows)
    job.out_of_range |= ~np.all(np.abs(terms) <= _MAX_TERM, axis=1)
    job.report_out_of_range()
    host_add_terms(job, terms)


def guest_sum_terms(job: GuestJob, outputs: int) -> list[Matrix]:
    """The hosts' joint terms, or zero in the rows that are out of range."""
    group, nothing = job.group(), np.zeros((len(job.rows), outputs))
    totals = group.reveal_encoded(group.sum(nothing, _TERM), ScoreTerms)
    return list(_TOTAL.decode(np.where(job.out_of_range, 0, totals.T)))


def host_add_terms(job: HostJob, scores: Matrix) -> None:
    out_of_range = job.out_of_range
    # Any stand-in that the guest could guess would open the other hosts' part of the joint term.
    terms = shares.uniform(*scores.shape)
    terms[~out_of_range] = _TERM.encode(scores[~out_of_range])
    group = job.group()
    group.reveal_encoded(group.sum_encoded(terms, _TERM.bits), ScoreTerms)
