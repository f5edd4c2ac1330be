"""A client's data, with the part of it that the client may later ask to have forgotten."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import Subset

from vfl._base.arguments import boolean, whole
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import InputError
from vfl._horizontal.neural.config import MAX_COUNT
from vfl._horizontal.neural.trainer import Data, as_examples
from vfl._horizontal.privacy import Budget


class Forgettable:
    """A client's data, with the part that the client may later ask to have forgotten.

    Pass it in place of the data, from the first round on. The client then trains an auxiliary head,
    with which `Federation.unlearn` hides predictions. Nothing is erased. Give exactly one of
    `samples`, `label` and `everything`.

    Parameters
    ----------
    data
        All of the client's examples.
    samples
        The positions of the examples to forget. They must stand out from the rest to be hidden.
    label
        A class that the module should stop predicting.
    everything
        True forgets all of this client's data. If that resembles the other clients' data, the
        module becomes wrong on theirs too: retrain instead.
    """

    def __init__(
        self,
        data: Data,
        *,
        samples: ArrayLike | None = None,
        label: int | None = None,
        everything: bool = False,
    ) -> None:
        self._dataset = as_examples("Forgettable", data)
        everything = boolean("everything", everything)
        if (samples is not None) + (label is not None) + everything != 1:
            raise InputError("Forgettable needs exactly one of samples, label and everything=True.")
        self._label = None if label is None else whole("label", label, 0, MAX_COUNT)
        self._chosen = np.full(len(self._dataset), everything)
        if samples is not None:
            self._chosen[_positions(samples, len(self._dataset))] = True

    def __repr__(self) -> str:
        return f"<Forgettable of {len(self._dataset):,} examples>"

    def split(self) -> tuple[Subset[Any], Subset[Any]]:
        """Return the examples to forget and those to keep, for evaluation or retraining."""
        chosen, data = self._chosen, self._dataset
        if self._label is not None:
            chosen = np.array([_class_of(data[at]) == self._label for at in range(len(data))])
        forgotten, kept = (np.flatnonzero(part).tolist() for part in (chosen, ~chosen))
        return Subset(data, forgotten), Subset(data, kept)

    def _fingerprint(self) -> str:
        return fingerprint(self._label, self._chosen.tobytes())


def unwrapped(data: Any) -> tuple[Any, Forgettable | None]:
    return (data._dataset, data) if isinstance(data, Forgettable) else (data, None)


def check_no_budget(budget: Budget | None) -> None:
    if budget:
        raise InputError(
            "Unlearning is refused under a privacy budget: a head is trained on its client's data "
            "with no noise, so applying it would void the guarantee. Retrain instead.",
            for_peers="It takes no part in a job with a privacy budget.",
        )


def _class_of(example: Any) -> int:
    try:
        if isinstance(example, Mapping):
            return operator.index(example["labels" if "labels" in example else "label"])
        if isinstance(example, tuple | list):
            return operator.index(example[-1])
    except (TypeError, LookupError):
        pass
    raise InputError("To be split by label, each example needs a class, last or as its 'labels'.")


def _positions(samples: Any, count: int) -> NDArray[Any]:
    if isinstance(samples, set | frozenset):
        samples = list(samples)
    try:
        found = np.asarray(samples.cpu() if isinstance(samples, torch.Tensor) else samples)
    except ValueError:
        found = np.zeros(0)
    usable = found.ndim == 1 and len(found) and found.dtype.kind in "iu"
    if not (usable and found.min() >= 0 and found.max() < count):
        raise InputError(f"samples must list one or more positions from 0 to {count - 1:,}.")
    return found
