"""A loss-based membership inference test, to check what unlearning hid."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from vfl._base.arguments import whole
from vfl._base.arrays import Matrix
from vfl._base.errors import InputError, listing
from vfl._horizontal.neural.config import MAX_COUNT
from vfl._horizontal.neural.trainer import Data, Device, ModuleCopy, runnable_copy


def membership_auc(
    module: torch.nn.Module,
    members: Data,
    others: Data,
    *,
    batch_size: int = 256,
    device: Device = "cpu",
) -> float:
    """Return the AUC of a membership inference attack that compares losses within each class.

    It is the probability that a member has a lower cross-entropy than an unseen example of its
    class. At 0.5 this attack fails, though a stronger one may not. A value far below 0.5 exposes
    members as much as one far above.

    Parameters
    ----------
    module
        A classifier that returns logits.
    members, others
        Examples that it was trained on, and unseen examples that include the members' classes.
    batch_size, device
        The examples in a batch, and the torch device.
    """
    trainer = runnable_copy(module, None, device)
    size = whole("batch_size", batch_size, 1, MAX_COUNT)
    inside, classes = _margins(trainer, "members", members, size)
    outside, other_classes = _margins(trainer, "others", others, size)
    if missing := np.setdiff1d(classes, other_classes).tolist():
        raise InputError(f"others needs examples of the members' classes: {listing(missing)}.")

    total = 0.0
    for label in np.unique(classes):
        own, unseen = inside[classes == label], outside[other_classes == label]
        is_member = np.arange(len(own) + len(unseen)) < len(own)
        total += len(own) * roc_auc_score(is_member, np.r_[own, unseen])
    return float(total / len(inside))


@torch.no_grad()
def _margins(
    trainer: ModuleCopy, name: str, data: Data, batch_size: int
) -> tuple[Matrix, NDArray[np.int64]]:
    """The log-odds of each target. They rank as the losses do, which round to 0 and then tie."""
    dataset, margins, classes = trainer.dataset(name, data), [], []
    trainer.module.eval()
    for logits, targets in trainer.in_order(dataset, batch_size):
        if getattr(logits, "ndim", 0) != 2 or targets.ndim != 1 or targets.is_floating_point():
            raise InputError(f"{name}: each example needs a row of logits and a class.")
        if not (targets.min() >= 0 and targets.max() < logits.shape[1]):
            raise InputError(f"{name}: classes must be from 0 to {logits.shape[1] - 1}.")
        logits, targets = logits.cpu().double(), targets.cpu().long()[:, None]
        rest = logits.scatter(1, targets, -torch.inf).logsumexp(1)
        margins.append(logits.gather(1, targets)[:, 0] - rest)
        classes.append(targets[:, 0])
    if (found := torch.cat(margins)).isnan().any():
        raise InputError(f"{name}: the module's outputs are not all numbers.")
    return found.nan_to_num().numpy(), torch.cat(classes).numpy()
