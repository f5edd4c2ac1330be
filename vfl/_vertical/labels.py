"""The guest's labels, as one weighted yes-or-no problem for each class that needs one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._columns import GAP_WORDS, as_text
from vfl._errors import InputError, listing
from vfl._party import Party
from vfl._vertical.encoding import Matrix

MAX_CLASSES = 100
ClassWeight = Mapping[Any, float] | Literal["balanced"] | None


@dataclass(frozen=True, repr=False)
class Labels:
    party: str
    name: str
    values: NDArray[Any]

    @classmethod
    def read(cls, party: Party) -> "Labels":
        name = str(party.label)
        where = f"{party.name}: label {name!r}"
        column = party._require([name], "as the label")[name]
        if name in party._id_columns:
            raise InputError(f"{where} is also part of the id. Choose another column.")
        text = pd.Series(as_text(party, name, column), dtype=object)
        typed, gaps = _typed(text)
        if party._cells_are_untyped:
            column = typed
        elif isinstance(column.dtype, pd.CategoricalDtype):
            gaps = text == ""
        if gaps.any():
            raise InputError(f"{where} is missing in {gaps.sum():,} row(s). Remove those rows.")
        column = column.astype(object).infer_objects()
        kind = pd.api.types.infer_dtype(column)
        if kind not in {"string", "integer", "floating", "boolean", "empty"}:
            raise InputError(f"{where} holds {kind} values. Use text, numbers or booleans alone.")
        if kind == "floating" and not np.isfinite(column.to_numpy(float)).all():
            raise InputError(f"{where} holds infinity. Remove those rows.")
        if kind == "string" and column.nunique() > text.nunique():
            raise InputError(
                f"{where} spells one class in two ways, such as with a space after it."
            )
        return cls(party.name, name, column.to_numpy())

    def subset(self, rows: NDArray[np.intp]) -> "Labels":
        return Labels(self.party, self.name, self.values[rows])

    def classes(self) -> NDArray[Any]:
        classes = np.sort(pd.unique(self.values))
        where = f"{self.party}: label {self.name!r} has {len(classes):,}"
        if len(classes) < 2:
            raise InputError(
                f"{where} class(es) in {len(self.values):,} training row(s). It needs at least 2."
            )
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"{where} classes, over the limit of {MAX_CLASSES}. Is it an amount or an id?"
            )
        return classes

    def check_weights(self, class_weight: ClassWeight) -> None:
        classes = self.classes().tolist()
        if isinstance(class_weight, Mapping) and (odd := set(class_weight) - set(classes)):
            raise InputError(
                f"{self.party}: class_weight names {listing(odd)}, but the classes of "
                f"{self.name!r} are {listing(classes)}."
            )


def _typed(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Labels as a file means them, and their gaps. As numbers, 10 is greater than 9."""
    gaps = text.str.lower().isin(GAP_WORDS)
    numbers = pd.to_numeric(text[~gaps], errors="coerce")
    if len(numbers) and numbers.notna().all():
        return numbers, gaps
    # Among words, "none" and "-" can be classes.
    return text, gaps & ~text.str.lower().isin(["none", "-"])


@dataclass(frozen=True, repr=False)
class Problems:
    """A column for each problem: one for two classes, else each class against the rest."""

    label: str
    classes: NDArray[Any]
    members: Matrix
    """An indicator column for each class."""
    targets: Matrix
    weights: Matrix
    """The class weights over `weight_scale`, which the penalty is divided by too."""
    weight_scale: float

    @classmethod
    def of(cls, labels: Labels, class_weight: ClassWeight, *, at_most_one: bool) -> "Problems":
        """Scale weights to a root mean square of at most 1, or each to at most 1."""
        classes = labels.classes()
        members = np.equal.outer(labels.values, classes).astype(np.float64)
        targets = members[:, 1:] if len(classes) == 2 else members
        if class_weight == "balanced":
            rates = targets.mean(axis=0)
            weights = np.where(targets, 0.5 / rates, 0.5 / (1 - rates))
        else:
            by_class = [float((class_weight or {}).get(c, 1)) for c in classes.tolist()]
            weights = np.tile((members @ by_class)[:, None], targets.shape[1])
        size = weights.max() if at_most_one else np.sqrt(np.square(weights).mean(axis=0).max())
        # Hosts learn the scale through the penalty, so it is only a power of two.
        scale = 2.0 ** math.ceil(math.log2(size))
        return cls(labels.name, classes, members, targets, weights / scale, scale)

    @property
    def rarer(self) -> int:
        return int(self.members.sum(axis=0).min())

    @property
    def count(self) -> int:
        return int(self.targets.shape[1])
