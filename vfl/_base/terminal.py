"""Keeps names and cells from files or peers from acting as commands to a terminal."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any, TextIO, cast

# Control characters but for tab and line feed, and those that reorder a line.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self.rich_proxied_file = stream
        """Rich draws its bars and tables on the stream that it finds under this name."""

    def write(self, text: str) -> int:
        self.rich_proxied_file.write(escaped(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.rich_proxied_file, name)


@contextlib.contextmanager
def escaping_output() -> Iterator[None]:
    """Whatever is printed inside this block reaches the terminal as text."""
    # A stream is None if it was closed when the program started.
    out, err = (cast(TextIO, s and _Escaping(s)) for s in (sys.stdout, sys.stderr))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        yield


def raw_stderr() -> TextIO:
    stream = sys.stderr
    while hasattr(stream, "rich_proxied_file"):
        stream = stream.rich_proxied_file
    return stream
