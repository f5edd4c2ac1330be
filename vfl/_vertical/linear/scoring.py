"""Open to the guest which rows a host cannot score, and the hosts' joint term of each score.

Guest learns: the shared rows in which each host has a value far outside its range in training.
              For each row and problem, the joint term, but no single host's part of it.
              A row that some host cannot score opens to noise.
Host learns:  which of its ids were scored, from the alignment.
Not covered:  scoring the same ids under many models reveals the host's columns.
"""

import numpy as np

from vfl._base.arrays import Mask, Matrix
from vfl._vertical.job.handshake import MAX_HOSTS, Request
from vfl._vertical.mpc.host_streams import cancelling_mask, guest_relay_keys, host_streams
from vfl_crypto import shares
from vfl_crypto.channel import Channel, Message, pack_bits, unpack_bits
from vfl_crypto.fixed_point import FixedPoint
from vfl_crypto.shares import Share

MAX_TERM = 1e9
_TERM = FixedPoint(bits=24, limit=MAX_TERM)
_TOTAL = FixedPoint(_TERM.bits, MAX_HOSTS * _TERM.limit)


class ScoreTerms(Share, tag="score/terms/1"):
    """Host to guest: one problem's terms, under masks that cancel over all hosts."""


class OutOfRange(Message, tag="score/out-of-range/1"):
    """Host to guest, before any model's scores: a bit for each row."""

    rows: bytes


def guest_out_of_range(hosts: list[Channel], rows: int) -> Mask:
    each = [unpack_bits(host.receive(OutOfRange).rows, rows) for host in hosts]
    return np.asarray(np.any(each, axis=0))


def host_out_of_range(guest: Channel, out_of_range: Mask) -> None:
    guest.send(OutOfRange(pack_bits(out_of_range)))


def guest_score(hosts: list[Channel], out_of_range: Mask, problems: int) -> list[Matrix]:
    """Zero for the rows that are out of range."""
    guest_relay_keys(hosts)
    rows, totals = len(out_of_range), []
    for _ in range(problems):
        each = [shares.from_bytes(host.receive(ScoreTerms).share, rows) for host in hosts]
        totals.append(_TOTAL.decode(np.where(out_of_range, 0, shares.add(*each))))
    return totals


def host_score(guest: Channel, request: Request, scores: Matrix, out_of_range: Mask) -> None:
    # Any stand-in that the guest could guess would open the other hosts' part of the joint term.
    terms = shares.uniform(*scores.shape)
    terms[~out_of_range] = _TERM.encode(scores[~out_of_range])
    streams = host_streams(guest, request.position, request.hosts)
    masks = cancelling_mask(request.position, streams, *terms.shape)
    shares.send_columns(guest, ScoreTerms, shares.add(terms, masks))
