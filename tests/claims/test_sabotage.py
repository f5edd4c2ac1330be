"""Each fault, put into the product, makes `vfl audit` fail on the claim that it breaks.

The jobs still give the right model under every one of them.
"""

import json
import secrets
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from gmpy2 import mpz

from tests.support import cli
from vfl._audit import auditing
from vfl._horizontal import privacy
from vfl._horizontal.tabular import training
from vfl._vertical import whitening
from vfl._vertical.protocols import host_streams, residuals
from vfl_crypto import bfv, discrete_gaussian, padded_sums, randomness, shares
from vfl_crypto.channel import Message
from vfl_crypto.paillier import batches, fixed_base
from vfl_crypto.paillier.keys import PrivateKey, PublicKey
from vfl_crypto.paillier.packing import Packing
from vfl_crypto.sums import masked
from vfl_psi.blinding import BlindingKey

pytestmark = pytest.mark.fresh_keys
LINEAR, LOGISTIC, HOSTS = (
    "linear regression",
    "logistic regression",
    "logistic regression, two hosts",
)
NETWORK = "over the network"


def paillier_without_randomness(patch):
    patch(fixed_base.PowerTable, "random_powers", lambda self, count: self.powers([0] * count))
    return LINEAR, "paillier_ciphertexts_are_fresh"


def paillier_with_short_randomness(patch):
    def encrypt(self, plaintext):
        return pow(mpz(secrets.randbits(64)), self.n, self.square) * (1 + plaintext * self.n)

    patch(PublicKey, "encrypt", lambda self, plaintext: encrypt(self, plaintext) % self.square)
    return LINEAR, "returned_paillier_ciphertexts_are_rerandomised"


def no_rerandomisation(patch):
    def add_masks(key, sums, masks):
        pairs = zip(sums, masks, strict=True)
        return key.ciphertexts_to_bytes(c * (1 + mask * key.n) % key.square for c, mask in pairs)

    patch(batches, "_add_masks", add_masks)
    return LINEAR, "returned_paillier_ciphertexts_are_rerandomised"


def an_unmasked_spare_slot(patch, draw=Packing.draw_masks):
    patch(Packing, "draw_masks", lambda self: [*draw(self)[:-1], self.bound])
    return LINEAR, "every_masked_slot_is_uniform"


def an_unmasked_spare_lattice_slot(patch, uniform=shares.uniform):
    def all_but_the_last(*shape, **source):
        return uniform(*shape, **source) * (np.arange(shape[-1]) != bfv.SLOTS - 1)

    patch(shares, "uniform", all_but_the_last)
    return LOGISTIC, "every_masked_slot_is_uniform"


def no_modulus_switch(patch):
    patch(bfv, "_reply_level", lambda: bfv._context().first_parms_id())
    return LOGISTIC, "bfv_noise_is_independent_of_the_multiplier"


def a_reused_mask(patch, draw=Packing.draw_masks):
    drawn = {}
    patch(Packing, "draw_masks", lambda self: drawn.setdefault(self, draw(self)))
    return LINEAR, "masks_are_never_reused"


def a_reused_pad(patch):
    patch(padded_sums.Stock, "take", lambda self, count: np.column_stack(self._columns[:count]))
    return "factorization machine", "masks_are_never_reused"


def pairwise_masks_that_serve_every_round(patch):
    def pair_mask(key, advert, round, own, other):
        return bytes(sorted([own, other])) * 16, 1 if own < other else -1

    patch(masked, "_pair_mask", pair_mask)
    return "secure aggregation", "masks_are_never_reused"


def no_pairwise_masks(patch):
    patch(masked, "_pair_mask", lambda *_: (None, 0))
    apply = masked._apply_masks
    patch(masked, "_apply_masks", lambda values, masks: apply(values, [m for m in masks if m[1]]))
    return "one-row clients", "an_update_does_not_give_a_row"


def a_seeded_blinding_key(patch, make=BlindingKey.__init__):
    patch(BlindingKey, "__init__", lambda self: make(self, b"\1" * 32))
    return "ratings, two hosts", "every_run_has_fresh_secrets"


def no_secret_rotation(patch):
    patch(whitening.randomness, "rotation", np.eye)
    return LINEAR, "every_run_has_fresh_secrets"


def psi_without_shuffling(patch):
    patch(randomness, "permutation", np.arange)
    return "alignment", "psi_shuffles_every_list"


def half_the_dp_noise(patch, sample=discrete_gaussian.sample):
    patch(discrete_gaussian, "sample", lambda count, variance: sample(count, variance / 2))
    return "differential privacy", "the_noise_pays_for_the_privacy_budget"


def an_accountant_that_halves_the_cost(patch, epsilon_of=privacy.epsilon_of):
    patch(privacy, "epsilon_of", lambda *arguments: epsilon_of(*arguments) / 2)
    uncached = privacy.calibrated.__wrapped__
    patch(privacy, "calibrated", uncached)
    patch(training, "calibrated", uncached)
    return "differential privacy", "the_noise_pays_for_the_privacy_budget"


def a_partial_score_in_the_clear(patch):
    class PartialScores(Message, tag="train/partial-scores/1"):
        scores: bytes

    def host(guest, own, *rest, role=residuals.host_logistic):
        guest.send(PartialScores(own.values.tobytes()))
        return role(guest, own, *rest)

    def guest(hosts, *rest, role=residuals.guest_logistic):
        hosts[0].receive(PartialScores)
        return role(hosts, *rest)

    patch(residuals, "host_logistic", host)
    patch(residuals, "guest_logistic", guest)
    return LOGISTIC, "only_declared_messages_cross", "no_value_of_a_row_crosses_in_the_clear"


def a_partial_score_in_the_clear_in_a_declared_message(patch):
    patch(host_streams, "key_stream", lambda *_: bytes)
    return HOSTS, "every_masked_slot_is_uniform", "scores_do_not_give_a_binary_column"


def a_key_in_a_repr(patch):
    patch(PrivateKey, "__repr__", lambda self: f"PrivateKey({self.p:#x})")
    return LINEAR, "no_repr_shows_a_secret"


def secrets_in_a_log_a_checkpoint_and_a_temporary_file(patch):
    def encrypt(key, *rest, encrypt=batches.encrypt_rows):
        print(f"Encrypting under {key.p}", file=sys.stderr)
        Path(tempfile.gettempdir(), "key").write_text(str(key.q))
        Path(tempfile.gettempdir(), "..", "bank", "key.checkpoint").write_text(hex(key.q))
        return encrypt(key, *rest)

    patch(batches, "encrypt_rows", encrypt)
    return (
        NETWORK,
        "no_log_or_error_holds_a_secret",
        "checkpoints_hold_no_key_and_are_never_sent",
        "no_temporary_file_holds_a_secret",
    )


def a_replay_that_no_longer_works(patch):
    patch(auditing.guessed_ids, "_hits", lambda run, guesses: np.zeros(len(guesses)))
    return "alignment", "guessed_ids_cannot_be_tested_against_psi_messages"


SABOTAGES = [
    *(paillier_without_randomness, paillier_with_short_randomness, no_rerandomisation),
    *(an_unmasked_spare_slot, an_unmasked_spare_lattice_slot, no_modulus_switch),
    *(a_reused_mask, a_reused_pad, pairwise_masks_that_serve_every_round, no_pairwise_masks),
    *(a_seeded_blinding_key, no_secret_rotation, psi_without_shuffling),
    *(half_the_dp_noise, an_accountant_that_halves_the_cost),
    *(a_partial_score_in_the_clear, a_partial_score_in_the_clear_in_a_declared_message),
    *(a_key_in_a_repr, secrets_in_a_log_a_checkpoint_and_a_temporary_file),
    a_replay_that_no_longer_works,
]


@pytest.mark.parametrize("sabotage", SABOTAGES)
def test_the_audit_fails_on(sabotage, monkeypatch, tmp_path):
    sample, *claims = sabotage(monkeypatch.setattr)
    assert set(claims) <= set(auditing.plan_for()[sample])
    # Only the part of the audit that should catch it, to keep the tests short.
    monkeypatch.setattr(auditing, "plan_for", lambda only: {sample: claims})
    assert cli("audit", "--jobs", 1, "--json", tmp_path / "audit.json") == 1
    for verdict in json.loads((tmp_path / "audit.json").read_text())["claims"]:
        [finding] = verdict["findings"]
        print(finding["detail"])
        assert finding["result"] == "fail"
        assert "could not finish" not in finding["detail"]
