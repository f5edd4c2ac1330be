"""Warns if unlearning has ruined a class that the clients keep.

It is judged by each class's mean input to the last layer. That is fast and keeps no example, but
it misses the loss of a few points of accuracy.
"""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch.nn import functional

from vfl._base.arrays import Matrix
from vfl._base.errors import DataWarning, listing
from vfl._horizontal.neural.learner import ModuleLearner
from vfl._horizontal.neural.trainer import Trainer
from vfl._horizontal.neural.unlearning.head import linear_layers, tensors_of
from vfl._horizontal.neural.unlearning.protocol import MeanHeads
from vfl._horizontal.neural.weights import shaped_like

_EXAMPLES_PER_CLIENT = 128


@dataclass(frozen=True, repr=False)
class KeptClasses:
    labels: torch.Tensor
    means: torch.Tensor

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """It is pickled as None, since the mean of a class of one example is that example."""
        return type(None), ()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @torch.no_grad()
    def labelled_by(self, layer: list[torch.Tensor]) -> torch.Tensor:
        return functional.linear(self.means.to(layer[0]), *layer).argmax(1).cpu() == self.labels


def kept_classes(
    trainer: Trainer, members: Iterable[ModuleLearner], place: int
) -> KeptClasses | None:
    """None if no client in this process keeps an example."""
    layer, weights = linear_layers(trainer.module)[place], trainer.weights.read()
    sums = torch.zeros(layer.out_features, layer.in_features, dtype=torch.float64)
    counts = torch.zeros(layer.out_features, dtype=torch.long)
    for member in members:
        for features, targets in member.kept_features(weights, place, _EXAMPLES_PER_CLIENT):
            if targets.ndim == 1 and not targets.is_floating_point():
                known = (targets >= 0) & (targets < len(sums))
                classes = targets[known].cpu().long()
                sums.index_add_(0, classes, features[known].cpu().double())
                counts += classes.bincount(minlength=len(sums))
    if not len(labels := counts.nonzero().flatten()):
        return None
    return KeptClasses(labels, sums[labels] / counts[labels, None])


def warn_if_harmed(
    kept: KeptClasses | None, heads: MeanHeads, trained: Matrix, unlearned: torch.nn.Module
) -> None:
    """`trained` is the last layer as it was before."""
    if kept is None:
        if None in heads.by_label:
            warnings.warn(
                "Unlearning examples that are like the others ruins a module, and no client in "
                "this process keeps any to check it on. Score module_ before you use it.",
                DataWarning,
                stacklevel=3,
            )
        return
    now = tensors_of(linear_layers(unlearned)[heads.layer])
    spoiled = kept.labels[kept.labelled_by(shaped_like(trained, now)) & ~kept.labelled_by(now)]
    if lost := [label for label in spoiled.tolist() if label not in heads.by_label]:
        warnings.warn(
            "Unlearning has harmed the module: it now mislabels the mean of the examples that are "
            f"kept in each of these classes: {listing(lost)}. What was to be forgotten is too like "
            "them. Retrain without it, or try a greater alpha or a smaller beta.",
            DataWarning,
            stacklevel=3,
        )
