"""A party's answers to the questions on its table."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import DataWarning, DivergedError, PrivacyWarning, listing
from vfl._data.encoding import Categories, CodedNumbers, Numbers, Unused
from vfl._data.party import Party
from vfl._horizontal.accounts import ROUND, Contents, Cost
from vfl._horizontal.codec import Payload, pack
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.protocol import Learner
from vfl._horizontal.tabular import gradients
from vfl._horizontal.tabular.categories import Tally
from vfl._horizontal.tabular.codings import Codings
from vfl._horizontal.tabular.exact_scales import Codes, Counts, Moments
from vfl._horizontal.tabular.floored_rows import FlooredRows
from vfl._horizontal.tabular.gradients import Curvature, Gradient, Whitened
from vfl._horizontal.tabular.grouped_rows import GroupedRows, exact_rounds
from vfl._horizontal.tabular.noisy_scales import BoundedMoments, Histogram
from vfl._horizontal.tabular.rows import Rows, spell_label
from vfl._horizontal.tabular.schema import Schema, Size, Unlisted
from vfl._horizontal.tabular.statistics import Question
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_LARGEST_WEIGHT, _LARGEST_FEATURE = 1e9, 1e6
_Exact = Codes | Counts | Moments | Curvature
_Noisy = Size | Unlisted | Histogram | BoundedMoments | Whitened


def _warn(text: str) -> None:
    warnings.warn(text, PrivacyWarning, stacklevel=1)


class TableLearner(Learner):
    """`keep` gets the finished model and the run's id, and `tell` what only the owner may read."""

    queries: Any = Tally | Codings | Gradient | _Exact | _Noisy
    most_bytes = 64 << 20

    def __init__(
        self,
        party: Party,
        keep: Callable[[bytes, str], None] | None = None,
        tell: Callable[[str], None] = _warn,
    ) -> None:
        self._rows, self._keep, self._tell, self.memory = Rows(party), keep, tell, b""
        self._floored: FlooredRows | None = None
        """The rows of its exact sums, if those leave its organisation."""
        self._encoded: tuple[bytes, Matrix, Matrix] | None = None
        self._terms = Cost("", 0)
        """What every round on the encoded rows has in common."""
        self._last_exact: tuple[Matrix, Matrix] | None = None
        self._is_grouped, self.unsafe_algorithms = False, party._unsafe_algorithms

    def describe(self) -> Payload:
        return self._rows.describe()

    def fingerprint(self) -> str:
        return self._rows.fingerprint()

    def contents(self) -> Contents:
        return (self._floored or self._rows).contents()

    def keep_floors(self, opened: int) -> int | None:
        self._floored = rows = FlooredRows.after(self._rows.party, opened)
        self.alterations |= rows.alterations()
        if details := rows.details():
            self._tell(f"{rows.party.name}: {details}")
        return rows.most_sums(opened)

    def prepare(self, key: bytes, *, grouped: bool = False) -> None:
        assert self._floored
        self._floored.dither(key)
        if key:
            self.alterations |= {"dithered"}
        if grouped and "grouped" not in self.alterations:
            self.alterations |= {"grouped"}
            text = "Further exact gradients could be solved for its rows (cells_per_sum), so they "
            text += "come from groups of similar rows, and the model is approximate."
            self._tell(f"{self._rows.party.name}: {text}")
        self._is_grouped = grouped

    def cost(self, query: Payload) -> Cost:
        """It refuses a question whose sums would rest on too few rows."""
        rows, name = self._floored, fingerprint(pack(query))
        assert rows
        require(not isinstance(query, Gradient), "an FM's question in a regression")
        if isinstance(query, Moments):
            readings = [(number[0], rows.reading(*number)) for number in query.numbers]
            return Cost(name, 2 * len(readings), rows.by_own_names(readings))
        if isinstance(query, Counts):
            for column, codes in query.numbers:
                rows.reading(column, None, codes)
            return Cost(name, 2 * len(query.numbers))
        if not isinstance(query, Curvature):
            return Cost(name, 0)
        weights, (size, outputs) = query.weights[:, :, 0], query.schema.shape
        scores = self._design(query)[0] @ weights[:-1] + weights[-1]
        # Sums that rest on a part of the table count against that part's cells.
        price = max(1, 0.5 / rows.share_in_play(scores))
        sums = math.ceil(price * (size + 2) * outputs)
        return self._terms._replace(question=ROUND + name, sums=sums)

    def finish(self, model: bytes, run: str) -> None:
        if self._keep:
            self._keep(model, run)

    def respond(self, question: Question, mechanism: Mechanism | None) -> Integers:
        if mechanism is None:
            return self._exact(question)
        whole_client = mechanism.budget.level == "client"
        return mechanism.noised(self._bounded(question, whole_client=whole_client))

    def _exact(self, question: Question) -> Integers:
        rows = self._floored
        if isinstance(question, Counts | Moments) and rows:
            return question.exact(rows.resample)
        if not isinstance(question, Gradient | Curvature):
            return question.exact(rows or self._rows)
        (x, targets), weights = self._design(question), question.weights
        if isinstance(question, Curvature) and rows:
            total = self._flat_curvature(rows, x, targets, weights)
        elif isinstance(question, Curvature):
            total = gradients.curvature(x, targets, weights)
        else:
            total = gradients.gradient(x, targets, weights)
        sums = np.ldexp(total.ravel(), question.bits)
        if not (np.abs(sums) < 2**52).all():  # So that 1,024 members' sums cannot wrap.
            raise DivergedError
        return np.rint(sums).astype(np.int64)

    def _flat_curvature(
        self, rows: FlooredRows, x: Matrix, targets: Matrix, weights: Matrix
    ) -> Matrix:
        if not self._is_grouped:
            self._last_exact = weights, gradients.flat_curvature(x, targets, weights, rows.weights)
            return self._last_exact[1]
        grouped = GroupedRows(x, targets, rows.weights, rows.groups)
        last = self._last_exact
        return grouped.continuing(weights, *last) if last else grouped.curvature(weights)

    def _bounded(self, question: Question, *, whole_client: bool) -> Matrix:
        """A sum to which one unit adds an L2 norm of at most 1."""
        per_unit = self._rows.count if whole_client else 1
        if not isinstance(question, Gradient | Whitened):
            return question.bounded(self._rows) / per_unit
        design, clip = self._design(question), question.clip
        if isinstance(question, Whitened):
            total = gradients.whitened(*design, question, each_row=not whole_client)
            clip = question.bound
        else:
            total = gradients.gradient(*design, question.weights, None if whole_client else clip)
        total = total.ravel() / per_unit
        return np.asarray(total / max(clip, float(np.linalg.norm(total)) * whole_client))

    def _design(self, question: Gradient | Curvature | Whitened) -> tuple[Matrix, Matrix]:
        if not (np.abs(question.weights) <= _LARGEST_WEIGHT).all():
            raise DivergedError
        key = msgspec.msgpack.encode(question.schema, enc_hook=np.ndarray.tolist)
        if self._encoded is None or self._encoded[0] != key:
            self._encoded, self._last_exact = (key, *self._encode(question.schema)), None
        return self._encoded[1:]

    def _encode(self, schema: Schema) -> tuple[Matrix, Matrix]:
        """Rows of a class that the schema lacks are left out."""
        rows = self._floored or self._rows
        columns = {
            e.name: rows.text(e.name) if isinstance(e, Categories) else rows.numbers(e.name)
            for e in schema.encoders
            if not isinstance(e, Unused)
        }
        classes = np.array([spell_label(label) for label in schema.classes], object)
        members = np.equal.outer(rows.text(None), classes)
        known = members.any(axis=1)
        require(known.all() or not self._floored, "classes that leave out some of its rows")
        if skipped := rows.count - int(known.sum()):
            text = (
                f"{skipped:,} row(s) are skipped, as their label is not {listing(schema.classes)}."
            )
            warnings.warn(f"{rows.party.name}: {text}", DataWarning, stacklevel=2)
        with np.errstate(over="ignore"):
            x = schema.matrix(columns, rows.count)
        if self._floored:
            self._terms = _terms(self._floored, schema, x)
        else:  # In exact sums, this would be a bound that a scale could aim.
            x = x.clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
        return x[known], members[known, -schema.outputs :].astype(np.float64)


def _terms(rows: FlooredRows, schema: Schema, x: Matrix) -> Cost:
    if not np.linalg.norm(x) < _LARGEST_FEATURE * len(x):
        raise DivergedError
    blocks = np.split(x, np.cumsum([len(e.features()) for e in schema.encoders])[:-1], axis=1)
    readings, columns = [], []
    for encoder, block in zip(schema.encoders, blocks, strict=True):
        if isinstance(encoder, Numbers):
            coded = isinstance(encoder, CodedNumbers) and encoder.special + encoder.as_missing
            readings.append((encoder.name, rows.reading(encoder.name, encoder.clip, coded or [])))
        elif isinstance(encoder, Categories):
            readings.append((encoder.name, "text"))
        if np.ptp(block, axis=0).any():
            columns.append(block)
    rows.check_design(x)
    size, outputs = schema.shape
    # Another centre or scale gives the same products, once those are known.
    products = fingerprint(schema.encoders), size * (size + 1) // 2
    rounds = exact_rounds(columns, (size + 1) * outputs, rows.floors) if columns else math.inf
    return Cost("", 0, rows.by_own_names(readings), products, rounds)
