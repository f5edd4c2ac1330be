"""Horizontal federated learning for torch modules. The names in `__all__` are the stable API."""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("vfl.horizontal needs torch: pip install 'vfl[torch]'") from error

from vfl._horizontal.language.transformer import Transformer
from vfl._horizontal.multimodal.backbones import image_features, text_features, video_features
from vfl._horizontal.multimodal.classifier import MultimodalClassifier
from vfl._horizontal.multimodal.dataset import MultimodalDataset
from vfl._horizontal.multimodal.encoders import ConvGRUEncoder, GRUEncoder, MLPEncoder
from vfl._horizontal.multimodal.grid import run_grid
from vfl._horizontal.multimodal.metrics import classification_scores
from vfl._horizontal.multimodal.noise import corrupt_labels, drop_labels, drop_modalities
from vfl._horizontal.multimodal.results import GridResults
from vfl._horizontal.multimodal.signals import audio_features, sensor_features
from vfl._horizontal.neural.batch_norm import adapt_batch_norm
from vfl._horizontal.neural.federation import Federation
from vfl._horizontal.neural.partitions import dirichlet_partition, iid_partition, natural_partition
from vfl._horizontal.neural.unlearning.membership import membership_auc
from vfl._horizontal.neural.unlearning.request import Forgettable
from vfl._horizontal.topologies.gossip import Gossip
from vfl._horizontal.topologies.hierarchy import Hierarchy
from vfl._serving.edge_server import serve_edge
from vfl._serving.module_server import serve

__all__ = [
    "ConvGRUEncoder",
    "Federation",
    "Forgettable",
    "GRUEncoder",
    "Gossip",
    "GridResults",
    "Hierarchy",
    "MLPEncoder",
    "MultimodalClassifier",
    "MultimodalDataset",
    "Transformer",
    "adapt_batch_norm",
    "audio_features",
    "classification_scores",
    "corrupt_labels",
    "dirichlet_partition",
    "drop_labels",
    "drop_modalities",
    "iid_partition",
    "image_features",
    "membership_auc",
    "natural_partition",
    "run_grid",
    "sensor_features",
    "serve",
    "serve_edge",
    "text_features",
    "video_features",
]
