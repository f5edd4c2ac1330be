"""How every conversation begins: the two sides compare versions."""

from typing import Annotated

import msgspec

from vfl._errors import SharedError
from vfl._version import __version__
from vfl_crypto.channel import Channel, Message

PROTOCOL = 7
"""Rises whenever any message or its meaning changes."""

RunId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{32})?\Z")]
Word = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_.+-]{0,64}\Z")]


class Hello(Message, tag="job/hello/1"):
    """Both ways. This message never changes, so that any two releases can compare versions."""

    protocol: int
    release: Word


def greet(peer: Channel) -> None:
    peer.send(Hello(PROTOCOL, __version__))
    hello = peer.receive(Hello)
    if hello.protocol != PROTOCOL:
        raise SharedError(
            f"{peer.peer} runs vfl {hello.release} with protocol {hello.protocol}, and its peer "
            f"runs vfl {__version__} with protocol {PROTOCOL}. Upgrade the older one."
        )
