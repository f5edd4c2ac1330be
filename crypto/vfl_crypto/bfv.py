"""Slot-wise products under BFV, through TenSEAL's bindings to Microsoft SEAL.

SEAL reads and writes objects only by path. Only ciphertexts and public keys take that route:
a secret key is a seed, from which each process derives the same key in memory.
"""

import contextlib
import functools
import math
import os
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from vfl_crypto import shares
from vfl_crypto.channel import Message, require
from vfl_crypto.errors import ProtocolError, SharedError
from vfl_crypto.shares import Integers
from vfl_crypto.spool import temporary_folder_errors

Factor = Any
"""A peer's ciphertext, loaded and transformed so that it can be multiplied."""

SEAL_VERSION = "{0.version_major}.{0.version_minor}".format(seal.Serialization.SEALHeader())
"""One version need not read another's keys and ciphertexts, under BFV or CKKS."""

SLOTS = 16384
_KEPT_PRIME_BITS = [38, 38]
_DROPPED_PRIME_BITS = [52, 52, 52]
_KEY_PRIME_BITS = [30]
_FRESH_NOISE = 22
"""SEAL's centred binomial noise is at most 21, and encoding rounds by at most a half."""

_MAX_OBJECT_BYTES = 2 * 6 * SLOTS * 8 + 1024
"""Two polynomials over all six primes, uncompressed: a public key, the largest object."""


class BfvKey(Message, tag="bfv/key/1"):
    """Key holder to multiplier: a fresh public key."""

    key: bytes


def privacy_margin_bits(products: int) -> float:
    """The statistical circuit privacy of a job's replies, after that many ciphertext products.

    A reply's noise depends on the multiplier. Switching the modulus down rounds that noise away
    unless a coefficient lies within it of a rounding boundary (de Castro, Juvekar and
    Vaikuntanathan, WAHC 2021). Its probability over the whole job is below 2**-margin.
    """
    primes = _parameters().coeff_modulus()[len(_KEPT_PRIME_BITS) : -len(_KEY_PRIME_BITS)]
    dropped = math.prod(prime.value() for prime in primes)
    worst_noise = products * _FRESH_NOISE * SLOTS * (shares.MODULUS // 2)
    return math.log2(dropped) - math.log2(2 * worst_noise * SLOTS)


class ProductBudget:
    """Counts a party's products for one purpose, and stops before circuit privacy is lost."""

    _PURPOSE_BITS = 2
    """A job has at most 4 of these at a party, which share its 2**-40."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, products: int) -> None:
        self._spent += products
        margin = privacy_margin_bits(max(1, self._spent)) - self._PURPOSE_BITS
        if margin < shares.STATISTICAL_BITS:
            raise SharedError(
                "The job needs more BFV multiplications than one key can keep private: the noise "
                "in further results could reveal a party's values. If the job has a checkpoint, "
                "run it again, and it resumes under fresh keys. Otherwise use fewer rows or "
                'columns, or gradients="paillier".'
            )


@dataclass(frozen=True)
class SecretKey:
    seed: bytes = field(default_factory=lambda: os.urandom(64), repr=False)

    def public_key(self) -> bytes:
        key = seal.PublicKey()
        seal.KeyGenerator(_context(), _derive(self.seed)).create_public_key(key)
        return _save(key)

    def encrypt(self, vectors: Integers) -> list[bytes]:
        """One ciphertext for each row. Half of each travels as a seed."""
        encryptor = seal.Encryptor(_context(), _derive(self.seed))
        return [_save(encryptor.encrypt_symmetric(_encode(vector))) for vector in vectors]

    def decrypt(self, reply: bytes) -> Integers:
        """The noise is not checked: it depends on the key, and a refusal would tell the sender."""
        ciphertext = _load_ciphertext(reply, _reply_level())
        decryptor = seal.Decryptor(_context(), _derive(self.seed))
        plaintext = seal.Plaintext()
        decryptor.decrypt(ciphertext, plaintext)
        return np.array(_encoder().decode_uint64(plaintext), np.int64)


def load_factor(data: bytes) -> Factor:
    factor = _load_ciphertext(data, _context().first_parms_id())
    seal.Evaluator(_context()).transform_to_ntt_inplace(factor)
    return factor


def prepare(data: bytes) -> bytes:
    """A peer's ciphertext in a form that is twice as large, and three times as fast to load."""
    return _save(load_factor(data))


def load_prepared(data: bytes) -> Factor:
    return _load(seal.Ciphertext(), data)


def multiply_and_mask(
    public_key: bytes, ciphertexts: list[bytes], multipliers: Integers
) -> tuple[bytes, Integers]:
    return masked_sum(public_key, list(map(load_factor, ciphertexts)), multipliers)


def masked_sum(
    public_key: bytes, factors: list[Factor], multipliers: Integers
) -> tuple[bytes, Integers]:
    """Return the reply, which decrypts to the sum of the products plus a mask, and that mask."""
    context = _context()
    evaluator = seal.Evaluator(context)
    mask = shares.uniform(SLOTS)
    # A fresh public-key encryption re-randomises the reply.
    reply = seal.Ciphertext()
    seal.Encryptor(context, _load_public_key(public_key)).encrypt(_encode(mask), reply)
    total, term = None, seal.Ciphertext()
    for factor, multiplier in zip(factors, multipliers, strict=True):
        if multiplier.any():  # SEAL refuses to multiply by zero.
            plaintext = _encode(multiplier)
            evaluator.transform_to_ntt_inplace(plaintext, context.first_parms_id())
            evaluator.multiply_plain(factor, plaintext, term)
            if total is None:
                total, term = term, seal.Ciphertext()
            else:
                evaluator.add_inplace(total, term)
    if total is not None:
        evaluator.transform_from_ntt_inplace(total)
        evaluator.add_inplace(reply, total)
    evaluator.mod_switch_to_inplace(reply, _reply_level())
    return _save(reply), mask


def _parameters() -> Any:
    parameters = seal.EncryptionParameters(seal.SCHEME_TYPE.BFV)
    parameters.set_poly_modulus_degree(SLOTS)
    sizes = _KEPT_PRIME_BITS + _DROPPED_PRIME_BITS + _KEY_PRIME_BITS
    parameters.set_coeff_modulus(seal.CoeffModulus.Create(SLOTS, sizes))
    parameters.set_plain_modulus(seal.Modulus(shares.MODULUS))
    return parameters


def _checked_context(parameters: Any, *, all_levels: bool) -> Any:
    context = seal.SEALContext(parameters, all_levels, seal.SEC_LEVEL_TYPE.TC128)
    if not context.parameters_set():
        raise RuntimeError(f"SEAL refused the parameters: {context.parameters_error_message()}")
    return context


@functools.cache
def _context() -> Any:
    return _checked_context(_parameters(), all_levels=True)


@functools.cache
def _encoder() -> Any:
    return seal.BatchEncoder(_context())


def _reply_level() -> Any:
    level = _context().first_context_data()
    for _ in _DROPPED_PRIME_BITS:
        level = level.next_context_data()
    return level.parms_id()


@functools.lru_cache(maxsize=4)
def _derive(seed: bytes) -> Any:
    # The seeded context makes the secret key and nothing else: it would repeat its randomness.
    parameters = _parameters()
    parameters.set_random_generator(seal.Blake2xbPRNGFactory(struct.unpack("<8Q", seed)))
    return seal.KeyGenerator(_checked_context(parameters, all_levels=False)).secret_key()


def _encode(vector: Integers) -> Any:
    plaintext = seal.Plaintext()
    _encoder().encode((vector % shares.MODULUS).tolist(), plaintext)
    return plaintext


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with temporary_folder_errors():
        descriptor, name = tempfile.mkstemp(prefix="vfl-")
        os.close(descriptor)
        try:
            yield Path(name)
        finally:
            Path(name).unlink()


def _save(public_object: Any) -> bytes:
    with _scratch_file() as path:
        try:
            public_object.save(str(path))
        except RuntimeError as error:  # SEAL says "I/O error", and not which.
            raise OSError(f"SEAL cannot write there ({error})") from error
        return path.read_bytes()


def _load(empty: Any, data: bytes) -> Any:
    require(len(data) <= _MAX_OBJECT_BYTES, "an oversized BFV key or ciphertext")
    with _scratch_file() as path:
        path.write_bytes(data)
        try:
            empty.load(_context(), str(path))
        except (RuntimeError, ValueError, IndexError, OverflowError, MemoryError):
            raise ProtocolError("A peer sent a malformed BFV key or ciphertext.") from None
    return empty


@functools.lru_cache(maxsize=4)
def _load_public_key(data: bytes) -> Any:
    return _load(seal.PublicKey(), data)


def _load_ciphertext(data: bytes, level: Any) -> Any:
    ciphertext = _load(seal.Ciphertext(), data)
    require(
        ciphertext.parms_id() == level
        and ciphertext.size() == 2
        and not ciphertext.is_ntt_form()
        and not ciphertext.is_transparent(),
        "a BFV ciphertext of the wrong form",
    )
    return ciphertext
