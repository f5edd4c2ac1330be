"""Objects as they travel within one party's cluster: pickled, then encrypted.

Dask logs its tasks' arguments and errors, and spills results to disk. So it gets ciphertexts, and
a key that prints as nothing and is never a result. The key goes with each task: this hides
nothing from whoever controls the scheduler or a worker.
"""

import io
import os
import sys
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from vfl._base.errors import Error
from vfl._version import __version__
from vfl_crypto.bfv import SEAL_VERSION

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
RELEASE = f"vfl {__version__} with SEAL {SEAL_VERSION} on Python {_PYTHON}"


@dataclass(frozen=True, repr=False, eq=False)
class Sealed:
    nonce: bytes
    ciphertext: NDArray[np.uint8]
    """An array, which Dask passes on with fewer copies than bytes."""
    tag: bytes


@dataclass(frozen=True)
class JobKey:
    secret: bytes = field(default_factory=lambda: os.urandom(32), repr=False)

    def seal(self, value: object) -> Sealed:
        pickled, nonce = io.BytesIO(), os.urandom(12)
        _Pickler(pickled).dump(value)
        cipher = Cipher(algorithms.AES(self.secret), modes.GCM(nonce)).encryptor()
        # So a worker of another release cannot run a task, even before its release is checked.
        cipher.authenticate_additional_data(RELEASE.encode())
        ciphertext = cipher.update(pickled.getbuffer()) + cipher.finalize()
        return Sealed(nonce, np.frombuffer(ciphertext, np.uint8), cipher.tag)

    def open(self, sealed: Sealed) -> Any:
        mode = modes.GCM(sealed.nonce, sealed.tag)
        cipher = Cipher(algorithms.AES(self.secret), mode).decryptor()
        cipher.authenticate_additional_data(RELEASE.encode())
        return cloudpickle.loads(cipher.update(sealed.ciphertext.data) + cipher.finalize())


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Error):  # Pickle would call `__init__` with the finished message.
            return _error, (type(value), value.args), vars(value)
        return super().reducer_override(value)


def _error(kind: type[Error], arguments: tuple[object, ...]) -> Error:
    return kind.__new__(kind, *arguments)
