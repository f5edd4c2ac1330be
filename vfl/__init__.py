"""Vertical federated learning with no third party. The names in `__all__` are the stable API."""

from vfl._errors import DataWarning, Error, PrivacyWarning
from vfl._party import Party
from vfl._remote import connect
from vfl._version import __version__
from vfl._vertical.alignment import align
from vfl._vertical.fm.estimators import HeteroFMClassifier, HeteroFMRegressor
from vfl._vertical.linear_models import (
    HeteroLinearRegression,
    HeteroLogisticRegression,
    HeteroPoissonRegression,
)
from vfl._vertical.loading import load
from vfl._vertical.svd.estimator import HeteroSVD

__all__ = [
    "DataWarning",
    "Error",
    "HeteroFMClassifier",
    "HeteroFMRegressor",
    "HeteroLinearRegression",
    "HeteroLogisticRegression",
    "HeteroPoissonRegression",
    "HeteroSVD",
    "Party",
    "PrivacyWarning",
    "__version__",
    "align",
    "connect",
    "load",
]
