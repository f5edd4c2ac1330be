"""A link that is slow is not taken for a peer that is frozen."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import vfl
from tests.network.test_transport import listening
from tests.support import ROOT
from vfl._net import frames, grpc_link
from vfl_crypto.alarm import Alarm


@pytest.fixture
def hurried(monkeypatch):
    """Every interval is a tenth as long."""
    options = [(k, v // 10 if k.endswith("_ms") else v) for k, v in grpc_link._OPTIONS]
    monkeypatch.setattr(grpc_link, "_OPTIONS", options)
    monkeypatch.setattr(frames, "_QUEUE_SECONDS", frames._QUEUE_SECONDS / 10)


@pytest.fixture
def throttled(bank, bureau, started):
    """Takes the host's role and a rate, and gives the relay and a way to dial through it."""

    def start(role, bits_per_second):
        stack.enter_context(listening(bank, bureau, role))
        port = bank.home.peer("bureau").address.rpartition(":")[2]
        command = [sys.executable, ROOT / "benchmarks/throttle.py", port, bits_per_second, 0.01]
        relay = started(subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE))
        credentials = bank.connect(bureau, int(relay.stdout.readline()))._credentials()
        return relay, lambda: grpc_link.dial(*credentials, Alarm())

    with contextlib.ExitStack() as stack:
        yield start


def assert_crosses_each_way(throttled, size, bits_per_second):
    """On two connections at once, as most of the time is waiting."""
    message = os.urandom(size)

    def host(link):
        link.send(b"thanks" if link.receive() == message else message)

    def guest(sent):
        with dial() as link:
            link.send(sent)
            return link.receive()

    _, dial = throttled(host, bits_per_second)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(guest, [message, b"please"])) == [b"thanks", message]


@pytest.mark.full_size
def test_a_message_that_takes_longer_than_a_ping_may_arrives(hurried, throttled):
    assert_crosses_each_way(throttled, 3_000_000, 4e6)


@pytest.mark.full_size
def test_8_mb_cross_a_link_of_800_kbit(throttled):
    assert_crosses_each_way(throttled, 8_000_000, 0.8e6)


def test_both_ends_notice_a_slow_link_that_freezes_within_a_message(hurried, throttled):
    begun, noticed = threading.Event(), threading.Event()

    def host(link):
        link.receive()
        begun.set()
        with pytest.raises(vfl.Error, match="connection to bank was lost"):
            link.receive()
        noticed.set()

    relay, dial = throttled(host, 4e6)
    with pytest.raises(vfl.Error, match="bureau"), dial() as link:
        link.send(bytes(300_000))
        link.send(bytes(8_000_000))
        assert begun.wait(60)
        relay.send_signal(signal.SIGSTOP)
        link.receive()
    assert noticed.wait(60)
