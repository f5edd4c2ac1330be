"""Paillier ciphertexts have fresh, uniform randomness, which says nothing of their making."""

import os
import random
from collections.abc import Callable
from functools import partial
from unittest import mock

import numpy as np
from gmpy2 import invert, legendre, mpz
from scipy import stats

from vfl._audit import samples
from vfl._audit.claims import UncheckedError, claim, counted, expect, expect_plausible
from vfl._audit.decrypting import TextbookKey, paillier_ciphertexts, paillier_keys
from vfl._audit.runs import Evidence
from vfl._audit.uniformity import Slots
from vfl._base.leakage import Form
from vfl_crypto.paillier import batches
from vfl_crypto.paillier.keys import PrivateKey
from vfl_crypto.workers import Workers

_SAMPLED = 16
"""Of each key's ciphertexts, where each takes a full exponentiation."""


@claim(
    "The secret key recovers each ciphertext's randomness, which is uniform and never repeats",
    samples.with_form(Form.PAILLIER),
)
def paillier_ciphertexts_are_fresh(evidence: Evidence) -> str:
    by_key = paillier_ciphertexts(evidence.run, Form.PAILLIER, Form.MASKED_PAILLIER)
    for key, ciphertexts in by_key.items():
        _expect_fresh(key, ciphertexts, "randomness")
    return counted(sum(map(len, by_key.values())), "ciphertexts")


@claim(
    "Each returned ciphertext, divided by the bare product that it came from, has fresh randomness",
    samples.with_form(Form.MASKED_PAILLIER),
)
def returned_paillier_ciphertexts_are_rerandomised(evidence: Evidence) -> str:
    run = evidence.run
    keys = paillier_keys(run)
    bare: dict[mpz, mpz] = {}
    for call in run.calls[batches, "mask_results"]:
        public, _, products, _ = call.arguments
        bare |= dict(zip(keys[public.n].ciphertexts(call.result[0]), products, strict=True))
    by_key = paillier_ciphertexts(run, Form.MASKED_PAILLIER)
    for key, returned in by_key.items():
        expect(bare.keys() >= set(returned), "a product was returned without being masked")
        _expect_fresh(key, [c * invert(bare[c], key.n) for c in returned], "added randomness")
    return counted(sum(map(len, by_key.values())), "returned ciphertexts")


@claim(
    "Encrypting and masking run again, and each draws from the operating system as many bits as "
    "its r and its masks have. A table or a short exponent would draw fewer",
    samples.with_form(Form.PAILLIER),
)
def paillier_draws_all_of_its_random_bits(evidence: Evidence) -> str:
    run = evidence.run
    steps: list[tuple[str, Callable[[], object], int]] = []
    for key in run.owners((PrivateKey, "__init__")):
        steps.append(("the key holder's encryption", partial(key.encrypt, [0]), key.public.bits))
        steps.append(("an encryption", partial(key.public.encrypt, 0), key.public.bits))
    with Workers(1) as workers:
        for call in run.calls[batches, "mask_results"][:1]:
            public, packing, products, _ = call.arguments
            mask = partial(batches.mask_results, public, packing, products[:1], workers)
            steps.append(("masking", mask, public.bits + packing.slots * (packing.slot_bits - 1)))
        for what, step, needed in steps:
            # The least of several, since a table is filled once and a rejected draw counts twice.
            drawn = min(_bits_drawn(step) for _ in range(4))
            expect(drawn >= needed, f"{what} draws {drawn:,} random bits, and needs {needed:,}")
    return counted(len(steps), "steps")


@claim(
    "phe decrypts the ciphertexts that crossed to the same numbers, and we decrypt phe's",
    [samples.LINEAR, samples.FM],
)
def paillier_is_the_standard_scheme(evidence: Evidence) -> str:
    try:
        import phe
    except ImportError:
        raise UncheckedError("needs the audit extra: pip install 'vfl[audit]'") from None
    count = 0
    by_key = paillier_ciphertexts(evidence.run, Form.PAILLIER, Form.MASKED_PAILLIER)
    for key, ciphertexts in by_key.items():
        ours, public = PrivateKey(key.p, key.q), phe.PaillierPublicKey(int(key.n))
        theirs = phe.PaillierPrivateKey(public, key.p, key.q)
        for ciphertext in _some(ciphertexts):
            plaintext = theirs.raw_decrypt(int(ciphertext))
            expect(ours.decrypt(ciphertext) == plaintext, "phe decrypts a ciphertext differently")
            count += 1
        expect(ours.decrypt(mpz(public.raw_encrypt(plaintext))) == plaintext, "phe's is misread")
    return counted(count, "ciphertexts")


def _bits_drawn(step: Callable[[], object]) -> int:
    source = mock.Mock(wraps=os.urandom)
    # `secrets` reads the same generator under another name.
    with mock.patch.object(os, "urandom", source), mock.patch.object(random, "_urandom", source):
        step()
    return 8 * sum(call.args[0] for call in source.call_args_list)


def _expect_fresh(key: TextbookKey, ciphertexts: list[mpz], what: str) -> None:
    # Modulo n, a ciphertext is r**n alone. Repeats modulo one prime would also factor n.
    for prime in (key.p, key.q):
        residues = [ciphertext % prime for ciphertext in ciphertexts]
        expect(len({1, *residues}) > len(residues), f"the {what} is missing or repeats")
        squares = sum(legendre(residue, prime) == 1 for residue in residues)
        p_value = stats.binomtest(squares, len(residues)).pvalue
        expect_plausible(p_value, f"the {what} keeps to a subgroup")
    found = np.array(
        [[key.randomness(c) * 2**256 // int(key.n)] for c in _some(ciphertexts)], object
    )
    expect_plausible(Slots(what, found, 2**256).p_value(), f"the {what} is not uniform")


def _some(ciphertexts: list[mpz]) -> list[mpz]:
    return ciphertexts[:: -(-len(ciphertexts) // _SAMPLED)]
