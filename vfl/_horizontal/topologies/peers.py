"""Runs the nodes of a graph in this process, each in a thread with channels to its neighbours."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from threadpoolctl import threadpool_limits

from vfl._horizontal.topologies.graphs import Adjacency
from vfl._horizontal.topologies.leakage import GOSSIP
from vfl._horizontal.topologies.mixing import Neighbours
from vfl._net.memory import Mailbox, linked_pair
from vfl._session.recording import current_starters
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import Channel

Role = Callable[[Neighbours], Iterator[bytes]]
"""It yields what is to be measured. Nothing goes back to it."""


@contextlib.contextmanager
def running_peers(roles: Mapping[str, Role], linked: Adjacency) -> Iterator[list[Mailbox]]:
    """Give what each role yields. Stop all at the first failure, and raise that failure."""
    alarm, names = Alarm(), list(roles)
    recorders = [[start(name) for start in current_starters()] for name in names]
    nodes = [Neighbours(place, {}) for place in range(len(names))]
    for one, other in np.argwhere(np.triu(linked)).tolist():
        near, far = linked_pair(alarm)
        nodes[one].channels[other] = Channel(near, names[other], recorders[one])
        nodes[other].channels[one] = Channel(far, names[one], recorders[other])
    for node in nodes:
        for channel in node.channels.values():
            channel.declare(GOSSIP.both_ways)
    # With room for one, no node gets far ahead of the measuring and fills the memory.
    outboxes = [Mailbox(alarm, 1) for _ in names]

    def run(place: int) -> None:
        try:
            for measured in roles[names[place]](nodes[place]):
                outboxes[place].put(measured)
        except BaseException as error:
            alarm.trip(error)

    with threadpool_limits(1, user_api="blas"), contextlib.ExitStack() as threads:
        try:
            for place, name in enumerate(names):
                thread = threading.Thread(target=run, args=[place], name=f"vfl-{name}", daemon=True)
                thread.start()
                threads.callback(thread.join)
            yield outboxes
        except BaseException as error:
            alarm.trip(error)
    alarm.check()
