"""How every party turns its columns into the same features, and how that is agreed."""

import warnings

import msgspec
import numpy as np
from numpy.typing import NDArray

from vfl._columns import Cells
from vfl._encoding import Categories, Encoder, Matrix, Numbers, Unused, encode, feature_names
from vfl._errors import DataWarning, InputError, PrivacyFloorError, PrivacyWarning, listing
from vfl._floors import Floors
from vfl._horizontal.protocol import Coordinator
from vfl._horizontal.tabular.categories import find_values
from vfl._horizontal.tabular.exact_scales import Counts, pooled_moments
from vfl._horizontal.tabular.noisy_scales import Size, noisy_scales
from vfl._horizontal.tabular.rows import MAX_FEATURES, Column, Kind, read_label, spell_label
from vfl._horizontal.tabular.statistics import Statistics
from vfl._labels import MAX_CLASSES, Label
from vfl._storage import Array

_Scaled = tuple[Encoder, float, float]
"""An encoder, with the centre and scale of its first feature."""


class Schema(msgspec.Struct, forbid_unknown_fields=True):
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
        if not (fits and 0 < count <= MAX_FEATURES and 2 <= len(self.classes) <= MAX_CLASSES):
            raise ValueError("scales do not fit the columns")

    def __repr__(self) -> str:
        return "<Schema>"

    @property
    def problems(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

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


def agree_schema(
    coordinator: Coordinator,
    kinds: dict[str, Kind],
    given: Given,
    floors: Floors,
    clip: float | None,
) -> tuple[Schema, float]:
    """Also return the number of units. `clip` is in standard deviations."""
    kinds = kinds | dict.fromkeys(given.categories.keys() & kinds.keys(), "text")
    if odd := [c for c in given.categories if c not in kinds] + [
        c for c in given.bounds if kinds.get(c, "text") == "text"
    ]:
        raise InputError(f"bounds or categories name {listing(odd)}, which is no such column.")
    statistics = Statistics(coordinator)
    values: dict[Column, list[str]] = {name: [*levels] for name, levels in given.categories.items()}
    if given.classes:
        values[None] = list(map(spell_label, given.classes))
    wanted: list[Column] = [None, *(name for name, kind in kinds.items() if kind == "text")]
    values |= find_values(statistics, [column for column in wanted if column not in values])
    classes = _classes(values[None], private=statistics.private)

    numbers = [name for name, kind in kinds.items() if kind == "numbers"]
    if statistics.private:
        scaled, units = _noisy(statistics, numbers, values, given)
    else:
        scaled, units = _exact(coordinator, numbers, values, given, floors)
    columns = [_clipped(*scaled.get(name, (Unused(name), 0, 1)), clip) for name in kinds]
    encoders = [encoder for encoder, _, _ in columns]
    sizes = [len(encoder.features()) for encoder in encoders]
    if all(isinstance(encoder, Unused) for encoder in encoders):
        remedy = " Give bounds and categories, or a larger epsilon." * statistics.private
        raise InputError(f"No column has enough rows and variation to train on.{remedy}")
    if sum(sizes) > MAX_FEATURES:
        raise InputError(f"The columns make {sum(sizes):,} features, over {MAX_FEATURES:,}.")
    center, scale, firsts = np.zeros(sum(sizes)), np.ones(sum(sizes)), np.cumsum(sizes) - sizes
    center[firsts], scale[firsts] = np.array([column[1:] for column in columns]).T
    return Schema(encoders, center, scale, classes), units


def _classes(spelled: list[str], *, private: bool) -> list[Label]:
    classes = [label for label in map(read_label, spelled) if label is not None]
    if len(classes) < 2:
        cause = (
            "stand out of the noise. List them in classes, or with --class."
            if private
            else "were found."
        )
        raise InputError(f"Training needs two or more classes, and {len(classes)} {cause}")
    if len({type(label) if isinstance(label, bool | str) else float for label in classes}) > 1:
        raise InputError(
            f"The label mixes numbers, words or truth values: {listing(classes)}. Write it alike."
        )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"The label has over {MAX_CLASSES} classes. Is it an amount or an id?")
    return sorted(classes)


def _exact(
    coordinator: Coordinator,
    numbers: list[str],
    values: dict[Column, list[str]],
    given: Given,
    floors: Floors,
) -> tuple[dict[str, _Scaled], float]:
    size = 1 + 2 * len(numbers) + sum(map(len, values.values()))
    counts = iter(coordinator.total(Counts(numbers, list(values.items())), size).values.tolist())
    rows, fewest = next(counts), floors.rows_per_value
    if rows < floors.min_rows:
        message = (
            f"The parties have {rows:,} rows, and the floor is {floors.min_rows:,} (min_rows)."
        )
        raise PrivacyFloorError(message, for_peers=message)
    gaps_and_unusual = {name: (next(counts), next(counts)) for name in numbers}
    # The curvature of a feature that few rows have is those rows' other features.
    sparse = [name for name, (_, unusual) in gaps_and_unusual.items() if 0 < unusual < fewest]

    scaled: dict[str, _Scaled] = {}
    for column, levels in values.items():
        by_level = {level: next(counts) for level in levels}
        if column is None:
            _check_classes(by_level, rows, fewest)
            continue
        common = sorted(
            (v for v in levels if by_level[v] >= fewest), key=lambda v: (-by_level[v], v)
        )
        other = rows - sum(map(by_level.__getitem__, common)) >= fewest
        if len(common) + other > 1:
            scaled[column] = Categories(column, common, other), 0, 1
        elif not common:
            sparse.append(column)

    used = [(name, given.bounds.get(name)) for name in numbers if name not in sparse]
    moments = pooled_moments(coordinator, used, rows)
    for (name, bounds), (mean, deviation) in zip(used, moments, strict=True):
        flagged = fewest <= gaps_and_unusual[name][0] <= rows - fewest
        if deviation or flagged:
            scaled[name] = Numbers(name, mean, flagged, bounds), mean, deviation or 1
    reason = f"fewer than {fewest} rows share a value or differ from the rest (rows_per_value)."
    _note_left_out(sparse, reason, PrivacyWarning)
    return scaled, rows


def _check_classes(counts: dict[str, int], rows: int, fewest: int) -> None:
    if strays := rows - sum(counts.values()):
        raise InputError(f"{strays:,} row(s) have a label that is not among the classes.")
    if min(counts.values()) < fewest:
        message = (
            f"A class has fewer than {fewest} rows in all (rows_per_value), and would show them."
        )
        raise PrivacyFloorError(message, for_peers=message)


def _noisy(
    statistics: Statistics, numbers: list[str], values: dict[Column, list[str]], given: Given
) -> tuple[dict[str, _Scaled], float]:
    coordinator = statistics.coordinator
    units = float(len(coordinator.names))
    if coordinator.join.budget and coordinator.join.budget.level == "record":
        [count], noise = statistics.total(Size(), 1, share=0.01)
        units = max(float(count), noise)
    scales = noisy_scales(statistics, {name: given.bounds.get(name) for name in numbers})
    scaled: dict[str, _Scaled] = {
        name: (Numbers(name, s.mean, s.has_gaps, s.bounds), s.mean, s.deviation)
        for name, s in scales.items()
    }
    for column, levels in values.items():
        if column is not None and levels:
            scaled[column] = Categories(column, levels, other=True), 0, 1
    lost = [name for name in [*numbers, *values] if name is not None and name not in scaled]
    reason = "no value stands out of the noise. Give bounds or categories, or a larger epsilon."
    _note_left_out(lost, reason, DataWarning)
    return scaled, units


def _clipped(encoder: Encoder, center: float, scale: float, clip: float | None) -> _Scaled:
    if clip and isinstance(encoder, Numbers):
        low, high = encoder.clip or (-np.inf, np.inf)
        bounds = max(low, center - clip * scale), min(high, center + clip * scale)
        encoder = msgspec.structs.replace(encoder, clip=bounds)
    return encoder, center, scale


def _note_left_out(names: list[str], reason: str, category: type[Warning]) -> None:
    if names:
        warnings.warn(f"Left out {listing(names)}: {reason}", category, stacklevel=2)
