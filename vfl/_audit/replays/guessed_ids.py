"""A host tests guesses at the guest's other ids against the messages of an intersection."""

import hashlib
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import vfl
from vfl._audit import samples, tables
from vfl._audit.claims import Scores, claim
from vfl._audit.replays.scoring import by_chance
from vfl._audit.runs import Evidence, Run
from vfl._audit.tables import LEAD, ROWS
from vfl._encoding import Matrix
from vfl_psi.blinding import DOMAIN, BlindingKey
from vfl_psi.hash_to_curve import hash_to_curve


@claim(
    "The host hashes and blinds guessed ids in every way that it can, and looks for them in its "
    "messages. Control: ids are hashed and not blinded",
    [samples.ALIGNMENT],
)
def guessed_ids_cannot_be_tested_against_psi_messages(evidence: Evidence) -> Scores:
    guest, host, _ = (set(party._keys()) for party in samples.overlapping_parties())
    everyone = vfl.Party("guesses", pd.DataFrame(index=tables.ids(4 * ROWS)), "id")._keys()
    guesses = [id for id in everyone if id not in host]
    truth = np.array([id in guest for id in guesses], float)
    with mock.patch.object(BlindingKey, "multiply", lambda _, points: list(points)):
        control = _hits(Run.of(samples.ALIGNMENT.play), guesses)
    real = _hits(evidence.run, guesses)
    return Scores(
        "AUC",
        by_chance(roc_auc_score, truth, real),
        *(roc_auc_score(truth, real), roc_auc_score(truth, control)),
        real_at_most=0.5,
        control_at_least=0.99,
    )


def _hits(run: Run, guesses: list[bytes]) -> Matrix:
    seen = b"".join(read.crossing.data for read in run.view(LEAD).received())
    key = next(call.arguments[0] for call in run.calls[BlindingKey, "blind"] if call.party == LEAD)

    def spellings(id: bytes) -> list[bytes]:
        point = hash_to_curve(id, DOMAIN)
        digests = [hashlib.new(name, id).digest() for name in ("sha256", "sha512", "sha3_256")]
        return [id, *(value[:12] for value in (*digests, point, key.blind([id]), key.tag(point)))]

    return np.array([any(value in seen for value in spellings(id)) for id in guesses], float)
