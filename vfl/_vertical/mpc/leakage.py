"""What the protocols on secret shares send, and what that reveals."""

from vfl._base.leakage import Content, Contents, Form, Leakage, both_ways, clear
from vfl._vertical.linear import (
    residuals,
)
from vfl._vertical.mpc import group, host_streams
from vfl_crypto import bfv, bfv_columns, column_products, row_products
from vfl_crypto.paillier.batches import PaillierKey

COLUMNS: Contents = {
    PaillierKey: Content(Form.KEY),
    column_products.EncryptedRows: Content(Form.PAILLIER),
}
PRODUCTS: Contents = {column_products.MaskedProducts: Content(Form.MASKED_PAILLIER)}
OTHER_HOSTS = Leakage("", to_guest={group.InputShare: Content(Form.SHARE)}) + both_ways(
    {host_streams.HostKey: Content(Form.KEY)}
)
ROW_PRODUCTS = Leakage(
    "",
    {bfv.BfvKey: Content(Form.KEY), row_products.EncryptedFactors: Content(Form.BFV)},
    {row_products.MaskedRowProducts: Content(Form.MASKED_BFV)},
)
BFV_GRADIENTS = Leakage("BFV gradients, in place of Paillier's messages") + both_ways(
    {
        bfv.BfvKey: Content(Form.KEY),
        bfv_columns.EncryptedTile: Content(Form.BFV),
        bfv_columns.MaskedSums: Content(Form.MASKED_BFV),
    }
)
_SUM_BOUND = clear("if the parties' scores mostly cancel, a coarse bound on their sum")
LOGISTIC = Leakage(
    "The exact sigmoid with one host, besides",
    to_host={
        residuals.Expansion: clear(
            "coarse bounds on the guest's least and greatest score in each pass, and roughly how "
            "near the optimum it is"
        ),
        residuals.SumBound: _SUM_BOUND,
    },
    to_guest={residuals.ScoreSpan: clear("coarse bounds on the host's least and greatest score")},
)
SERIES = Leakage(
    "The exact sigmoid with several hosts, or its summary, besides",
    {
        residuals.AgreedBound: clear("a coarse bound on the scores in each pass"),
        residuals.SumBound: _SUM_BOUND,
    },
    {residuals.ScoreBound: clear("a coarse bound on each host's scores in each pass")},
)
POISSON = Leakage(
    "A Poisson regression, besides",
    {residuals.RateBound: clear("the residuals' size in each pass, as a power of two")},
    {residuals.RateBound: clear("a power of two above each host's exp(score) in each pass")},
)
