"""The only list of vertical models. Servers, stored models and transcripts find theirs here."""

from pathlib import Path
from typing import Any

from vfl._base.storage import Document, read_document
from vfl._vertical.boost.estimators import HeteroBoostClassifier, HeteroBoostRegressor
from vfl._vertical.fm.estimators import HeteroFMClassifier, HeteroFMRegressor
from vfl._vertical.job.alignment import ALIGNMENT
from vfl._vertical.job.estimators import Estimator
from vfl._vertical.job.family import Family, Service
from vfl._vertical.job.handshake import Request
from vfl._vertical.job.parts import BaseHostPart, Part
from vfl._vertical.linear.estimators import (
    HeteroLinearRegression,
    HeteroLogisticRegression,
    HeteroPoissonRegression,
)
from vfl._vertical.scorecard.estimators import HeteroScorecard, HeteroScreening
from vfl._vertical.svd.estimators import HeteroSVD
from vfl._vertical.validation.cross_validation import VALIDATION
from vfl_crypto.channel import require

ESTIMATORS: list[type[Estimator[Any, Any]]] = [
    *(HeteroLogisticRegression, HeteroLinearRegression, HeteroPoissonRegression),
    *(HeteroFMClassifier, HeteroFMRegressor),
    *(HeteroBoostClassifier, HeteroBoostRegressor),
    *(HeteroScreening, HeteroScorecard),
    HeteroSVD,
]


def families() -> dict[str, Family]:
    """By algorithm."""
    return {estimator._ALGORITHM: estimator._FAMILY for estimator in ESTIMATORS}


def service_for(request: Request) -> Service:
    if request.algorithm == "align":
        return ALIGNMENT
    require(request.algorithm in families(), "a request for an unknown algorithm")
    family = families()[request.algorithm]
    return VALIDATION if request.action == "validate" and "score" in family.host_roles else family


def estimator_for(part: Part) -> type[Estimator[Any, Any]]:
    return next(estimator for estimator in ESTIMATORS if estimator._opens(part))


def guest_parts() -> list[type[Document]]:
    return [family.guest_part for family in families().values()]


def host_parts() -> list[type[Document]]:
    return [family.host_part for family in families().values()]


def read_host_part(path: Path) -> BaseHostPart:
    part: BaseHostPart = read_document(path, host_parts(), "vfl/host-part")
    return part
