"""Runs a `fit` up to its first message, which checks its input and shows what it will ask for."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar

from vfl._base.errors import InputError
from vfl._vertical.job.handshake import Algorithm

_rehearsing = ContextVar("rehearsing", default=False)


class _Stop(BaseException):
    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm


def rehearse(fit: Callable[[], object]) -> Algorithm:
    token = _rehearsing.set(True)
    try:
        with warnings.catch_warnings(action="ignore"):  # The real fit gives them.
            fit()
    except _Stop as stop:
        return stop.algorithm
    finally:
        _rehearsing.reset(token)
    raise InputError("That estimator's fit runs no vertical job.")


def stop_if_rehearsing(algorithm: Algorithm) -> None:
    if _rehearsing.get():
        raise _Stop(algorithm)
