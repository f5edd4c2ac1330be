"""An address is checked as text: nothing here dials one."""

import importlib.util

import pytest

import vfl
from tests.support import cli, made_table, write_files
from vfl._net.cluster.address import Cluster, cluster_at

TABLE = made_table(10)


@pytest.mark.parametrize(
    ("given", "dialled"),
    [
        ("127.0.0.1:8786", "tcp://127.0.0.1:8786"),
        ("tcp://localhost:1", "tcp://localhost:1"),
        ("tcp://[::1]:8786", "tcp://[::1]:8786"),
        ("tls://dask.invalid:8786", "tls://dask.invalid:8786"),
    ],
)
def test_loopback_and_tls_are_taken(given, dialled):
    assert cluster_at(given) == Cluster(dialled, unsafe=False)


@pytest.mark.parametrize("host", ["192.0.2.1", "0.0.0.0", "dask.invalid", "127.0.0.1.invalid"])
def test_plain_tcp_off_loopback_needs_the_unsafe_scheme(host):
    for given in (f"{host}:8786", f"tcp://{host}:8786"):
        with pytest.raises(vfl.Error, match="in the clear"):
            vfl.Party("bank", TABLE, "id", cluster=given)
    assert cluster_at(f"unsafe-tcp://{host}:8786") == Cluster(f"tcp://{host}:8786", unsafe=True)


@pytest.mark.parametrize(
    "given",
    [
        "",
        "localhost",
        "localhost:0",
        "localhost:x",
        "ws://localhost:1",
        "a@localhost:1",
        "[:1",
        8786,
    ],
)
def test_anything_else_is_refused(given):
    with pytest.raises(vfl.Error, match="scheduler's address"):
        vfl.Party("bank", TABLE, "id", cluster=given)


def test_a_command_refuses_in_the_same_words(tmp_path, capsys):
    options = [*write_files(tmp_path, TABLE), "--id", "id", "--out", tmp_path / "out"]
    assert cli("align", *options, "--cluster", "ws://localhost:1") != 0
    assert "tls://HOST:PORT" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(vfl.Error, match=r"vfl\[dask\]"):
        cluster_at("localhost:8786")
