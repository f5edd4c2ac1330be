"""What vertical and horizontal estimators have in common."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.exceptions import NotFittedError

from vfl._encoding import Matrix
from vfl._errors import Error
from vfl._storage import explained, write_files

GUEST_FILE, MODEL_FILE = "guest.json", "model.json"
"""The file by which `load` knows a vertical model, and a horizontal one."""


class UnfittedError(Error, NotFittedError):
    """A model was used before `fit`."""


def probabilities(scores: Matrix) -> Matrix:
    """From one column of scores for two classes, or from one for each class against the rest."""
    if scores.shape[1] == 1:
        return np.asarray(expit(np.hstack([-scores, scores])))
    return np.asarray(softmax(log_expit(scores), axis=1))


def replace_model(folder: Path, files: Mapping[Path, bytes]) -> None:
    """Write a model's files. One of the other kind in that folder is replaced, as any other is."""
    write_files(files)
    for path in {folder / GUEST_FILE, folder / MODEL_FILE} - files.keys():
        with explained("remove", path):
            if path.is_file() and b'"format": "vfl/' in path.read_bytes()[:200]:
                path.unlink()
