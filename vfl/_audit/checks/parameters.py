"""Keys are large enough, and secrets do not come from a generator that can be seeded."""

import ast
from pathlib import Path

import tenseal

import vfl_crypto
import vfl_psi
from vfl._audit import samples
from vfl._audit.claims import claim, counted, expect
from vfl._audit.decrypting import paillier_keys
from vfl._audit.runs import Evidence, Sample
from vfl._base.leakage import Form
from vfl_crypto import bfv
from vfl_crypto.bfv import BfvKey
from vfl_crypto.sums.encrypted import SumKey

_PAILLIER_BITS = 2048
_MOST_MODULUS_BITS = {4096: 109, 8192: 218, 16384: 438, 32768: 881}
"""By ring degree, for 128-bit security: the Homomorphic Encryption Standard's table."""
_SEEDABLE = {"random", "default_rng", "RandomState", "random_state", "mpz_random", "mpz_urandomb"}


@claim(
    f"Paillier moduli have {_PAILLIER_BITS} bits and two distant primes of half that. BFV "
    "moduli are within the standard's limit for 128-bit security",
    samples.with_form(Form.PAILLIER, Form.BFV, Form.CKKS),
)
def keys_are_large_enough(evidence: Evidence) -> str:
    run, levels = evidence.run, []
    keys = paillier_keys(run).values()
    for key in keys:
        sizes = [number.bit_length() for number in (key.p, key.q, key.p - key.q)]
        expect(key.n.bit_length() >= _PAILLIER_BITS, "a Paillier key is too short")
        expect(min(sizes) > _PAILLIER_BITS // 2 - 100, "a key's primes are small or close")
    for read in run.made(Form.KEY):
        if read.tag == BfvKey.tag():
            public_key = bfv._load_public_key(read.fields["key"])
            levels.append(bfv._context().get_context_data(public_key.parms_id()))
        elif read.tag == SumKey.tag() and Form.CKKS in evidence.sample.forms:
            context = tenseal.context_from(read.fields["key"], 1)
            expect(not context.has_secret_key(), "a CKKS key was sent with its secret")
            levels.append(context.seal_context().data.key_context_data())
    for level in levels:
        most = _MOST_MODULUS_BITS.get(level.parms().poly_modulus_degree(), 0)
        expect(level.total_coeff_modulus_bit_count() <= most, "a BFV modulus is too large")
    return counted(len(keys) + len(levels), "keys")


def _source_files() -> list[Path]:
    folders = (Path(package.__path__[0]) for package in (vfl_crypto, vfl_psi))
    return [file for folder in folders for file in folder.rglob("*.py")]


@claim(
    "The installed source of vfl_crypto and vfl_psi names no generator of Python, numpy or GMP",
    [Sample("source code", _source_files)],
)
def secrets_come_from_the_operating_system(evidence: Evidence) -> str:
    files = evidence.run.result
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes())):
            names = (getattr(node, field, None) or "" for field in ("attr", "name", "module"))
            used = _SEEDABLE.intersection(part for name in names for part in name.split("."))
            expect(not used, f"{file.name} uses {' and '.join(used)}")
    return counted(len(files), "files")
