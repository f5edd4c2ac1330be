"""The root of every error that vfl raises on purpose."""


class Error(Exception):
    """Something that a user or a peer caused, with what to do about it."""

    def __init__(self, message: str, *, for_peers: str | None = None) -> None:
        super().__init__(message)
        # A message may name columns or files, so other parties get only what is put here.
        self.for_peers = for_peers


class SharedError(Error):
    """An error made of public facts alone, which other parties may read in full."""

    def __init__(self, message: str) -> None:
        super().__init__(message, for_peers=message)


class ProtocolError(SharedError):
    """A peer sent something that the protocol does not allow."""


class EncodingError(Error, ValueError):
    """A number has no fixed-point form, or a sum could wrap around the modulus."""


class PeerLostError(Error):
    """Another party failed, refused the job, or cannot be reached."""
