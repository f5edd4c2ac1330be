"""How every conversation begins: the two sides compare versions."""

from typing import Annotated, ClassVar

import msgspec

from vfl._base.errors import SharedError
from vfl._version import __version__
from vfl_crypto.bfv import SEAL_VERSION
from vfl_crypto.channel import Channel, Message

PROTOCOL = 9
"""Rises whenever any message or its meaning changes."""

RunId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{32})?\Z")]
Word = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9_.+-]{0,64}\Z")]


class Hello(Message, tag="job/hello/1"):
    """Both ways. This message never changes, so that any two releases can compare versions."""

    is_greeting: ClassVar[bool] = True
    protocol: int
    release: Word
    """With SEAL's version as its local part, such as 0.1.0+seal4.3."""


def own_hello() -> Hello:
    return Hello(PROTOCOL, f"{__version__}+seal{SEAL_VERSION}")


def greet(peer: Channel) -> None:
    peer.send(own_hello())
    hello = peer.receive(Hello)
    if hello.protocol != PROTOCOL:
        raise SharedError(
            f"{peer.peer} runs vfl {hello.release} with protocol {hello.protocol}, and its peer "
            f"runs vfl {__version__} with protocol {PROTOCOL}. Upgrade the older one."
        )
    if (seal := hello.release.partition("+seal")[2]) != SEAL_VERSION:
        raise SharedError(
            f"{peer.peer} has Microsoft SEAL {seal}, and its peer has SEAL {SEAL_VERSION}, so "
            "they may not read each other's ciphertexts. Both need the version of tenseal that "
            "vfl requires: `pip check` shows who has another."
        )
