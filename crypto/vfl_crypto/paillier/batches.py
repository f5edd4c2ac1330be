"""The steps that every packed Paillier product shares: encrypt rows, mask results, decrypt them."""

import numpy as np
from gmpy2 import mpz

from vfl_crypto.channel import Message, require
from vfl_crypto.paillier.keys import PrivateKey, PublicKey
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.shares import MODULUS, Integers
from vfl_crypto.workers import Workers, even_slices

_RESULTS_PER_TASK = 32


class PaillierKey(Message, tag="paillier/key/1"):
    """Key holder to the parties that multiply its ciphertexts: a fresh public key."""

    modulus: bytes


def offered_key(offer: PaillierKey, agreed_bits: int) -> PublicKey:
    key = PublicKey.from_bytes(offer.modulus)
    require(key.bits == agreed_bits, "a Paillier key of another size than was agreed")
    return key


def encrypt_rows(key: PrivateKey, packing: Packing, rows: Integers) -> bytes:
    return key.public.ciphertexts_to_bytes(key.encrypt([packing.pack(r) for r in rows.tolist()]))


def mask_results(
    key: PublicKey, packing: Packing, results: list[mpz], workers: Workers
) -> tuple[bytes, Integers]:
    """Mask every slot and re-randomise. Also return the masks modulo the prime, a row a result."""
    masks = [packing.draw_masks() for _ in results]
    tasks = (
        (key, results[run], [packing.pack(mask) for mask in masks[run]])
        for run in even_slices(len(results), _RESULTS_PER_TASK)
    )
    return b"".join(workers.map(_add_masks, tasks)), _reduced(masks)


def decrypt_slots(
    key: PrivateKey, packing: Packing, data: bytes, count: int, workers: Workers
) -> Integers:
    """The masked slots modulo the prime, a row a result."""
    results = key.public.ciphertexts_from_bytes(data, count)
    tasks = ((key, packing, results[run]) for run in even_slices(count, _RESULTS_PER_TASK))
    return _reduced([slots for batch in workers.map(_decrypt, tasks) for slots in batch])


def _reduced(slots: list[list[int]]) -> Integers:
    return np.array([[slot % MODULUS for slot in result] for result in slots], np.int64)


def _add_masks(key: PublicKey, sums: list[mpz], masks: list[int]) -> bytes:
    # Without the fresh randomness, the key holder could test guesses at the multipliers.
    return key.ciphertexts_to_bytes(
        total * key.encrypt(mask) % key.square for total, mask in zip(sums, masks, strict=True)
    )


def _decrypt(key: PrivateKey, packing: Packing, results: list[mpz]) -> list[list[int]]:
    return [packing.unpack(key.decrypt(result)) for result in results]
