"""Every message that may cross in a horizontal job, and what it opens."""

from vfl._base.leakage import Content, Form, Leakage, both_ways, clear
from vfl._horizontal import membership, protocol
from vfl._horizontal.topologies import mixing
from vfl._net.handshake import Hello
from vfl_crypto.sums import encrypted, masked
from vfl_crypto.sums.rounds import Vector

ROUNDS = Leakage(
    "Any horizontal job",
    to_host={
        membership.Join: Content(Form.POOLED, "the settings"),
        membership.Roster: Content(Form.POOLED, "who takes part"),
        protocol.Begin: Content(Form.POOLED),
        protocol.Task: Content(Form.POOLED, "who is in each sum"),
        protocol.Piece: Content(Form.POOLED, "the model in each round, from which the sums follow"),
        protocol.Finish: Content(Form.POOLED),
    },
    to_guest={
        membership.Credential: Content(Form.KEY),
        protocol.Ready: clear(
            "each party's column names, kinds, formats and floors, or its module's shape and that "
            "its loss is the coordinator's"
        ),
    },
) + both_ways({Hello: clear(), protocol.Stored: clear()})

SECURE = Leakage(
    "Secure aggregation",
    to_host={masked.Survivors: Content(Form.POOLED, "who dropped out")},
    to_guest={
        Vector: Content(Form.MASKED_VECTOR),
        masked.Revealed: Content(Form.RECOVERY, "each sum of at least `threshold` parties"),
    },
) + both_ways(
    {
        masked.Adverts: Content(Form.KEY),
        masked.SealedShares: Content(Form.RECOVERY),
        masked.Confirmations: Content(Form.RECOVERY),
    }
)


def _encrypted(title: str, form: Form) -> Leakage:
    return Leakage(
        title,
        to_host={encrypted.EncryptedPiece: Content(form, "each sum, if it holds the key")},
        to_guest={
            encrypted.EncryptedPiece: Content(form),
            Vector: Content(Form.POOLED, "each sum"),
        },
    ) + both_ways({encrypted.SumKey: Content(Form.KEY)})


CKKS = _encrypted("CKKS sums", Form.CKKS)
_SUMS = {
    "secure": SECURE,
    "paillier": _encrypted("Paillier sums", Form.PAILLIER),
    "ckks": CKKS,
    "plain": Leakage(
        "Plain sums, which are **unprotected**",
        to_guest={Vector: Content(Form.OWN_SUM, "each party's own term of each sum")},
    ),
}
GOSSIP = Leakage("Gossip between two neighbours, **unprotected** without a budget") + both_ways(
    {
        Hello: clear(),
        mixing.Weight: clear("each neighbour's number of examples"),
        mixing.Neighbourhood: clear("their total around each neighbour"),
        mixing.Model: clear(),
        protocol.Piece: Content(Form.OWN_SUM, "each neighbour's model in each exchange"),
    }
)
PROTOCOLS = [ROUNDS, *_SUMS.values(), GOSSIP]


def protocols_of(join: membership.Join) -> list[Leakage]:
    return [ROUNDS, _SUMS[join.aggregation]]
