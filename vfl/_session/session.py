"""The connections, workers and first failure of what one call runs in the driving process."""

import contextlib
import numbers
import threading
from collections.abc import Callable, Iterator

import loky
from threadpoolctl import threadpool_limits

from vfl._base.errors import InputError
from vfl._base.progress import Progress
from vfl._data.party import Party
from vfl._net.cluster.pools import WorkerPools
from vfl._net.memory import linked_pair
from vfl._session.recording import current_starters
from vfl._session.remote import RemoteParty
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import Channel, Link
from vfl_crypto.workers import Workers


class Session:
    """The driver's role runs in the calling thread, and each other local party's in its own."""

    def __init__(
        self,
        driver: str,
        alarm: Alarm,
        pools: WorkerPools,
        progress: Progress,
        outer: "Session | None" = None,
    ) -> None:
        self.pools = pools
        self.workers = pools.at(None)
        """The driver's."""
        self.progress = progress
        self.outer = outer
        self._driver = driver
        self._alarm = alarm
        self._endings = contextlib.ExitStack()
        self._links: dict[str, Link] = {}
        self._recorders = [start(driver) for start in current_starters()]

    def workers_of(self, party: Party) -> Workers:
        return self.pools.at(party._cluster)

    def start_local(self, name: str, role: Callable[[Channel], object]) -> Channel:
        """Run another party's role in a thread, and return the driver's channel to it."""
        near, far = linked_pair(self._alarm)
        channel = Channel(far, self._driver, [start(name) for start in current_starters()])

        def run() -> None:
            try:
                role(channel)
            except BaseException as error:
                self._alarm.trip(error)

        thread = threading.Thread(target=run, name=f"vfl-{name}", daemon=True)
        thread.start()
        self._endings.callback(thread.join)
        return Channel(near, name, self._recorders)

    def dial(self, party: RemoteParty, *, dispensable: bool = False) -> Channel:
        """Losing a `dispensable` party fails the calls on its channel, and not the session."""
        from vfl._net.grpc_link import dial  # Local jobs need not load gRPC.

        if self.outer:
            return Channel(self.outer._links[party.name], party.name, self._recorders)
        alarm = Alarm(self._alarm) if dispensable else self._alarm
        link = self._endings.enter_context(dial(*party._credentials(), alarm))
        self._links[party.name] = link
        return Channel(link, party.name, self._recorders)

    @contextlib.contextmanager
    def running(self) -> Iterator["Session"]:
        """Stop every party at the first failure, and raise that failure."""
        with self._endings:
            try:
                yield self
            except BaseException as error:
                self._alarm.trip(error)
        self._alarm.check()


@contextlib.contextmanager
def open_session(
    driver: str, n_jobs: int | None = None, *, verbose: bool = False, outer: Session | None = None
) -> Iterator[Session]:
    """Within an `outer` session, it uses that one's connections and workers, and fails with it."""
    with contextlib.ExitStack() as stack:
        if outer:
            alarm, pools = outer._alarm, outer.pools
        else:
            alarm = Alarm()
            # The matrices are small, and idle BLAS threads would spin on the workers' cores.
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            pools = stack.enter_context(WorkerPools(process_count(n_jobs), alarm))
        progress = stack.enter_context(Progress(shown=verbose and not outer))
        with Session(driver, alarm, pools, progress, outer).running() as session:
            yield session


def process_count(n_jobs: int | None) -> int:
    cores = int(loky.cpu_count())
    if n_jobs is None:
        return cores
    if not isinstance(n_jobs, numbers.Integral) or n_jobs == 0:
        raise InputError("n_jobs must be a number of processes, or None or -1 for all cores.")
    return int(n_jobs) if n_jobs > 0 else max(1, cores + 1 + int(n_jobs))
