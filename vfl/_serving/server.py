"""Serves tables to trusted guests. One job's failure never touches another, or the server."""

import sys
import threading
import traceback
import warnings
from typing import Self

from threadpoolctl import threadpool_limits

from vfl._errors import DataWarning, Error, SharedError
from vfl._job import process_count
from vfl._party import Party
from vfl._serving.job_log import Event, JobLog
from vfl._serving.part_store import PartStore
from vfl._serving.policy import Policy, Refusal
from vfl._serving.served_job import ServedJob
from vfl._transport.frames import FrameLink, PeerError, public_reason
from vfl._transport.grpc_link import Listener
from vfl._trust.home import Home
from vfl._vertical.hosting import host_job
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import Channel
from vfl_crypto.workers import Workers

_SHUTDOWN_SECONDS = 10


class Server:
    def __init__(
        self, home: Home, tables: dict[str, Party], address: str, max_jobs: int, n_jobs: int | None
    ) -> None:
        self._tables, self._processes = tables, process_count(n_jobs)
        self._policy_file = home.path / "policy.toml"
        _warn_of_unknown_names(Policy.read(self._policy_file), home, tables)
        self._log, self._store = JobLog(home.path / "log.jsonl"), PartStore(home)
        self._running: dict[Alarm, threading.Thread] = {}
        self._listener = Listener(home, address, max_jobs, self._serve)
        self._blas = threadpool_limits(1, user_api="blas")
        self.port = self._listener.port

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for alarm in list(self._running):
            alarm.trip(SharedError("Its server is shutting down."))
        self._listener.stop()
        for thread in list(self._running.values()):
            thread.join(_SHUTDOWN_SECONDS)
        self._blas.restore_original_limits()

    def _serve(self, peer: str, link: FrameLink, alarm: Alarm) -> None:
        self._running[alarm] = threading.current_thread()
        job = ServedJob(peer, self._tables, self._policy_file, self._log, self._store)
        try:
            with Workers(self._processes, alarm) as workers:
                try:
                    host_job(Channel(link, peer), job, workers)
                    job.record("finished")
                    link.finish()
                    _report(job, "finished")
                except Exception as error:
                    self._fail(job, alarm, alarm.cause or error)
        finally:
            del self._running[alarm]

    def _fail(self, job: ServedJob, alarm: Alarm, cause: BaseException) -> None:
        event: Event = "refused" if isinstance(cause, Refusal) else "failed"
        # The log takes no words that a peer chose.
        reason = "The guest stopped or was lost." if isinstance(cause, PeerError) else None
        try:
            job.record(event, reason=reason or public_reason(cause))
        except Error as error:
            _report(job, str(error))
        finally:
            alarm.trip(cause)
        # An unforeseen error's text could quote data, so only its place is shown.
        place = "".join(traceback.format_tb(cause.__traceback__))
        details = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}\n{place}"
        _report(job, f"{event}: {details}")


def _report(job: ServedJob, text: str) -> None:
    entry = job.entry
    sys.stderr.write(f"Job {entry.job} ({entry.peer}: {entry.action} {entry.table}) {text}\n")


def _warn_of_unknown_names(policy: Policy, home: Home, tables: dict[str, Party]) -> None:
    for rule in policy.allow or []:
        unknown = [
            f"table {name!r}, which is not served" for name in rule.tables if name not in tables
        ]
        if home.find_peer(rule.peer) is None:
            unknown.append(f"peer {rule.peer!r}, which is not trusted")
        for name in unknown:
            warnings.warn(f"The policy names {name}.", DataWarning, stacklevel=2)
