"""A table as its exact sums see it, when they go to another organisation.

What is changed here depends on the table alone. If it followed the coordinator's questions, two
jobs would differ in just the rows that it protects.
"""

import functools
import hashlib
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from vfl._base.arrays import Matrix
from vfl._base.arrays import Rows as Positions
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import PrivacyFloorError, listing
from vfl._base.floors import Floors
from vfl._data.columns import Cells
from vfl._data.encoding import Encoder, Unused, encode, fit_encoder, is_among
from vfl._data.ids import spelling_in
from vfl._data.party import Party
from vfl._data.special_values import special_values
from vfl._horizontal.accounts import Contents
from vfl._horizontal.alterations import Alteration
from vfl._horizontal.tabular.grouped_rows import similar_rows
from vfl._horizontal.tabular.rows import MAX_VALUE_BYTES, USUAL_CODES, Bounds, Column, Rows
from vfl._ml.losses import LOGISTIC
from vfl_crypto.channel import require

_RARE = "?" * (MAX_VALUE_BYTES + 1)
"""Too long to be put forward as a category, so it counts as `other`."""
_RANK_TOLERANCE = 1e-11
_ROUNDS_OF_A_FIT = 120
"""What one job may always take for each output, however sparse a feature is."""
_GROUP = 3
"""A group of similar rows has this many times `rows_per_value`."""
_DITHER = 0.9
"""A row's weight is uniform within this of 1."""


class FlooredRows(Rows):
    """With no value that few rows have, and no row that a combination of columns isolates."""

    def __init__(self, party: Party, fewest: int) -> None:
        """`fewest` stands for `rows_per_value` in its features."""
        super().__init__(party)
        self.floors, self._fewest, self._whole = party._floors, fewest, Rows(party)
        self._kept = np.arange(self.count)
        while not (ordinary := self._leverages() <= self.floors.max_leverage).all():
            self._kept = self._kept[ordinary]
        self._key, self.weights = b"", np.ones(self.count)
        self.resample: Rows = self
        """For counts and moments, which need whole weights."""

    @staticmethod
    def after(party: Party, opened: int) -> "FlooredRows":
        """For a table that has given that many sums.

        Each gradient has a sum over the rows of its sparsest feature alone. Before those sums could
        be solved for the rows, values of so few rows count as rare.
        """
        floors = party._floors
        rows = FlooredRows(party, floors.rows_per_value)
        needed = opened / rows.features * floors.cells_per_sum / rows.columns
        if needed > rows.sparsest:
            # In doublings, since each step makes another version to dither.
            doublings = math.ceil(math.log2(needed / floors.rows_per_value))
            rows = FlooredRows(party, floors.rows_per_value << max(1, doublings))
        return rows

    def most_sums(self, opened: int) -> int | None:
        if not (each := self.floors.cells_per_sum):
            return None
        classes = len(set(self._labels))
        # The products of the features come to half a round for each.
        one_fit = _ROUNDS_OF_A_FIT * (classes - 1) + self.features // 2
        rounds = max(self.sparsest * self.columns // each, one_fit)
        return min(self.count * self.features // each, opened + rounds * self.features)

    def contents(self) -> Contents:
        """Other floors can change other cells, and that makes another version."""
        whole = self._whole.contents()
        is_whole = self.fingerprint() == whole.digest
        return (
            whole
            if is_whole
            else Contents(fingerprint(whole.digest, self.fingerprint()), whole.marks)
        )

    def alterations(self) -> frozenset[Alteration]:
        found: dict[Alteration, bool] = {
            "outliers": self.count < self._whole.count,
            "rare": any(map(self._is_changed, self._columns)),
        }
        return frozenset(kind for kind, is_so in found.items() if is_so)

    def details(self) -> str:
        """For the table's owner alone."""
        changes = []
        if self._fewest > self.floors.rows_per_value:
            changes.append(
                f"merge values of under {self._fewest:,} rows after so many jobs (cells_per_sum)"
            )
        if dropped := self._whole.count - self.count:
            changes.append(f"leave out {dropped:,} outlying row(s) (max_leverage)")
        if changed := [
            name
            for name, cells in self._columns.items()
            if cells.dtype != object and self._is_changed(name)
        ]:
            changes.append(
                f"replace the few missing or unusual cells of {listing(changed)} (rows_per_value)"
            )
        text = f"Its sums {' and '.join(changes)}, as they could reveal those rows."
        return text if changes else ""

    def dither(self, key: bytes) -> None:
        """Weigh the rows at random, so that sums differ from an earlier table's in every row."""
        if key == self._key:
            return
        self._key, self.weights, self.resample = key, np.ones(self.count), self
        if not key:
            return
        stream = np.frombuffer(hashlib.shake_256(key).digest(8 * self.count), "<u8")
        draws = np.empty(self.count)
        draws[np.argsort(self._whole.hashes()[self._kept], kind="stable")] = stream / 2.0**64
        self.weights = 1 + _DITHER * (2 * draws - 1)
        times = np.digitize(draws, [1 / 8, 7 / 8])
        self.resample = _Resample(self, np.repeat(np.arange(self.count), times))

    def text(self, column: Column) -> Cells:
        if column is None:
            return self._labels
        if column not in self._texts:
            cells = self._whole.text(column)[self._kept]
            self._texts[column] = _common_text(cells, self._fewest)
        return self._texts[column]

    def reading(self, name: str, bounds: Bounds, codes: Sequence[float]) -> str:
        """How a question takes a column as numbers. It refuses a way that leaves few rows apart.

        The bounds are named even if they clip nothing, or trying them would find the extremes.
        """
        cells, fewest = self.numbers(name), self.floors.rows_per_value
        held = {code: rows for code in codes if (rows := is_among(cells, [code]).sum())}
        ordinary = cells[~np.isnan(cells) & ~is_among(cells, codes)]
        within = ordinary.clip(*bounds) if bounds else ordinary
        if bounds and bounds[0] == bounds[1]:  # A constant, which is there for its indicators.
            bounds = None
        unusual = len(within) - np.unique(within, return_counts=True)[1].max(initial=0)
        if any(0 < rows < fewest for rows in [*held.values(), len(within), unusual]) or (
            bounds and 2 * (within != ordinary).sum() > len(within)
        ):
            raise _refusal(
                f"The bounds or special codes of {name!r} set too few rows apart, or clip most",
                "rows_per_value",
                "Use wider bounds, or",
            )
        return str((bounds, sorted(held)))

    def by_own_names(self, readings: list[tuple[str, str]]) -> dict[str, str]:
        named = {spelling_in(self._columns, name): reading for name, reading in readings}
        require(len(named) == len(readings), "a column that is listed twice")
        return named

    @functools.cached_property
    def groups(self) -> Positions:
        order = np.argsort(self._whole.hashes()[self._kept], kind="stable")
        x = encode(self._encoders, self._columns, self.count)
        return similar_rows(x, self._labels, order, _GROUP * self.floors.rows_per_value)

    def check_design(self, x: Matrix) -> None:
        if _leverages(x, self.text(None), self.floors).max() > self.floors.max_leverage:
            raise _refusal(
                "Under the agreed bounds and categories, the sums would isolate a row",
                "max_leverage",
            )

    def share_in_play(self, scores: Matrix) -> float:
        """Only rows near the boundary move a gradient, so steep weights would pick out a few."""
        variances = LOGISTIC.hessian(scores)
        shares = variances / np.maximum(variances.sum(axis=0), np.finfo(float).tiny)
        squares = np.square(shares).sum(axis=0)
        fewest = min(_fewest_of_a_class(self.floors, self.columns - 1), len(scores) / 2)
        if not ((squares > 0) & (squares * fewest <= 1)).all():
            raise _refusal(
                "The model separates the classes so sharply that its gradient rests on few rows",
                "rarer_per_column",
                "Strengthen the penalty, or use",
            )
        return float(1 / squares.mean() / len(scores))

    def _is_changed(self, name: str) -> bool:
        cells, whole = self._columns[name], self._whole
        if cells.dtype == object:
            return not np.array_equal(cells, whole.text(name)[self._kept])
        return not np.array_equal(cells, whole._columns[name][self._kept], equal_nan=True)

    def _leverages(self) -> Matrix:
        whole, fewest = self._whole, self._fewest
        self.count, self._labels, self._texts = len(self._kept), whole._labels[self._kept], {}
        if self.count < self.floors.min_rows:
            raise _refusal(f"The table needs {self.floors.min_rows:,} rows", "min_rows")
        self._columns = {
            name: self.text(name)
            if cells.dtype == object
            else _common_numbers(cells[self._kept], fewest)
            for name, cells in whole._columns.items()
        }
        encoders = [fit_encoder(n, c, fewest, indicators=True) for n, c in self._columns.items()]
        self._encoders: list[Encoder] = [e for e in encoders if not isinstance(e, Unused)]
        x = encode(self._encoders, self._columns, self.count)
        self.columns, self.features = 1 + len(self._encoders), 1 + len(x.T)
        commonest = [np.unique(feature, return_counts=True)[1].max() for feature in x.T]
        self.sparsest = self.count - int(max((c for c in commonest if c < len(x)), default=0))
        return _leverages(x, self._labels, self.floors)


class _Resample(Rows):
    def __init__(self, rows: FlooredRows, positions: Positions) -> None:
        self.party, self.count = rows.party, len(positions)
        self._rows, self._positions = rows, positions

    def numbers(self, name: str) -> Cells:
        return self._rows.numbers(name)[self._positions]

    def text(self, column: Column) -> Cells:
        return self._rows.text(column)[self._positions]


def _leverages(x: Matrix, labels: Cells, floors: Floors) -> Matrix:
    """First refuse too few rows, or too few of a class, for the independent columns."""
    varied = x[:, np.ptp(x, axis=0) > 0]
    z = (varied - varied.mean(axis=0)) / varied.std(axis=0)
    variances, axes = np.linalg.eigh(z.T @ z / len(z))
    kept = variances > _RANK_TOLERANCE * variances.max(initial=1.0)
    columns, counts = int(kept.sum()), pd.Series(labels).value_counts()
    if len(x) < floors.rows_per_column * columns:
        needed = f"{floors.rows_per_column} rows for each column after encoding"
        raise _refusal(f"The table needs {needed}", "rows_per_column")
    rarer = counts.min() if len(counts) > 1 else 0
    if rarer < _fewest_of_a_class(floors, columns):
        raise _refusal(
            f"The table needs two classes, and in each class that it has {floors.rarer_per_column} "
            f"rows for each column after encoding, and at least {floors.rows_per_value}",
            "rarer_per_column",
        )
    whitened = z @ (axes[:, kept] / np.sqrt(variances[kept]))
    return np.asarray(np.minimum(1, (1 + np.square(whitened).sum(axis=1)) / len(z)))


def _fewest_of_a_class(floors: Floors, columns: int) -> int:
    return max(floors.rows_per_value, floors.rarer_per_column * columns)


def _common_text(cells: Cells, fewest: int) -> Cells:
    codes, values = pd.factorize(cells)
    counts = np.bincount(codes)
    rare = counts < fewest
    commonest = min(values[counts == counts.max()])
    return np.where(rare, _RARE if counts[rare].sum() >= fewest else commonest, values)[codes]


def _common_numbers(cells: Cells, fewest: int) -> Cells:
    present = cells[~np.isnan(cells)]
    usual_codes = np.unique(present[is_among(present, USUAL_CODES.tolist())])
    # A code is found only if it is repeated, and here one that other parties repeat counts too.
    codes = special_values(np.r_[present, usual_codes])
    rare = [code for code in codes if is_among(cells, [code]).sum() < fewest]
    cells = np.where(is_among(cells, rare), np.nan, cells)
    ordinary = ~np.isnan(cells) & ~is_among(cells, codes)
    if ordinary.sum() < fewest:
        cells[ordinary] = np.nan
        usual = cells[~np.isnan(cells)]
    else:
        values, counts = np.unique(cells[ordinary], return_counts=True)
        if counts.sum() - counts.max() < fewest:
            cells[ordinary] = values[counts.argmax()]
        usual = cells[ordinary]
    if len(usual) and np.isnan(cells).sum() < fewest:
        cells[np.isnan(cells)] = np.sort(usual)[len(usual) // 2]
    return cells


def _refusal(fault: str, floor: str, remedy: str = "Use more rows, fewer columns, or") -> Exception:
    message = (
        f"{fault} (the privacy floor {floor}). Between organisations each table must clear the "
        f"floors by itself, or its exact sums could reveal its rows. {remedy} a privacy budget."
    )
    return PrivacyFloorError(message, for_peers=message)
