"""Every message that may cross in each kind of job. Tests hold real runs to these lists."""

from dataclasses import dataclass

from vfl._vertical.protocols import (
    cross_products,
    final_weights,
    gradient,
    handshake,
    host_streams,
    planning,
    scoring,
)
from vfl_crypto import column_products, row_products
from vfl_crypto.channel import Message
from vfl_psi import diffie_hellman as psi

Kinds = tuple[type[Message], ...]


@dataclass(frozen=True)
class Declared:
    to_host: Kinds
    to_guest: Kinds

    def __add__(self, other: "Declared") -> "Declared":
        return Declared(self.to_host + other.to_host, self.to_guest + other.to_guest)


_ENCRYPTED_COLUMNS = (column_products.PaillierKey, column_products.EncryptedRows)

ALIGN = Declared(
    to_host=(handshake.Hello, handshake.Request, psi.BlindedIds, psi.Tags, psi.Selection),
    to_guest=(handshake.Hello, handshake.Accepted, psi.BlindedIds, psi.Matches, psi.Confirmed),
)
TRAIN_TAYLOR = ALIGN + Declared(
    to_host=(
        planning.Terms,
        planning.Plan,
        column_products.MaskedProducts,
        final_weights.FinalWeights,
        final_weights.Finished,
    ),
    to_guest=(
        planning.HostFloors,
        planning.Offer,
        *_ENCRYPTED_COLUMNS,
        cross_products.CrossShare,
        final_weights.InterceptShare,
    ),
)
TAYLOR_CLASS_WEIGHTS = Declared(_ENCRYPTED_COLUMNS, (column_products.MaskedProducts,))
TRAIN_EXACT = TRAIN_TAYLOR + Declared(
    to_host=(
        *_ENCRYPTED_COLUMNS,
        row_products.LatticeKey,
        gradient.Step,
        gradient.AgreedBound,
        row_products.EncryptedFactors,
    ),
    to_guest=(
        gradient.ScoreBound,
        row_products.MaskedRowProducts,
        column_products.MaskedProducts,
        gradient.GradientShare,
    ),
)
SCORE = ALIGN + Declared(to_host=(), to_guest=(scoring.ScoreTerms,))
SEVERAL_HOSTS = Declared(
    to_host=(host_streams.HostKey, *_ENCRYPTED_COLUMNS),
    to_guest=(
        host_streams.HostKey,
        column_products.MaskedProducts,
        gradient.ScoreShare,
    ),
)
