import contextlib
import os
import threading
import time

import pytest

import vfl
from tests.support import made_table, parties_of
from vfl._net import frames
from vfl._net.frames import FRAME_BYTES, FrameLink
from vfl._net.grpc_link import Listener, dial
from vfl._net.handshake import Hello
from vfl._serving.server import Server
from vfl_crypto.alarm import Alarm
from vfl_crypto.channel import Channel


@contextlib.contextmanager
def listening(bank, bureau, role, max_jobs=4):
    """Yield a function that opens a link to `role(link)` at the host."""

    def serve(peer, certificate, link, alarm):
        try:
            role(link)
            link.finish()
        except vfl.Error as error:
            alarm.trip(error)

    listener = Listener(bureau.home, "127.0.0.1:0", max_jobs, serve)
    credentials = bank.connect(bureau, listener.port)._credentials()
    try:
        yield lambda alarm=None: dial(*credentials, alarm or Alarm())
    finally:
        listener.stop()


def echo(link):
    link.send(link.receive())


def test_messages_of_any_size_around_the_frame_limit_arrive_whole(bank, bureau):
    with listening(bank, bureau, echo) as open_link:
        for size in (1, FRAME_BYTES - 1, FRAME_BYTES, 2 * FRAME_BYTES - 2, 50 * FRAME_BYTES):
            with open_link() as link:
                link.send(message := os.urandom(size))
                assert link.receive() == message


def test_a_message_over_the_limit_is_refused_by_both_ends(bank, bureau, monkeypatch):
    monkeypatch.setattr(frames, "MAX_MESSAGE_BYTES", 3 << 20)
    with listening(bank, bureau, echo) as open_link, open_link() as link:
        with pytest.raises(vfl.Error, match="over the limit of 3 MiB"):
            link.send(bytes((3 << 20) + 1))
        with pytest.raises(vfl.Error, match="bank sent a message over the limit"):
            for _ in range(500):
                link._outbox.put(bytes(FRAME_BYTES))
            link.receive()


def test_a_slow_reader_holds_the_sender_back(bank, bureau):
    sent = []

    def flood(link):
        for _ in range(400):
            link.send(bytes(FRAME_BYTES - 1))
            sent.append(1)

    with listening(bank, bureau, flood) as open_link, open_link() as link:
        link.receive()
        seen = -1
        while seen < len(sent):
            seen = len(sent)
            time.sleep(1)
        assert seen < 150
        assert sum(len(link.receive()) for _ in range(399)) == 399 * (FRAME_BYTES - 1)


def test_a_party_can_send_while_its_own_inbox_is_full(bank, bureau):
    def host(link):
        for _ in range(40):
            link.send(b"early")
        link.send(b"%d" % sum(len(link.receive()) for _ in range(50)))

    with listening(bank, bureau, host) as open_link, open_link() as link:
        for _ in range(50):
            link.send(bytes(100_000))
        assert [link.receive() for _ in range(41)] == [b"early"] * 40 + [b"5000000"]


def test_a_busy_server_says_so_and_then_takes_the_next_job(bank, bureau):
    release = threading.Event()

    def hold(link):
        link.send(b"begun")
        release.wait(60)

    with listening(bank, bureau, hold, max_jobs=1) as open_link:
        with open_link() as first:
            first.receive()
            with pytest.raises(vfl.Error, match="as many jobs"), open_link() as second:
                second.receive()
            release.set()
        time.sleep(0.5)
        with open_link() as third:
            assert third.receive() == b"begun"


@pytest.mark.parametrize("max_jobs", [1, 2])
def test_a_finished_job_gives_up_its_place_at_once(bank, bureau, monkeypatch, max_jobs):
    def slow_to_end(self, *exception):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(1)

    monkeypatch.setattr("vfl_crypto.workers.Workers.__exit__", slow_to_end)
    guest, host = parties_of(made_table(200))
    with bureau.server(max_jobs=max_jobs, customers=host.table) as server:
        parties = [guest, bank.connect(bureau, server.port)]
        assert [len(vfl.align(parties, n_jobs=1)[0].table) for _ in range(10)] == [200] * 10


def test_a_job_that_the_guest_gave_up_does_not_block_its_next(bank, bureau, monkeypatch):
    noticed, fail = threading.Event(), Server._fail

    def slow_to_notice(*arguments):
        noticed.wait(60)
        fail(*arguments)

    monkeypatch.setattr(Server, "_fail", slow_to_notice)
    guest, host = parties_of(made_table(200))
    with bureau.server(max_jobs=2, customers=host.table) as server:
        remote, alarm = bank.connect(bureau, server.port), Alarm()
        with dial(*remote._credentials(), alarm) as first:
            first.receive()
            alarm.trip(KeyboardInterrupt())
        try:
            assert len(vfl.align([guest, remote], n_jobs=1)[0].table) == 200
        finally:
            noticed.set()


@pytest.mark.parametrize("cause", ["No request came", "no longer trusts"])
def test_an_idle_peer_cannot_keep_the_servers_places(bank, bureau, monkeypatch, cause):
    monkeypatch.setattr("vfl._serving.server._REQUEST_SECONDS", 3 if "request" in cause else 60)
    with bureau.server(max_jobs=2, customers=made_table(5)) as server:
        credentials = bank.connect(bureau, server.port)._credentials()
        with dial(*credentials, Alarm()) as idle:
            idle.receive()
            with pytest.raises(vfl.Error, match="one peer"), dial(*credentials, Alarm()) as second:
                second.receive()
            if "trusts" in cause:
                bureau.home.untrust("bank")
            with pytest.raises(vfl.Error, match=cause):
                idle.receive()


@pytest.mark.parametrize(
    ("incoming", "cause"),
    [
        ([b""], "invalid frame"),
        ([b"\0"], "invalid frame"),
        ([b"\x09data"], "invalid frame"),
        ([b"\4\1\0\0"], "invalid frame"),  # A receipt for more than was sent.
        ([b"\0half", b"\2"], "ended the job early"),
        ([b"\3\x1b[2Jgone\xff" + b"x" * 5000], r"^peer stopped the job:  \[2Jgone.x{1,600}$"),
    ],
)
def test_odd_frames_are_clean_errors(incoming, cause):
    link = FrameLink("peer", Alarm())
    link.take_incoming(incoming)
    with pytest.raises(vfl.Error, match=cause):
        link.receive()


def test_different_protocol_versions_stop_at_the_handshake(bank, bureau):
    def newer(link):
        Channel(link, "bank").send(Hello(99, "9.0"))
        while link.receive():
            pass

    with listening(bank, bureau, newer), pytest.raises(vfl.Error, match=r"bureau runs vfl 9\.0"):
        vfl.align([parties_of(made_table(5))[0], bank.remote("bureau")])
