"""Checks on an estimator's arguments. Each returns the plain Python value."""

import numbers
from typing import TypeVar

import numpy as np

from vfl._base.errors import InputError, listing

T = TypeVar("T", bound=str)


def whole(name: str, value: object, least: int, most: int) -> int:
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Integral) and least <= int(value) <= most
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def real(name: str, value: object, least: float, most: float) -> float:
    if not (isinstance(value, numbers.Real) and least <= float(value) <= most):
        raise InputError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}.")
    return float(value)


def boolean(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def choice(name: str, value: T, *options: T) -> T:
    if not (isinstance(value, str) and value in options):
        raise InputError(f"{name} must be one of {listing(options)}, not {value!r}.")
    return value


def seed(random_state: object) -> int | None:
    if random_state is None:
        return None
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return whole("random_state", random_state, 0, 2**32 - 1)
