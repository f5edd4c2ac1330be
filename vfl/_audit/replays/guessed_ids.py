"""A party tests guesses at its peer's other ids against the messages of an intersection."""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from unittest import mock

import numpy as np
import pandas as pd

import vfl
from vfl._audit import samples, tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import AUC
from vfl._audit.runs import Evidence, Run
from vfl._audit.tables import LEAD
from vfl._base.arrays import Matrix
from vfl._base.leakage import Form
from vfl_crypto.blinding import DOMAIN, BlindingKey, cut
from vfl_crypto.hash_to_curve import hash_to_curve
from vfl_crypto.ot import base
from vfl_crypto.ot.extension import Blocks, Bytes, ExtensionReceiver, ExtensionSender
from vfl_psi.kkrt import cuckoo, matching, oprf


@claim(
    "The host hashes and blinds guessed ids in every way that it can, and looks for them in its "
    "messages. Control: ids are hashed and not blinded",
    [samples.ALIGNMENT],
)
def guessed_ids_cannot_be_tested_against_psi_messages(evidence: Evidence) -> Scores:
    guest, host, _ = samples.overlapping_parties()
    leak = mock.patch.object(BlindingKey, "multiply", lambda _, points: list(points))
    return _scores(evidence, host, guest, _hits, leak)


@claim(
    "The host makes tags for guessed ids from its own rows, and looks for them and for the ids' "
    "fingerprints in its messages. Control: it knows the guest's secret choices",
    [samples.KKRT],
)
def a_host_cannot_test_guessed_ids_against_kkrt_psi(evidence: Evidence) -> Scores:
    guest, host, _ = samples.overlapping_parties(samples.KKRT_ROWS)
    leak = mock.patch.object(matching, "secret_bits", lambda count: np.ones(count, bool))
    return _scores(evidence, host, guest, _tag_hits, leak)


@claim(
    "The guest looks for guessed ids' code words in the host's rows, as they came and less its own "
    "streams. Control: both seeds of each OT are the same",
    [samples.KKRT],
)
def a_guest_cannot_test_guessed_ids_against_kkrt_psi(evidence: Evidence) -> Scores:
    guest, host, _ = samples.overlapping_parties(samples.KKRT_ROWS)
    leak = mock.patch.object(base, "secret_bits", lambda count: np.zeros(count, bool))
    return _scores(evidence, guest, host, _word_hits, leak)


def _scores(
    evidence: Evidence,
    guesser: vfl.Party,
    peer: vfl.Party,
    hits: Callable[[Run, list[bytes]], Matrix],
    leak: AbstractContextManager[object],
) -> Scores:
    own, theirs = set(guesser._keys()), set(peer._keys())
    everyone = vfl.Party("guesses", pd.DataFrame(index=tables.ids(2 * len(own))), "id")._keys()
    guesses = [id for id in everyone if id not in own]
    truth = np.array([id in theirs for id in guesses], float)
    with leak:
        control = hits(Run.of(evidence.sample.play), guesses)
    real = hits(evidence.run, guesses)
    return AUC.scores([(truth, real)], [(truth, control)], at_most=0.5, at_least=0.99)


def _hits(run: Run, guesses: list[bytes]) -> Matrix:
    seen = b"".join(read.crossing.data for read in run.view(LEAD).received())
    key = run.owners((BlindingKey, "blind"), LEAD)[0]

    def spellings(id: bytes) -> list[bytes]:
        point = hash_to_curve(id, DOMAIN)
        digests = [hashlib.new(name, id).digest() for name in ("sha256", "sha512", "sha3_256")]
        return [id, *(value[:12] for value in (*digests, point, key.blind([id]), key.tag(point)))]

    return np.array([any(value in seen for value in spellings(id)) for id in guesses], float)


def _tag_hits(run: Run, guesses: list[bytes]) -> Matrix:
    received = b"".join(read.fields["tags"] for read in run.view(LEAD).received(Form.BLINDED))
    seen = set(cut(received, oprf.TAG.itemsize))
    [encoded] = (call for call in run.calls[ExtensionReceiver, "encode"] if call.party == LEAD)
    prints, bins, words = _hashed(run, guesses)
    at, (own, _) = bins.ravel(), encoded.result
    words, inputs = words.repeat(cuckoo.CHOICES, axis=0), prints.repeat(cuckoo.CHOICES, axis=0)
    # The guest's row is the host's, plus the bits that it selects of the words' difference.
    candidates = own[at] ^ encoded.arguments[1][at] ^ words, words
    tags = [oprf.hash_rows(rows, at, inputs).reshape(bins.shape) for rows in candidates]
    spellings = np.column_stack([*tags, oprf.shortened(prints)])
    return np.array([any(tag.tobytes() in seen for tag in row) for row in spellings], float)


def _word_hits(run: Run, guesses: list[bytes]) -> Matrix:
    [selected] = (call for call in run.calls[ExtensionSender, "select"] if call.party is None)
    selector, masked = selected.arguments
    streams = selected.result ^ (masked & selector.secret)
    seen = {row.tobytes() for row in np.vstack([masked, masked ^ streams])}
    return np.array([word.tobytes() in seen for word in _hashed(run, guesses)[2]], float)


def _hashed(run: Run, guesses: list[bytes]) -> tuple[Blocks, cuckoo.Bins, Bytes]:
    """Fingerprints, bins and code words, under the key that both parties have."""
    key, size, _ = run.calls[cuckoo, "hash_ids"][0].arguments
    prints, bins = cuckoo.hash_ids(key, size, guesses)
    return prints, bins, oprf.code_words(key, prints)
