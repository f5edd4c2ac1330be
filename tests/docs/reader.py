"""Finds a page's examples, and runs them as a reader would, in a terminal for each party."""

import contextlib
import io
import os
import re
import socket
import subprocess
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import vfl

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.S | re.M)
WHERE = re.compile(r"# (On one machine|At the bank|At the bureau)(?:, in (\S+))?\n")
UNTESTED = re.compile(r"# Not tested here: \w")
PORT = "7443"


@dataclass
class Example:
    language: str
    text: str
    terminal: str
    file: str | None


def examples_of(page):
    """Every fenced block must say where it runs, or why it cannot."""
    markdown = page.read_text()
    blocks = FENCE.findall(markdown)
    assert markdown.count("```") == 2 * len(blocks), f"{page.name} has a fence of another form"
    examples = []
    for language, text in blocks:
        if not UNTESTED.match(text):
            where = WHERE.match(text)
            assert where, f"{page.name} does not say who runs this:\n{text}"
            examples.append(Example(language, text, *where.groups()))
    return examples


@dataclass
class Outcome:
    """What one page printed, and the variables of its Python."""

    printed: str = ""
    names: dict = field(default_factory=dict)


class Reader:
    """Shell examples run in processes of their own. A page's Python is one session in this one."""

    def __init__(self, folder):
        self.folder, self._terminals, self._servers = folder, {}, []
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = str(free.getsockname()[1])

    def follow(self, page):
        outcome = Outcome()
        for example in examples_of(page):
            text = example.text.replace(PORT, self._port)
            environment = self._terminal(example.terminal)
            if example.file:
                self._shell(f'cat > "{example.file}"', environment, typed=text)
            elif example.language == "python":
                outcome.printed += self._python(text, environment, outcome.names)
            else:
                assert example.language == "sh", f"{page.name}: cannot run {example.language!r}"
                run = self._serve if "\nvfl serve " in text else self._shell
                outcome.printed += run(text, environment)
        return outcome

    @contextlib.contextmanager
    def inside(self, terminal):
        with _using(self._terminal(terminal)):
            yield

    def close(self):
        for server in self._servers:
            server.terminate()
            server.communicate(timeout=60)

    def _terminal(self, name):
        start = os.environ | {
            "PWD": str(self.folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            # Starting workers costs more than these small jobs do.
            "LOKY_MAX_CPU_COUNT": "1",
        }
        return self._terminals.setdefault(name, start)

    def _shell(self, text, environment, typed=""):
        """The folder and the variables that it leaves hold for the terminal's next example."""
        left = self.folder / ".environment"
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", f'{text}\nenv -0 > "$0"', left],
            cwd=environment["PWD"],
            env=environment,
            input=typed,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{text}\n{done.stderr}"
        environment.update(line.split("=", 1) for line in left.read_text().split("\0")[:-1])
        return done.stdout

    def _serve(self, text, environment):
        errors = self.folder / ".server-errors"
        with errors.open("w") as file:
            server = subprocess.Popen(
                ["bash", "-c", text.replace("\nvfl serve ", "\nexec vfl serve ")],
                cwd=environment["PWD"],
                env=environment,
                stdout=subprocess.PIPE,
                stderr=file,
                text=True,
            )
        self._servers.append(server)
        ready = server.stdout.readline()
        assert self._port in ready, errors.read_text()
        return ready

    def _python(self, text, environment, names):
        with (
            _using(environment),
            contextlib.redirect_stdout(io.StringIO()) as printed,
            # The bureau lacks some applicants, and the table is small for so many splits. Any other
            # warning is a fault of the example.
            warnings.catch_warnings(action="ignore", category=vfl.DataWarning),
        ):
            warnings.filterwarnings("ignore", ".*differs from that of earlier jobs")
            exec(text, names)
        return printed.getvalue()


@contextlib.contextmanager
def _using(environment):
    with mock.patch.dict(os.environ, environment), contextlib.chdir(environment["PWD"]):
        yield
