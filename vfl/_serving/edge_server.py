"""Offers an edge of a hierarchy to one trusted cloud."""

import sys
import threading
import time

from vfl._base.errors import Error, InputError, SharedError
from vfl._horizontal.membership import Join
from vfl._horizontal.neural.agreement import Agreement
from vfl._horizontal.neural.estimator import Clients
from vfl._horizontal.topologies.edge import Edge
from vfl._horizontal.topologies.hierarchy import Hierarchy
from vfl._net.home import Home, check_address, check_name
from vfl_crypto.alarm import POLL_SECONDS


def serve_edge(hierarchy: Hierarchy, clients: Clients, *, table: str, listen: str) -> Hierarchy:
    """Be an edge server for one job of a remote cloud, and return `hierarchy` fitted.

    The cloud sets the initial weights. The result has `edge_history_`, and no `history_`.

    Parameters
    ----------
    hierarchy
        A `Hierarchy` with the same module, loss and settings as the cloud's. Its
        `unsafe_share_models` speaks for the clients in this process.
    clients
        This edge's clients, as `Federation.fit` takes them.
    table, listen
        The name that the cloud passes to `vfl.connect`, and the HOST:PORT to listen on.
    """
    from vfl._serving.server import Server  # Local jobs need not load gRPC.

    if not isinstance(hierarchy, Hierarchy):
        raise InputError(f"serve_edge needs a Hierarchy, not {type(hierarchy).__name__}.")
    check_name(table, "table")
    check_address(listen)
    home, taken = Home.locate(), threading.Lock()
    name, agreement = home.identity().name, Agreement()

    def learner(join: Join) -> Edge:
        if join.aggregation != hierarchy.aggregation:
            raise SharedError(f"Its edge takes only aggregation={hierarchy.aggregation!r}.")
        agreement.require(edge.rounds.trainer, join.announced)
        # The edge's rounds and ledgers belong to its first job.
        if not taken.acquire(blocking=False):
            raise SharedError("Its edge is already in a job.")
        return edge

    with hierarchy._as_edge(name, clients, home) as edge:
        with Server(home, {table: learner}, listen, max_jobs=2, n_jobs=hierarchy.n_jobs) as server:
            offered = f"{table} ({len(clients):,} clients)"
            print(f"{name} serves {offered} on {server.address}", file=sys.stderr)
            try:
                while not ((taken.locked() or agreement.refusal) and server.is_idle):
                    time.sleep(POLL_SECONDS)
            finally:
                edge.stopped.trip(SharedError("Its server is shutting down."))
        if not edge.finished:
            unfinished = Error("The cloud's job ended unfinished. log.jsonl has the reason.")
            raise agreement.refusal or unfinished
    return hierarchy
