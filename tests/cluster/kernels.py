"""Functions for the tests' workers to run."""

import os
import signal
import sys
import time
from pathlib import Path

from vfl._base.errors import DivergedError
from vfl._net.cluster import sealing, worker_side
from vfl_crypto import bfv
from vfl_crypto.paillier.fixed_base import power_table


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def meet(folder):
    """Returns once two processes are in here."""
    Path(folder, f"{os.getpid()}.here").touch()
    wait_for(lambda: len(list(Path(folder).glob("*.here"))) == 2)
    return os.getpid()


def block(folder, number):
    Path(folder, f"{number}.started").touch()
    wait_for(Path(folder, "go").exists)


def run_and_die_once(marker, function, *task):
    result = function(*task)
    if not marker.exists():
        marker.write_text(repr(result))
        die()
    return result


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def diverge():
    raise DivergedError


def quote(secret):
    raise ValueError(secret)


def remembered():
    caches = power_table, bfv._derive
    return sum(cache.cache_info().currsize for cache in caches) + len(worker_side._held)


def count_calls(calls):
    calls.append(None)
    return os.getpid(), len(calls)


def be_older():
    sealing.RELEASE = "vfl 0.0.1 on Python 3.11"


def lack_vfl():
    sys.modules["vfl._net.cluster.sealing"] = None


def forget_at_once():
    worker_side.IDLE_SECONDS = 0
