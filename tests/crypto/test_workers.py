import os
import signal
import time
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vfl_crypto import workers as workers_module
from vfl_crypto.alarm import Alarm
from vfl_crypto.errors import Error
from vfl_crypto.workers import Workers, even_slices


@given(st.integers(0, 500), st.integers(1, 60))
def test_slices_cover_the_range_evenly(total, most):
    runs = [range(total)[run] for run in even_slices(total, most)]
    assert [item for run in runs for item in run] == list(range(total))
    assert all(0 < len(run) <= most and abs(len(run) - len(runs[0])) <= 1 for run in runs)


def test_results_keep_their_order_and_come_from_other_processes():
    with Workers(2) as workers:
        assert list(workers.map(pow, [(n, 2) for n in range(30)])) == [n * n for n in range(30)]
        assert os.getpid() not in set(workers.map(os.getpid, [()] * 4))


def test_a_single_task_starts_no_process():
    with Workers(2) as workers:
        assert list(workers.map(os.getpid, [()])) == [os.getpid()]


def test_a_dead_worker_is_a_clear_error():
    with Workers(2) as workers, pytest.raises(Error, match="worker process died"):
        list(workers.map(os._exit, [(1,), (1,)]))


def test_an_alarm_ends_a_batch():
    alarm = Alarm()
    with Workers(2, alarm) as workers:
        results = workers.map(time.sleep, [(0.05,)] * 1000)
        next(results)
        alarm.trip(Error("the peer left"))
        with pytest.raises(Error, match="the peer left"):
            list(results)


def test_an_alarm_keeps_its_first_cause():
    alarm, first = Alarm(), Error("first")
    alarm.trip(first)
    alarm.trip(Error("second"))
    assert alarm.cause is first


def test_an_alarm_hears_its_parent_and_does_not_trip_it():
    parent = Alarm()
    child, sibling = Alarm(parent), Alarm(parent)
    child.trip(Error("one link"))
    assert parent.cause is sibling.cause is None
    parent.trip(Error("the job"))
    assert (str(child.cause), str(sibling.cause)) == ("one link", "the job")


@pytest.mark.parametrize(("system", "exits"), [("posix", 1), ("nt", 0)])
def test_a_worker_ignores_ctrl_c_and_exits_once_it_is_an_orphan(monkeypatch, system, exits):
    fake = mock.Mock(SIGINT=signal.SIGINT, SIG_IGN=signal.SIG_IGN)
    fake.name, fake.getppid.side_effect = system, [77, 77, 1]
    fake.Thread = lambda target, daemon: mock.Mock(start=target)
    for module in ("os", "signal", "threading", "time"):
        monkeypatch.setattr(workers_module, module, fake)
    workers_module._follow_parent(77)
    fake.signal.assert_called_once_with(signal.SIGINT, signal.SIG_IGN)
    assert (fake.sleep.call_count, fake._exit.call_count) == (2 * exits, exits)
