"""A party's answers to the questions on its table."""

import math
import secrets
import warnings
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.checkpoints import fingerprint
from vfl._base.errors import DataWarning, DivergedError, listing
from vfl._data.columns import Cells
from vfl._data.encoding import Categories, CodedNumbers, Numbers, Unused
from vfl._data.party import Party
from vfl._horizontal.accounts import Contents
from vfl._horizontal.codec import Payload, pack
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.protocol import Learner
from vfl._horizontal.tabular import gradients
from vfl._horizontal.tabular.categories import Tally
from vfl._horizontal.tabular.codings import Codings
from vfl._horizontal.tabular.exact_scales import Codes, Counts, Moments
from vfl._horizontal.tabular.floored_rows import FlooredRows, fresh_weights
from vfl._horizontal.tabular.gradients import Curvature, Gradient, Whitened
from vfl._horizontal.tabular.noisy_scales import BoundedMoments, Histogram
from vfl._horizontal.tabular.rows import Rows, spell_label
from vfl._horizontal.tabular.schema import Schema, Size, Unlisted
from vfl._horizontal.tabular.statistics import Question
from vfl._ml.fm import PartialScore
from vfl_crypto.channel import require
from vfl_crypto.shares import Integers

_LARGEST_WEIGHT, _LARGEST_FEATURE = 1e9, 1e6
_DITHERED_PER_SUM = 16
"""A sum under fresh weights carries about one bit, and so this many count as one exact sum."""
_Exact = Codes | Counts | Moments | Curvature
_Noisy = Size | Unlisted | Histogram | BoundedMoments | Whitened


class TableLearner(Learner):
    """`keep` gets the finished model and the run's id."""

    queries: Any = Tally | Codings | Gradient | _Exact | _Noisy
    most_bytes = 64 << 20

    def __init__(self, party: Party, keep: Callable[[bytes, str], None] | None = None) -> None:
        self._rows, self._keep, self.memory = Rows(party), keep, b""
        self._floored: FlooredRows | None = None
        """The rows of its exact sums, if those leave its organisation."""
        self._encoded: tuple[bytes, Matrix, Matrix] | None = None

    def describe(self) -> Payload:
        return self._rows.describe()

    def fingerprint(self) -> str:
        return self._rows.fingerprint()

    def contents(self) -> Contents:
        return (self._floored or self._rows).contents()

    def keep_floors(self, opened: int) -> int | None:
        self._floored = rows = FlooredRows.after(self._rows.party, opened)
        rows.warn_of_changes()
        return rows.most_sums(opened)

    def dither(self, key: bytes) -> None:
        if key and self._floored:
            self._floored.dither(key)

    def cost(self, query: Payload) -> list[tuple[str, int]]:
        """It refuses weights at which too few rows are in play."""
        name = fingerprint(pack(query))
        if not isinstance(query, Gradient | Curvature):
            return [(name, 2 * len(query.numbers) if isinstance(query, Counts | Moments) else 0)]
        assert self._floored
        scores = PartialScore.of(self._design(query)[0], query.weights).scores
        # Sums that rest on a part of the table count against that part's cells.
        price = max(1, 0.5 / self._floored.share_in_play(scores))
        if isinstance(query, Gradient):
            sums = price * query.weights.size / _DITHERED_PER_SUM
            return [(secrets.token_hex(16), math.ceil(sums))]
        size, outputs = query.schema.shape
        # Another centre or scale gives the same products, once those are known.
        products = fingerprint(query.schema.encoders)
        return [(name, math.ceil(price * (size + 2) * outputs)), (products, size * (size + 1) // 2)]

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
            total = gradients.flat_curvature(x, targets, weights, rows.weights)
        elif isinstance(question, Curvature):
            total = gradients.curvature(x, targets, weights)
        elif rows:
            # An FM takes so many steps that exact ones would soon outnumber the cells.
            row_weights = rows.weights * fresh_weights(len(x))
            total = gradients.weighted_gradient(x, targets, weights, row_weights)
        else:
            total = gradients.gradient(x, targets, weights)
        sums = np.ldexp(total.ravel(), question.bits)
        if not (np.abs(sums) < 2**52).all():  # So that 1,024 members' sums cannot wrap.
            raise DivergedError
        return np.rint(sums).astype(np.int64)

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
            self._encoded = key, *self._encode(question.schema)
        return self._encoded[1:]

    def _encode(self, schema: Schema) -> tuple[Matrix, Matrix]:
        """Rows of a class that the schema lacks are left out."""
        rows = self._floored or self._rows
        columns = {
            e.name: rows.text(e.name) if isinstance(e, Categories) else _numbers(rows, e)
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
            x = schema.matrix(columns, rows.count).clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
        if self._floored:
            self._floored.check_design(x)
        return x[known], members[known, -schema.outputs :].astype(np.float64)


def _numbers(rows: Rows, encoder: Numbers) -> Cells:
    codes = encoder.special + encoder.as_missing if isinstance(encoder, CodedNumbers) else []
    return rows.numbers_within(encoder.name, encoder.clip, codes)
