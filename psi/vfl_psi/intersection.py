"""Find the ids that a guest and all its hosts hold. Parties are assumed to follow the protocol.

Guest learns: which of its ids each host holds.
Host learns:  how many ids it shares with the guest, and which ids all parties share. By
              oblivious transfer, a job's only host sees those as it counts, even if it refuses.
Not covered:  a party that lists guessed ids finds out which of them the other holds.

The host counts the matches before the guest learns any, so it can refuse a small intersection.
Set sizes are public, and exchanged by the caller. They decide the route that the guest takes with
each host. Ids are distinct within a party.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from vfl_crypto import randomness
from vfl_crypto.channel import Channel, require
from vfl_crypto.workers import Tick, Workers, no_tick
from vfl_psi import diffie_hellman
from vfl_psi.diffie_hellman import Confirmed, Rows, order_digest
from vfl_psi.ot import matching
from vfl_psi.routes import split_tick

TRANSFERS_FROM = 2048
"""Ids of both parties together. Below this, the transfers' set-up leaves little to gain."""


def uses_transfers(guest_size: int, host_size: int) -> bool:
    return guest_size + host_size >= TRANSFERS_FROM


def guest_intersect(
    hosts: Sequence[Channel],
    host_sizes: Sequence[int],
    ids: Sequence[bytes],
    workers: Workers,
    tick: Tick = no_tick,
) -> Rows:
    """Return the positions in `ids` of the shared ids, in the agreed order."""
    by_transfers = functools.partial(matching.guest_match, shuffled=len(hosts) > 1)
    ticks, matches = split_tick(tick, [len(ids) + size for size in host_sizes]), []
    for host, size, part in zip(hosts, host_sizes, ticks, strict=True):
        match = by_transfers if uses_transfers(len(ids), size) else diffie_hellman.guest_match
        matches.append(match(host, size, ids, workers, part))

    shared = np.flatnonzero(np.all([matched.held for matched in matches], axis=0))
    shared = shared[randomness.permutation(len(shared))]
    digest = order_digest(ids, shared)
    for matched in matches:
        matched.select(shared, digest)
    for host in hosts:
        host.receive(Confirmed)
    return shared


def host_intersect(
    guest: Channel,
    guest_size: int,
    ids: Sequence[bytes],
    workers: Workers,
    approve_matches: Callable[[int], None] = lambda count: None,
    approve_rows: Callable[[Rows], None] = lambda rows: None,
) -> Rows:
    """Return the positions in `ids` of the shared ids, in the agreed order.

    Either approval may raise. The number of matches comes while the guest knows none of them,
    and the shared rows before they are confirmed.
    """
    transfers = uses_transfers(guest_size, len(ids))
    match = matching.host_match if transfers else diffie_hellman.host_match
    selected = match(guest, guest_size, ids, workers, approve_matches)
    digest = order_digest(ids, selected.rows)
    require(selected.digest == digest, "a list of shared ids that does not match")
    approve_rows(selected.rows)
    guest.send(Confirmed())
    return selected.rows
