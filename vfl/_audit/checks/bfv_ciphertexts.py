"""BFV and CKKS ciphertexts are fresh, and a BFV reply hides its multiplier from the key holder."""

import math
from typing import Any

import numpy as np
from tenseal import sealapi as seal

from vfl._audit import samples
from vfl._audit.claims import claim, counted, expect
from vfl._audit.decrypting import bfv_key
from vfl._audit.runs import Evidence, Run
from vfl._base.leakage import Form
from vfl._transcripts.reading import Read
from vfl_crypto import bfv
from vfl_crypto.sums.schemes import Ckks

_MARGIN_BITS = 40


@claim(
    "No two ciphertexts share their random half, and one that is computed again gets another",
    samples.with_form(Form.BFV, Form.CKKS),
)
def bfv_ciphertexts_are_fresh_and_rerandomised(evidence: Evidence) -> str:
    run = evidence.run
    ciphertexts = [_load(read.fields["ciphertext"]) for read in run.made(Form.BFV, Form.MASKED_BFV)]
    for reply in run.made(Form.MASKED_BFV)[:1]:
        ciphertexts.append(_load(bfv.masked_sum(*_inputs(run, reply))[0]))
    for read in run.made(Form.CKKS):
        data = read.fields["ciphertexts"]
        scheme, _, size = next(
            c.arguments for c in run.calls[Ckks, "load"] if c.arguments[1] == data
        )
        ciphertexts += scheme.load(data, size).ciphertext()
    halves = [_random_half(ciphertext) for ciphertext in ciphertexts]
    expect(len(set(halves)) == len(halves), "two ciphertexts have the same randomness")
    return counted(len(halves), "ciphertexts")


@claim(
    "The key holder measures the same noise in each reply as for a multiplier of zero, and the "
    f"dropped modulus exceeds the job's noise by {_MARGIN_BITS} bits",
    samples.with_form(Form.MASKED_BFV),
)
def bfv_noise_is_independent_of_the_multiplier(evidence: Evidence) -> str:
    run = evidence.run
    replies = run.made(Form.MASKED_BFV)
    measured = counted(len(replies), "replies")
    public_key, factors, multipliers = _inputs(run, replies[0])
    for_zero, _ = bfv.masked_sum(public_key, factors, np.zeros_like(multipliers))
    expected = _budget(bfv_key(run, replies[0]), _load(for_zero))
    for reply in replies:
        excess = expected - _budget(bfv_key(run, reply), _load(reply.fields["ciphertext"]))
        # SEAL gives the largest coefficient's size in whole bits.
        expect(
            abs(excess) <= 1, f"a reply has {excess} bits more noise than for a multiplier of zero"
        )

    sent = seal.Ciphertext()
    seal.Evaluator(bfv._context()).transform_from_ntt(factors[0], sent)
    fresh, kept = _modulus_bits(sent), _modulus_bits(_load(for_zero))
    plain = bfv._context().first_context_data().parms().plain_modulus().value()
    budget = _budget(bfv_key(run, replies[0]), sent)
    noise = 2.0 ** (fresh - budget) / plain
    expect(noise > 4, "a fresh ciphertext has no noise")
    products = sum(len(call.arguments[1]) + 1 for call in run.calls[bfv, "masked_sum"])
    worst = products * noise * bfv.SLOTS * plain / 2
    margin = fresh - kept - math.log2(2 * worst * bfv.SLOTS)
    expect(margin >= _MARGIN_BITS, f"the modulus switch leaves a margin of {margin:.0f} bits")
    return f"{measured}, margin {margin:.0f} bits"


def _inputs(run: Run, reply: Read) -> tuple[Any, ...]:
    calls = run.calls[bfv, "masked_sum"]
    return next(call.arguments for call in calls if call.result[0] == reply.fields["ciphertext"])


def _load(data: bytes) -> Any:
    return bfv._load(seal.Ciphertext(), data)


def _random_half(ciphertext: Any) -> tuple[int, ...]:
    """The start of the second polynomial, which does not depend on the plaintext."""
    start = ciphertext.poly_modulus_degree() * ciphertext.coeff_modulus_size()
    return tuple(ciphertext[start + at] for at in range(4))


def _budget(key: bfv.SecretKey, ciphertext: Any) -> int:
    decryptor = seal.Decryptor(bfv._context(), bfv._derive(key.seed))
    return int(decryptor.invariant_noise_budget(ciphertext))


def _modulus_bits(ciphertext: Any) -> int:
    level = bfv._context().get_context_data(ciphertext.parms_id())
    return int(level.total_coeff_modulus_bit_count())
