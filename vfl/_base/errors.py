"""Errors and warnings that users meet."""

from collections.abc import Iterable

from vfl._base.terminal import escaped
from vfl_crypto.errors import Error, SharedError

__all__ = ["DataWarning", "Error", "InputError", "PrivacyWarning", "SharedError", "listing"]


class _Printable(Exception):
    """Its message may quote a file's or a column's name, and Python prints it to the terminal."""

    def __str__(self) -> str:
        return escaped(super().__str__())


class InputError(Error, _Printable, ValueError):
    """A table, file or argument cannot be used."""


class PrivacyFloorError(Error, _Printable):
    """The job would open sums over too few rows."""


class DivergedError(SharedError):
    def __init__(self) -> None:
        super().__init__(
            "Training diverged: the scores grew too large, so every party stopped and no model was "
            "kept. Lower learning_rate, or raise the penalty."
        )


class PrivacyWarning(_Printable, UserWarning):
    """A privacy floor changed a column, or the job is close to one."""


class DataWarning(_Printable, UserWarning):
    """Data was read in a way worth checking, rows got no score, or a job met a checkpoint."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote some names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
