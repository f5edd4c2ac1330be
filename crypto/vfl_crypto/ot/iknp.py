"""IKNP extension (Ishai, Kilian, Nissim and Petrank): random oblivious transfers of 128-bit pads.

Receiver learns: the pad that it chose in each OT, and nothing of the other.
Sender learns:   both pads of each, and nothing of the choices.

Both are assumed semi-honest. In an intersection the guest is the receiver.
`hash_keys` is a public stream that both ends read in step.
"""

import numpy as np

from vfl_crypto import randomness
from vfl_crypto.channel import Channel, Message, unpack_array
from vfl_crypto.ot import base
from vfl_crypto.ot.extension import (
    Bits,
    Blocks,
    Bytes,
    ExtensionReceiver,
    ExtensionSender,
    encrypt,
    secret_bits,
)
from vfl_crypto.workers import even_slices

BATCH = 1 << 14
"""OTs to a message, and to a key of the hash: a guess can be tried against no more."""
_ROW_BYTES = base.COUNT // 8
_HASH_KEYS = b"vfl/1/transfer-hash"


class Choices(Message, tag="ot/choices/1"):
    """Receiver to sender: a batch of its choices, each repeated 128 times and masked."""

    rows: bytes


class Receiver:
    def __init__(
        self, sender: Channel, seeded: tuple[ExtensionReceiver, bytes] | None = None
    ) -> None:
        self._sender = sender
        self._extension, run = seeded or base.send_seeds(sender)
        self.hash_keys = randomness.key_stream(run, _HASH_KEYS)

    def reversed(self) -> "Sender":
        """An extension in the other direction, whose base OTs are OTs of this one."""
        choices = secret_bits(base.COUNT)
        extension = ExtensionSender(choices, self.choose(choices).view(np.uint8))
        return Sender(self._sender, (extension, self.hash_keys(32)))

    def choose(self, choices: Bits) -> Blocks:
        pads = np.empty((len(choices), 2), "<u8")
        for run in even_slices(len(choices), BATCH):
            words = np.repeat(choices[run] * np.uint8(255), _ROW_BYTES).reshape(-1, _ROW_BYTES)
            own, masked = self._extension.encode(words)
            self._sender.send(Choices(masked.tobytes()))
            pads[run] = _hashed(self.hash_keys(16), own)
        return pads


class Sender:
    def __init__(
        self, receiver: Channel, seeded: tuple[ExtensionSender, bytes] | None = None
    ) -> None:
        self._receiver = receiver
        self._extension, run = seeded or base.receive_seeds(receiver)
        self.hash_keys = randomness.key_stream(run, _HASH_KEYS)

    def reversed(self) -> Receiver:
        extension = ExtensionReceiver(*(pads.view(np.uint8) for pads in self.offer(base.COUNT)))
        return Receiver(self._receiver, (extension, self.hash_keys(32)))

    def offer(self, count: int) -> tuple[Blocks, Blocks]:
        zeros, ones = np.empty((2, count, 2), "<u8")
        for run in even_slices(count, BATCH):
            data, size = self._receiver.receive(Choices).rows, run.stop - run.start
            rows = self._extension.select(unpack_array(data, "u1", size, _ROW_BYTES))
            key = self.hash_keys(16)
            zeros[run], ones[run] = _hashed(key, rows), _hashed(key, rows ^ self._extension.secret)
        return zeros, ones


def _hashed(key: bytes, rows: Bytes) -> Blocks:
    """p(p(x) ^ i) ^ p(x) for row i, which is tweakably correlation robust (ePrint 2019/074)."""
    once = encrypt(key, rows.view("<u8"))
    tweaked = once.copy()
    tweaked[:, 0] ^= np.arange(len(rows), dtype=np.uint64)
    return encrypt(key, tweaked) ^ once
