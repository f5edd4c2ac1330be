"""Federated learning with no third party. The names in `__all__` are the stable API."""

import importlib
from typing import Any

from vfl._base.errors import DataWarning, Error, PrivacyWarning
from vfl._data.files.reading import read_table
from vfl._data.party import Party
from vfl._horizontal.privacy import DP
from vfl._horizontal.tabular.estimators import HomoFMClassifier, HomoLogisticRegression
from vfl._loading import load
from vfl._report.writing import write_report
from vfl._session.remote import connect
from vfl._transcripts.files import keep_transcripts
from vfl._transcripts.reading import summarise_transcript
from vfl._version import __version__
from vfl._vertical.boost.estimators import HeteroBoostClassifier, HeteroBoostRegressor
from vfl._vertical.fm.estimators import HeteroFMClassifier, HeteroFMRegressor
from vfl._vertical.job.alignment import align
from vfl._vertical.job.prepared_tables import prepare
from vfl._vertical.linear.estimators import (
    HeteroLinearRegression,
    HeteroLogisticRegression,
    HeteroPoissonRegression,
)
from vfl._vertical.scorecard.estimators import HeteroScorecard, HeteroScreening
from vfl._vertical.svd.estimators import HeteroSVD
from vfl._vertical.validation.cross_validation import cross_validate
from vfl._vertical.validation.splitting import train_test_split

__all__ = [
    "DP",
    "DataWarning",
    "Error",
    "HeteroBoostClassifier",
    "HeteroBoostRegressor",
    "HeteroFMClassifier",
    "HeteroFMRegressor",
    "HeteroLinearRegression",
    "HeteroLogisticRegression",
    "HeteroPoissonRegression",
    "HeteroSVD",
    "HeteroScorecard",
    "HeteroScreening",
    "HomoFMClassifier",
    "HomoLogisticRegression",
    "Party",
    "PrivacyWarning",
    "__version__",
    "align",
    "connect",
    "cross_validate",
    "keep_transcripts",
    "load",
    "prepare",
    "read_table",
    "summarise_transcript",
    "train_test_split",
    "write_report",
]


def __getattr__(name: str) -> Any:
    if name == "horizontal":  # It needs torch, which `import vfl` must not load.
        return importlib.import_module("vfl.horizontal")
    raise AttributeError(f"module 'vfl' has no attribute {name!r}")
