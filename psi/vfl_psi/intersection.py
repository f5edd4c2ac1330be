"""Find the ids that a guest and all its hosts hold. Parties are assumed to follow the protocol.

Guest learns: which of its ids each host holds.
Host learns:  how many ids it shares with the guest, and which ids all parties share. By
              oblivious transfer, a job's only host sees those as it counts, even if it refuses.
Not covered:  a party that lists guessed ids finds out which of them the other holds.

The host counts the matches before the guest learns any, so it can refuse a small intersection.
Set sizes are public, and exchanged by the caller. They decide the route that the guest takes with
each host, unless that host's table is prepared, which opens more: see `prepared`. Ids are distinct
within a party.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from vfl_crypto import randomness
from vfl_crypto.channel import Channel, require
from vfl_crypto.workers import Tick, Workers, no_tick
from vfl_psi import diffie_hellman, prepared
from vfl_psi.diffie_hellman import Confirmed, Rows, order_digest
from vfl_psi.kkrt import matching
from vfl_psi.prepared import GuestHalf, HostHalf, Keeper
from vfl_psi.routes import split_tick

TRANSFERS_FROM = 2048
"""Ids of both parties together. Below this, the transfers' set-up leaves little to gain."""
_TRANSFERS_A_LOOK_UP = 50
"""About how many of a host's ids the transfers get through while one id is looked up."""


def uses_transfers(guest_size: int, host_size: int) -> bool:
    return guest_size + host_size >= TRANSFERS_FROM


def is_worth_looking_up(guest_size: int, host_size: int) -> bool:
    """For a guest with many ids for a prepared table, fresh keys are the faster too."""
    return guest_size < TRANSFERS_FROM or guest_size * _TRANSFERS_A_LOOK_UP <= host_size


def guest_intersect(
    hosts: Sequence[Channel],
    host_sizes: Sequence[int],
    ids: Sequence[bytes],
    workers: Workers,
    tick: Tick = no_tick,
    keepers: Sequence[Keeper[GuestHalf] | None] = (),
) -> Rows:
    """Return the positions in `ids` of the shared ids, in the agreed order.

    `keepers` has the guest's half for each host whose table is prepared, and None for the others.
    """
    by_transfers = functools.partial(matching.guest_match, shuffled=len(hosts) > 1)
    ticks, matches = split_tick(tick, [len(ids) + size for size in host_sizes]), []
    keepers = keepers or [None] * len(hosts)
    for host, size, part, keeper in zip(hosts, host_sizes, ticks, keepers, strict=True):
        match = by_transfers if uses_transfers(len(ids), size) else diffie_hellman.guest_match
        if keeper:
            match = functools.partial(prepared.guest_match, keeper=keeper)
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
    keeper: Keeper[HostHalf] | None = None,
) -> Rows:
    """Return the positions in `ids` of the shared ids, in the agreed order.

    Either approval may raise. The number of matches comes while the guest knows none of them,
    and the shared rows before they are confirmed. `keeper` is for a prepared table.
    """
    transfers = uses_transfers(guest_size, len(ids))
    match = matching.host_match if transfers else diffie_hellman.host_match
    if keeper:
        match = functools.partial(prepared.host_match, keeper=keeper)
    selected = match(guest, guest_size, ids, workers, approve_matches)
    digest = order_digest(ids, selected.rows)
    require(selected.digest == digest, "a list of shared ids that does not match")
    approve_rows(selected.rows)
    guest.send(Confirmed())
    return selected.rows
