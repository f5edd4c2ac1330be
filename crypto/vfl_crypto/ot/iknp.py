"""Any number of oblivious transfers of random 128-bit pads (Ishai, Kilian, Nissim and Petrank).

Guest learns: the pad that it chose in each transfer, and nothing of the other.
Host learns:  both pads of each, and nothing of the choices.
"""

import numpy as np

from vfl_crypto import randomness
from vfl_crypto.channel import Channel, Message, unpack_array
from vfl_crypto.ot import base
from vfl_crypto.ot.extension import Bits, Blocks, Bytes, encrypt
from vfl_crypto.workers import even_slices

BATCH = 1 << 14
"""Transfers to a message, and to a key of the hash: a guess can be tried against no more."""
_ROW_BYTES = base.TRANSFERS // 8
_HASH_KEYS = b"vfl/1/transfer-hash"


class Choices(Message, tag="ot/choices/1"):
    """Guest to host: a batch of its choices, each repeated 128 times and masked."""

    rows: bytes


class Chooser:
    """The guest's end."""

    def __init__(self, host: Channel) -> None:
        self._host = host
        self._encoder, run = base.guest_offer(host)
        self._hash_keys = randomness.key_stream(run, _HASH_KEYS)

    def choose(self, choices: Bits) -> Blocks:
        pads = np.empty((len(choices), 2), "<u8")
        for run in even_slices(len(choices), BATCH):
            words = np.repeat(choices[run] * np.uint8(255), _ROW_BYTES).reshape(-1, _ROW_BYTES)
            own, masked = self._encoder.encode(words)
            self._host.send(Choices(masked.tobytes()))
            pads[run] = _hashed(self._hash_keys(16), own)
        return pads


class Offerer:
    """The host's end."""

    def __init__(self, guest: Channel) -> None:
        self._guest = guest
        self._selector, run = base.host_choose(guest)
        self._hash_keys = randomness.key_stream(run, _HASH_KEYS)

    def offer(self, count: int) -> tuple[Blocks, Blocks]:
        zeros, ones = np.empty((2, count, 2), "<u8")
        for run in even_slices(count, BATCH):
            data = self._guest.receive(Choices).rows
            rows = self._selector.select(unpack_array(data, "u1", run.stop - run.start, _ROW_BYTES))
            key = self._hash_keys(16)
            zeros[run], ones[run] = _hashed(key, rows), _hashed(key, rows ^ self._selector.secret)
        return zeros, ones


def _hashed(key: bytes, rows: Bytes) -> Blocks:
    """p(p(x) ^ i) ^ p(x) for row i, which is tweakably correlation robust (ePrint 2019/074)."""
    once = encrypt(key, rows.view("<u8"))
    tweaked = once.copy()
    tweaked[:, 0] ^= np.arange(len(rows), dtype=np.uint64)
    return encrypt(key, tweaked) ^ once
