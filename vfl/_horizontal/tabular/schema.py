"""How every party turns its columns into the same features, and how that is agreed."""

import warnings
from dataclasses import replace
from typing import Annotated

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vfl._base.arrays import Matrix
from vfl._base.errors import DataWarning, InputError, listing
from vfl._base.storage import Array, Record
from vfl._data.columns import Cells
from vfl._data.encoding import (
    Categories,
    Encoder,
    Numbers,
    Unused,
    code_notices,
    encode,
    feature_names,
)
from vfl._data.labels import MAX_CLASSES, Label
from vfl._data.profiles import ColumnProfile, PooledProfile
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.categories import find_values
from vfl._horizontal.tabular.codings import check_codings, check_numbers_against_words
from vfl._horizontal.tabular.exact_scales import Scaled, exact_scales
from vfl._horizontal.tabular.noisy_scales import noisy_scales
from vfl._horizontal.tabular.rows import (
    MAX_FEATURES,
    Bounds,
    Column,
    Description,
    Rows,
    agreed_kinds,
    agreed_unit,
    read_label,
    spell_label,
)
from vfl._horizontal.tabular.statistics import Question, Statistics


class Schema(Record):
    encoders: list[Encoder]
    center: Array
    scale: Array
    classes: list[Label]

    def __post_init__(self) -> None:
        count = len(self.features())
        fits = self.center.shape == self.scale.shape == (count,) and (self.scale > 0).all()
        numbers = [encoder for encoder in self.encoders if isinstance(encoder, Numbers)]
        # A NaN would turn an answer into a value that no noise hides.
        fits &= np.isfinite([v for e in numbers for v in (e.fill, *(e.clip or ()))]).all()
        fits &= np.isfinite(self.center).all()
        if not (fits and 0 < count <= MAX_FEATURES and 2 <= len(self.classes) <= MAX_CLASSES):
            raise ValueError("scales do not fit the columns")
        # The clip holds for a row in one class, and a row in several would pass it.
        if len({*map(spell_label, self.classes)}) < len(self.classes):
            raise ValueError("a class is listed twice")

    @property
    def outputs(self) -> int:
        """One for two classes, and otherwise one for each class against the rest."""
        return len(self.classes) if len(self.classes) > 2 else 1

    @property
    def shape(self) -> tuple[int, int]:
        """Of the linear weights, with the intercept last."""
        return len(self.features()) + 1, self.outputs

    def features(self) -> list[str]:
        return feature_names(self.encoders)

    def used(self) -> NDArray[np.bool_]:
        return np.array([not isinstance(e, Unused) for e in self.encoders for _ in e.features()])

    def matrix(self, columns: dict[str, Cells], rows: int) -> Matrix:
        return np.asarray((encode(self.encoders, columns, rows) - self.center) / self.scale)


class Given(msgspec.Struct, forbid_unknown_fields=True):
    """What the user knows of the columns without looking at the data."""

    bounds: dict[str, tuple[float, float]]
    categories: dict[str, list[str]]
    classes: list[Label] | None


class Unlisted(Question):
    """For each column, the rows with none of those values. The label has most of the weight."""

    values: Annotated[list[tuple[Column, list[str]]], msgspec.Meta(min_length=1)]

    def weights(self) -> Matrix:
        squares = [3 * len(self.values) if column is None else 1 for column, _ in self.values]
        return np.sqrt(np.divide(squares, sum(squares)))

    def bounded(self, rows: Rows) -> Matrix:
        counts = [(~pd.Series(rows.text(c)).isin(values)).sum() for c, values in self.values]
        return np.asarray(counts * self.weights())


class Size(Question):
    """The number of rows."""

    def bounded(self, rows: Rows) -> Matrix:
        return np.array([float(rows.count)])


def agree_schema(
    coordinator: Coordinator, descriptions: list[Description], given: Given, clip: float | None
) -> tuple[Schema, PooledProfile, float]:
    """Also return the number of units. `clip` is in standard deviations."""
    kinds, partly_numbers = agreed_kinds(coordinator.names, descriptions)
    kinds = kinds | dict.fromkeys(given.categories.keys() & kinds.keys(), "text")
    if odd := [c for c in given.categories if c not in kinds] + [
        c for c in given.bounds if kinds.get(c, "text") == "text"
    ]:
        raise InputError(
            f"bounds or categories name {listing(odd)}. bounds takes only the tables' numeric "
            "columns, and categories any of their columns. Check the spelling."
        )
    statistics, label = Statistics(coordinator), descriptions[0].label
    values: dict[Column, list[str]] = {name: [*levels] for name, levels in given.categories.items()}
    if given.classes:
        values[None] = list(map(spell_label, given.classes))
    wanted: list[Column] = [None, *(name for name, kind in kinds.items() if kind == "text")]
    found = find_values(statistics, [column for column in wanted if column not in values])
    values |= found
    classes = _classes(values[None], label, private=statistics.private)
    for name in partly_numbers:
        if kinds[name] == "text":
            check_numbers_against_words(name, values[name])

    numbers = [name for name, kind in kinds.items() if kind == "numbers"]
    bounds = {name: given.bounds.get(name) for name in numbers}
    written_in = {name: agreed_unit(name, descriptions) for name in numbers}
    if statistics.private:
        scaled, units = _noisy(statistics, bounds, values, label)
    else:
        floors = descriptions[0].floors.strictest(*(d.floors for d in descriptions))
        scaled, units = exact_scales(statistics, bounds, values, floors)
    short = [name for name, c in scaled.items() if c.may_mix_codings and name not in given.bounds]
    check_codings(statistics, found, short, label)

    columns = [_clipped(scaled.get(name, Scaled(Unused(name))), clip) for name in kinds]
    encoders = [column.encoder for column in columns]
    sizes = [len(encoder.features()) for encoder in encoders]
    if all(isinstance(encoder, Unused) for encoder in encoders):
        remedy = " Give bounds and categories, or a larger epsilon." * statistics.private
        raise InputError(f"No column has enough rows and variation to train on.{remedy}")
    if sum(sizes) > MAX_FEATURES:
        raise InputError(
            f"Once encoded, the columns make {sum(sizes):,} features, and the limit is "
            f"{MAX_FEATURES:,}. Use fewer columns, or group their categories."
        )
    for notice in code_notices(encoders):
        warnings.warn(f"At the parties together, {notice}", DataWarning, stacklevel=2)
    center, scale, firsts = np.zeros(sum(sizes)), np.ones(sum(sizes)), np.cumsum(sizes) - sizes
    center[firsts], scale[firsts] = np.array([(c.center, c.scale) for c in columns]).T
    profile = PooledProfile(
        decimal="," if any(description.decimal_commas for description in descriptions) else None,
        columns={
            name: msgspec.structs.replace(column.profile, unit=written_in.get(name, ""))
            for name, column in scaled.items()
            if column.profile
        },
    ).with_markers([description.missing_markers for description in descriptions], encoders)
    return Schema(encoders, center, scale, classes), profile, units


def _classes(spelled: list[str], name: str, *, private: bool) -> list[Label]:
    classes = [label for label in map(read_label, spelled) if label is not None]
    if len(classes) < 2:
        cause = (
            "stand out of the DP noise. List them in classes, or with --class."
            if private
            else "were found."
        )
        raise InputError(f"Training needs two or more classes, and {len(classes)} {cause}")
    if len({type(label) if isinstance(label, bool | str) else float for label in classes}) > 1:
        raise InputError(
            f"The label mixes numbers, text or booleans: {listing(classes)}. Write {name!r} "
            "the same way at every party."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The label has over {MAX_CLASSES} classes. This model is a classifier: check that the "
            "label is not a regression target or an id."
        )
    return sorted(classes)


def _noisy(
    statistics: Statistics, numbers: dict[str, Bounds], values: dict[Column, list[str]], label: str
) -> tuple[dict[str, Scaled], float]:
    question = Unlisted(list(values.items()))
    sums, noise = statistics.total(question, len(values), share=0.025)
    counts, noises = sums / question.weights(), noise / question.weights()
    unlisted = dict(zip(values, zip(counts.tolist(), noises.tolist(), strict=True), strict=True))
    if (strays := unlisted[None])[0] > 4.2 * strays[1]:
        classes = [label for label in map(read_label, values[None]) if label is not None]
        raise InputError(
            f"Many rows have a label {label!r} that is not {listing(classes)}, and would be left "
            "out. List every class in classes, or with --class, spelled as every party spells it.",
            for_peers="Many rows have a label that is not among the classes.",
        )

    coordinator = statistics.coordinator
    units = float(len(coordinator.names))
    if coordinator.join.budget and coordinator.join.budget.level == "record":
        [count], noise = statistics.total(Size(), 1, share=0.005)
        units = max(float(count), noise)
    scaled = noisy_scales(statistics, numbers, units)
    for column, levels in values.items():
        if column is not None and levels:
            most = round(min(1, max(0, unlisted[column][0] + 3 * unlisted[column][1]) / units), 2)
            profile = ColumnProfile(1.0 if "" in levels else most, most)
            scaled[column] = Scaled(Categories(column, levels, other=True), profile=profile)
    if lost := [name for name in [*numbers, *values] if name is not None and name not in scaled]:
        reason = "the DP noise hides any variation. Give bounds or categories, or a larger epsilon."
        warnings.warn(f"Left out {listing(lost)}: {reason}", DataWarning, stacklevel=1)
    return scaled, units


def _clipped(column: Scaled, clip: float | None) -> Scaled:
    if not (clip and isinstance(column.encoder, Numbers)):
        return column
    (low, high), reach = column.encoder.clip or (-np.inf, np.inf), clip * column.scale
    bounds = max(low, column.center - reach), min(high, column.center + reach)
    return replace(column, encoder=msgspec.structs.replace(column.encoder, clip=bounds))
