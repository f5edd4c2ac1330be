"""A bank and a bureau as two processes on loopback, and what each used.

A child's peak memory starts from its parent's, so a caller keeps its own small.
"""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Used:
    cpu: float = 0
    peak_bytes: int = 0
    printed: str = ""

    def __str__(self):
        return f"{self.cpu:.0f} CPU s, {self.peak_bytes / 1e9:.2f} GB"


def start(home, *arguments, module="vfl"):
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"VFL_HOME": home, "no_grpc_proxy": "127.0.0.1", "PYTHONPATH": path}
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def finish(process):
    """Linux counts memory in KiB."""
    with process:
        printed = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    assert status == 0
    return Used(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, printed)


@contextlib.contextmanager
def bureau_serving(*arguments, module="vfl"):
    """Run a server that ends its first line with its port, in the current folder.

    Yields a `Used` that is filled in once the server has stopped.
    """
    for name in ("bank", "bureau"):
        finish(start(name, "init", name))
    finish(start("bureau", "trust", "bank.crt"))
    host, used = start("bureau", *arguments, module=module), Used()
    try:
        port = host.stdout.readline().strip().rpartition(":")[2]
        finish(start("bank", "trust", "bureau.crt", "--address", f"127.0.0.1:{port}"))
        yield used
    finally:
        host.terminate()
        vars(used).update(vars(finish(host)))
