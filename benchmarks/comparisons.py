"""Comparison, rounding, lookups and histograms on shares. Run it on a quiet machine."""

import sys
import time

import numpy as np

from benchmarks.measuring import machine, measured
from vfl._base.leakage import declared
from vfl._session.session import open_session
from vfl._vertical.mpc.group import Group, Shared, Vote
from vfl._vertical.mpc.leakage import COMPARISONS
from vfl_crypto.fixed_point import FixedPoint

ROWS = int(sys.argv[1]) if sys.argv[1:] else 6000
CELLS, PLACES, SCORES = 1024, 6, FixedPoint(32, 64)


class Done(Vote, tag="benchmark/done/1"):
    pass


def compute(group):
    def timed(name, operation, *arguments):
        peer = group.peers[0]
        started, before = time.process_time(), peer.bytes_sent + peer.bytes_received
        group.unanimous(Done(yes=True))
        result = operation(*arguments)
        group.unanimous(Done(yes=True))
        if group.is_guest:
            megabytes = (peer.bytes_sent + peer.bytes_received - before) / 1e6
            print(f"{name}: {time.process_time() - started:.2f} CPU s, {megabytes:.2f} MB")
        return result

    scores = group.sum(np.random.default_rng(group.party).normal(size=ROWS), SCORES)
    timed("Base OTs, and rounding one row", group.rounded, scores[:1], PLACES, SCORES.limit)
    timed("Signs", group.non_negative, scores, SCORES.limit)
    steps = timed("Rounding", group.rounded, scores, PLACES, SCORES.limit)
    steps = timed("Clipping those", group.clipped, steps, -8, 8 - 2**-PLACES, SCORES.limit)
    index = Shared(steps.share, 0) + group.from_guest(CELLS // 2, FixedPoint(0, CELLS))
    timed("Lookup", group.lookup, index, np.ones((CELLS, 2)), SCORES)
    timed("Histogram", group.histogram, index, CELLS, np.ones((ROWS, 2)))


def host(guest):
    guest.declare({Done, *declared([COMPARISONS], "guest")})
    compute(Group.at_host(guest, 0, 1, session.workers))


print(f"{machine()}, {ROWS:,} rows")
with measured() as cost, open_session("guest", 1) as session:
    lead = session.start_local("host", host)
    lead.declare({Done, *declared([COMPARISONS], "host")})
    compute(Group.at_guest([lead], session.workers))
print(f"Peak memory: {cost.peak_bytes / 1e6:.0f} MB")
