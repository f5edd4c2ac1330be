"""Reads `policy.toml`, which binds a party both as a server and as a coordinator with data."""

import tomllib
from pathlib import Path
from typing import TypeVar

import msgspec

from vfl._base.errors import InputError
from vfl._base.storage import read_limited

POLICY_FILE = "policy.toml"
_MAX_FILE_BYTES = 1 << 20
_Rules = TypeVar("_Rules", bound=msgspec.Struct)


def read_policy(path: Path, kind: type[_Rules]) -> _Rules:
    # A link to nowhere is a policy that went missing, not the choice to have none.
    if not path.exists() and not path.is_symlink():
        return kind()
    data = read_limited(path, _MAX_FILE_BYTES)
    try:
        return msgspec.convert(tomllib.loads(data.decode("utf-8-sig")), kind)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not a valid policy: {error}.",
            for_peers="Its policy file is not valid, so it refuses every job.",
        ) from None
