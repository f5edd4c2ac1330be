"""Federated training of any torch module. The names in `__all__` are the stable API."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("vfl.horizontal needs torch: pip install 'vfl[torch]'") from error

from vfl._horizontal.language.transformer import Transformer
from vfl._horizontal.neural.adapting import adapt_batch_norm
from vfl._horizontal.neural.federation import Federation
from vfl._horizontal.neural.partitions import dirichlet_partition, iid_partition, natural_partition
from vfl._horizontal.neural.unlearning.membership import membership_auc
from vfl._horizontal.neural.unlearning.request import Forgettable
from vfl._serving.module_server import serve

__all__ = [
    "Federation",
    "Forgettable",
    "Transformer",
    "adapt_batch_norm",
    "dirichlet_partition",
    "iid_partition",
    "membership_auc",
    "natural_partition",
    "serve",
]
