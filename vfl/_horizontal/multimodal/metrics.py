"""Accuracy, UAR, macro-F1 and AUC of a module on a dataset."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from vfl._base.arguments import whole
from vfl._base.errors import InputError
from vfl._horizontal.neural.config import MAX_COUNT
from vfl._horizontal.neural.trainer import Data, Device, runnable_copy

METRICS = ("accuracy", "uar", "macro_f1", "auc")


def classification_scores(
    module: torch.nn.Module, data: Data, *, batch_size: int = 64, device: Device = "cpu"
) -> dict[str, float]:
    """Return a dict of `accuracy`, `uar`, `macro_f1` and `auc`, each from 0 to 1.

    UAR is the mean recall of the classes in the data. F1 is averaged over the classes in the data
    or the predictions. AUC is the one-vs-rest mean over the classes that some examples have and
    some lack, or NaN if there are none.

    Parameters
    ----------
    module
        A classifier that returns a row of logits for each example.
    data
        Examples whose targets are classes, or rows of 0s and 1s. For rows, a positive logit
        predicts its label, and accuracy requires the whole row to be right.
    batch_size, device
        The examples in a batch, and the torch device.
    """
    scored = runnable_copy(module, None, device)
    dataset, size = scored.dataset("data", data), whole("batch_size", batch_size, 1, MAX_COUNT)
    scored.module.eval()
    with torch.no_grad(), torch.random.fork_rng([]):
        pairs = list(scored.in_order(dataset, size))
    if any(getattr(logits, "ndim", 0) != 2 for logits, _ in pairs):
        raise InputError("To be scored, a module must give a row of logits for each example.")
    logits, targets = (torch.cat(parts).cpu() for parts in zip(*pairs, strict=True))
    return _scores(*_by_class(logits.double(), targets))


def _by_class(logits: torch.Tensor, targets: torch.Tensor) -> list[NDArray[Any]]:
    """The truth, the prediction and a score that ranks, each of (examples, classes)."""
    classes = torch.arange(logits.shape[1])
    if not logits.isfinite().all():
        raise InputError("The module gave a logit that is NaN or infinite.")
    if targets.shape == logits.shape and ((targets == 0) | (targets == 1)).all():
        parts = targets == 1, logits > 0, logits
    elif targets.ndim == 1 and len(classes) > 1 and torch.isin(targets, classes).all():
        predicted = logits.argmax(1, keepdim=True)
        parts = targets[:, None] == classes, predicted == classes, logits.log_softmax(1)
    else:
        raise InputError(
            f"The module gives {len(classes)} logits, so each target must be "
            + f"a class from 0 to {len(classes) - 1}, or " * (len(classes) > 1)
            + f"a row of {len(classes)} values that are 0 or 1."
        )
    return [part.numpy() for part in parts]


def _scores(truth: NDArray[Any], predicted: NDArray[Any], rank: NDArray[Any]) -> dict[str, float]:
    hits, held, claimed = (truth & predicted).sum(0), truth.sum(0), predicted.sum(0)
    present, seen = held > 0, held + claimed > 0
    mixed = np.flatnonzero(present & (held < len(truth)))
    by_metric = (
        (truth == predicted).all(1),
        hits[present] / held[present],
        2 * hits[seen] / (held + claimed)[seen],
        [roc_auc_score(truth[:, label], rank[:, label]) for label in mixed],
    )
    means = [float(np.mean(values)) if len(values) else math.nan for values in by_metric]
    return dict(zip(METRICS, means, strict=True))
