"""Encodes structures that contain arrays, for queries to members and for checkpoints."""

import math
from typing import Any, Literal

import msgspec
import numpy as np

from vfl._base.storage import Record
from vfl_crypto.channel import unpack_array
from vfl_crypto.errors import ProtocolError


class Payload(Record, tag=True):
    """Tagged with its class's name, so that a union of them can be decoded."""


def pack(payload: Payload) -> bytes:
    return msgspec.msgpack.encode(payload, enc_hook=_from_array)


def unpack(data: bytes, kinds: Any) -> Any:
    try:
        return msgspec.msgpack.decode(data, type=kinds, dec_hook=_to_array)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise ProtocolError("A peer sent a query or a response that is not valid.") from None


def _from_array(values: Any) -> tuple[str, tuple[int, ...], bytes]:
    dtype = "<f4" if values.dtype == np.float32 else "<f8"
    return dtype, values.shape, values.astype(dtype, copy=False).tobytes()


def _to_array(kind: type, value: Any) -> Any:
    form = tuple[Literal["<f4", "<f8"], list[int], bytes]
    dtype, shape, data = msgspec.convert(value, form)
    if len(shape) > 4 or min(shape, default=0) < 0 or math.prod(shape) > len(data):
        raise ValueError("not an array")
    return unpack_array(data, dtype, *shape).astype(np.float64)
