"""`vfl.load`."""

import os
from pathlib import Path
from typing import Any

from vfl._base.errors import InputError
from vfl._base.output_folders import GUEST_FILE, MODEL_FILE, is_model_file
from vfl._base.storage import read_document
from vfl._horizontal.tabular.estimators import HomoEstimator
from vfl._horizontal.tabular.stored import HomoModel
from vfl._vertical.boost.estimators import HeteroBoostClassifier, HeteroBoostRegressor
from vfl._vertical.boost.parts import BoostGuestPart
from vfl._vertical.fm.estimators import HeteroFMClassifier, HeteroFMRegressor
from vfl._vertical.fm.parts import FmGuestPart
from vfl._vertical.job.model_folder import AnyGuestPart, AnyHostPart, read_parts
from vfl._vertical.linear.estimators import (
    HeteroLinearRegression,
    HeteroLogisticRegression,
    HeteroPoissonRegression,
)
from vfl._vertical.scorecard.scorecard import HeteroScorecard
from vfl._vertical.scorecard.screening import HeteroScreening
from vfl._vertical.svd.estimators import HeteroSVD
from vfl._vertical.svd.parts import SvdGuestPart, SvdHostPart

_BY_ALGORITHM: dict[str, Any] = {
    "lr": HeteroLogisticRegression,
    "linear": HeteroLinearRegression,
    "poisson": HeteroPoissonRegression,
    "scorecard": HeteroScorecard,
    "screen": HeteroScreening,
}


def load(path: str | os.PathLike[str]) -> Any:
    """Read a folder that `save` wrote, or the file in which a host keeps a model it can use.

    Nothing in either is executed or unpickled.
    """
    path = Path(path)
    if (path / MODEL_FILE).is_file() and not is_model_file(path / GUEST_FILE):
        path /= MODEL_FILE
    if path.is_file():
        single = read_document(path, AnyGuestPart | AnyHostPart | HomoModel, "vfl model")
        if isinstance(single, HomoModel):
            return HomoEstimator._of(single)
        if not isinstance(single, SvdHostPart):
            raise InputError(f"{path} is one part of a model. Give the folder that `save` wrote.")
        return HeteroSVD._of_host(single)
    part, host_parts = read_parts(path)
    kind: Any
    if isinstance(part, SvdGuestPart):
        kind = HeteroSVD
    elif isinstance(part, FmGuestPart):
        kind = HeteroFMClassifier if part.classes else HeteroFMRegressor
    elif isinstance(part, BoostGuestPart):
        kind = HeteroBoostClassifier if part.classes else HeteroBoostRegressor
    else:
        kind = _BY_ALGORITHM[part.algorithm]
    model = kind._unfitted(part)
    model._adopt(part, host_parts)
    return model
