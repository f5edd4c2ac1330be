"""The root of every error that vfl raises on purpose."""


class Error(Exception):
    """The base of every error that vfl raises on purpose.

    Catch it to handle an unusable table or argument, a job that a privacy floor or a partner's
    policy refuses, or a partner that fails or cannot be reached. The message says what happened
    and what to do. An error in a table, a file or an argument is also a `ValueError`.

    Parameters
    ----------
    message
        The text for this party's own user. It may name columns and files.
    for_peers
        The text that the other parties of the job get in place of `message`. By default they
        learn only that this party's data or files could not be used.
    """

    def __init__(self, message: str, *, for_peers: str | None = None) -> None:
        super().__init__(message)
        self.for_peers = for_peers


class SharedError(Error):
    """An error made of public facts alone, which other parties may read in full."""

    def __init__(self, message: str) -> None:
        super().__init__(message, for_peers=message)


class ProtocolError(SharedError):
    """A peer sent something that the protocol does not allow."""


class UndeclaredError(SharedError):
    """A party was about to send a message that its job does not declare."""


class EncodingError(Error, ValueError):
    """A number has no fixed-point form, or a sum could wrap around the modulus."""


class PeerLostError(Error):
    """Another party failed, refused the job, or cannot be reached."""
