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
            "kept. Lower learning_rate, or strengthen the regularization."
        )


class PrivacyWarning(_Printable, UserWarning):
    """The job goes on, but a privacy floor changed its data or only just allowed it.

    For example, a column was dropped or clipped because its sums would expose single rows, or
    there are few rows for the number of features. The message says what would be safer. To stop
    such jobs instead, call ``warnings.simplefilter("error", vfl.PrivacyWarning)``.
    """


class DataWarning(_Printable, UserWarning):
    """The job goes on, but something about its input is worth checking.

    For example, a column was read as categories or as missing values, some rows got no score,
    an interrupted job resumed from its checkpoint, or a certificate will soon expire. The
    message names the party, file or column concerned.
    """


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote some names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more
