"""Runs `vfl`, with a fault just before it sends its nth message of some type.

Usage: faulty.py KILL|STOP|INT|BUSY TAG N MARKER_FILE ARGUMENT...
"""

import ctypes
import os
import signal
import sys
from pathlib import Path

from vfl._cli.app import main
from vfl_crypto.channel import Channel

BUSY_SECONDS = 50
fault, tag, count, marker, *arguments = sys.argv[1:]
sent = []


def send(self, message, send=Channel.send):
    sent.append(message.tag())
    if sent[-1] == tag and sent.count(tag) == int(count):
        Path(marker).touch()
        if fault == "BUSY":
            ctypes.PyDLL(None).sleep(BUSY_SECONDS)  # Holds the interpreter, as a long C call does.
        elif fault == "INT":
            os.kill(os.getpid(), signal.SIGINT)
        else:  # Aimed at this thread, which would otherwise run on for a moment.
            signal.raise_signal(getattr(signal, f"SIG{fault}"))
    send(self, message)


Channel.send = send
signal.signal(signal.SIGINT, signal.default_int_handler)
main(arguments)
