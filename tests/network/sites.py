"""Organisations on loopback, each with its own home folder."""

import contextlib
import json
import os
import subprocess
import sys
from unittest import mock

import vfl
from tests.support import ROOT, cli
from vfl._net.home import Home
from vfl._net.ledger import Ledger
from vfl._serving.server import Server
from vfl._serving.usage import Account


class Site:
    def __init__(self, folder, name, *init_options):
        self.name, self.folder = name, folder
        self.home = Home(folder / "home")
        self.certificate = folder / f"{name}.crt"
        folder.mkdir(exist_ok=True)
        assert self.cli("init", name, *init_options) == 0

    def _as_user(self):
        return mock.patch.dict(os.environ, VFL_HOME=str(self.home.path))

    def cli(self, *arguments):
        with self._as_user(), contextlib.chdir(self.folder):
            return cli(*arguments)

    def trust(self, peer, port=None):
        address = ["--address", f"127.0.0.1:{port}"] if port else []
        assert self.cli("trust", peer.certificate, *address) == 0

    def connect(self, peer, port, table="customers"):
        self.trust(peer, port)
        return self.remote(peer.name, table)

    def remote(self, name, table="customers"):
        with self._as_user():
            return vfl.connect(name, table=table)

    def server(self, max_jobs=4, **tables):
        """A server in this process, on a real socket."""
        parties = {name: vfl.Party(self.name, table, id="id") for name, table in tables.items()}
        return Server(self.home, parties, "127.0.0.1:0", max_jobs, n_jobs=1)

    def spawn(self, *arguments, fault=None):
        """A `vfl` command in a process of its own. `fault` is passed to faulty.py."""
        program = [ROOT / "tests/network/faulty.py", *fault] if fault else ["-m", "vfl"]
        return subprocess.Popen(
            [sys.executable, *map(str, [*program, *arguments])],
            cwd=self.folder,
            env={**os.environ, "VFL_HOME": str(self.home.path), "no_grpc_proxy": "127.0.0.1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def spawn_server(self, file, *options, fault=None):
        arguments = ["--table", f"customers={file}", "--id", "id", "--listen", "127.0.0.1:0"]
        return self.spawn("serve", *arguments, *options, fault=fault)

    def approve(self, model, *options):
        assert self.cli("approve", model.id_, "--yes", *options) == 0

    def write_policy(self, text):
        (self.home.path / "policy.toml").write_text(text)

    def usage(self, peer="bank", days=30):
        with Ledger(self.home) as ledger:
            return Account(ledger, peer, days).usage()

    def log(self):
        return list(map(json.loads, (self.home.path / "log.jsonl").read_text().splitlines()))


def port_of(server):
    line = server.stdout.readline()
    assert "serves" in line, server.stderr.read()
    return int(line.rpartition(":")[2])
