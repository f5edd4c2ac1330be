"""Vertical federated learning with no third party. The names in `__all__` are the stable API."""

from vfl._errors import DataWarning, Error, PrivacyWarning
from vfl._party import Party
from vfl._remote import connect
from vfl._version import __version__
from vfl._vertical.alignment import align
from vfl._vertical.logistic import HeteroLogisticRegression, load

__all__ = [
    "DataWarning",
    "Error",
    "HeteroLogisticRegression",
    "Party",
    "PrivacyWarning",
    "__version__",
    "align",
    "connect",
    "load",
]
