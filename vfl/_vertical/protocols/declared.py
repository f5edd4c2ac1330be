"""Every message that may cross in each kind of vertical job."""

from vfl._declarations import Declared, both_ways
from vfl._handshake import Hello
from vfl._vertical.protocols import (
    cross_products,
    epochs,
    final_weights,
    fm_gradients,
    fm_planning,
    fm_scores,
    fm_training,
    gradient,
    handshake,
    host_streams,
    planning,
    residuals,
    scoring,
    svd_training,
)
from vfl_crypto import column_products, padded_sums, row_products
from vfl_crypto.paillier.batches import PaillierKey
from vfl_psi import diffie_hellman as psi

_ENCRYPTED_COLUMNS = (PaillierKey, column_products.EncryptedRows)
_ROW_PRODUCTS = Declared(
    (row_products.LatticeKey, row_products.EncryptedFactors), (row_products.MaskedRowProducts,)
)
_EPOCHS = Declared((epochs.Run, final_weights.Finished), (epochs.CanResume, epochs.Saved))

ALIGN = Declared(
    to_host=(Hello, handshake.Request, psi.BlindedIds, psi.Tags, psi.Selection),
    to_guest=(Hello, handshake.Accepted, psi.BlindedIds, psi.Matches, psi.Confirmed),
)
HOST_KEYS = both_ways(host_streams.HostKey)
"""With several hosts, in every job but an alignment."""

TRAIN_QUADRATIC = ALIGN + Declared(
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
_PASSES = _ROW_PRODUCTS + Declared(
    (*_ENCRYPTED_COLUMNS, gradient.Step), (column_products.MaskedProducts, gradient.GradientShare)
)
TRAIN_LOGISTIC = (
    TRAIN_QUADRATIC + _PASSES + Declared((residuals.AgreedBound,), (residuals.ScoreBound,))
)
TRAIN_POISSON = TRAIN_QUADRATIC + _PASSES + both_ways(residuals.RateBound)
SCORE = ALIGN + Declared(to_host=(), to_guest=(scoring.ScoreTerms,))
SEVERAL_HOSTS = HOST_KEYS + Declared(
    _ENCRYPTED_COLUMNS, (column_products.MaskedProducts, residuals.ScoreShare)
)

TRAIN_FM = (
    ALIGN
    + _EPOCHS
    + _ROW_PRODUCTS
    + both_ways(PaillierKey, padded_sums.EncryptedPads, padded_sums.MaskedPadSums)
    + both_ways(fm_gradients.PadSumShare, fm_gradients.PaddedShare)
    + Declared(
        to_host=(
            *(fm_planning.FmTerms, fm_planning.Proposal, fm_planning.FmPlan),
            *(epochs.Next, fm_scores.ScoreRange),
        ),
        to_guest=(planning.HostFloors, fm_planning.Shape, fm_scores.TermBounds),
    )
)
"""A linear start adds the messages of that linear model."""
FM_EARLY_STOPPING = Declared((), (fm_training.LossShare,))
SCORE_FM = ALIGN + _ROW_PRODUCTS + Declared((), (fm_scores.FinalShare,))
FM_SEVERAL_HOSTS = HOST_KEYS + Declared((), (fm_scores.TermShare,))

TRAIN_SVD = (
    ALIGN
    + _EPOCHS
    + both_ways(svd_training.Bounded)
    + Declared((svd_training.SvdTerms, svd_training.UserTotal), (svd_training.UserShare,))
)

_LINEAR = TRAIN_LOGISTIC + TRAIN_POISSON + SCORE + SEVERAL_HOSTS
VERTICAL = _LINEAR + TRAIN_FM + FM_EARLY_STOPPING + SCORE_FM + FM_SEVERAL_HOSTS + TRAIN_SVD
