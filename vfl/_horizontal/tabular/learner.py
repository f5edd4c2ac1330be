"""A party's answers to the questions on its table."""

import warnings
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from vfl._base.arrays import Matrix
from vfl._base.errors import DataWarning, DivergedError, listing
from vfl._data.encoding import Categories, Unused
from vfl._data.party import Party
from vfl._horizontal.codec import Payload
from vfl._horizontal.mechanism import Mechanism
from vfl._horizontal.protocol import Learner
from vfl._horizontal.tabular import gradients
from vfl._horizontal.tabular.categories import Tally
from vfl._horizontal.tabular.codings import Codings
from vfl._horizontal.tabular.exact_scales import Codes, Counts, Moments
from vfl._horizontal.tabular.gradients import Curvature, Gradient, Whitened
from vfl._horizontal.tabular.noisy_scales import BoundedMoments, Histogram
from vfl._horizontal.tabular.rows import Rows, spell_label
from vfl._horizontal.tabular.schema import Schema, Size, Unlisted
from vfl._horizontal.tabular.statistics import Question
from vfl_crypto.shares import Integers

_LARGEST_WEIGHT, _LARGEST_FEATURE = 1e9, 1e6
_Exact = Codes | Counts | Moments | Curvature
_Noisy = Size | Unlisted | Histogram | BoundedMoments | Whitened


class TableLearner(Learner):
    """`keep` gets the finished model and the run's id."""

    queries: Any = Tally | Codings | Gradient | _Exact | _Noisy
    most_bytes = 64 << 20

    def __init__(self, party: Party, keep: Callable[[bytes, str], None] | None = None) -> None:
        self._rows, self._keep, self.memory = Rows(party), keep, b""
        self._encoded: tuple[bytes, Matrix, Matrix] | None = None

    def describe(self) -> Payload:
        return self._rows.describe()

    def fingerprint(self) -> str:
        return self._rows.fingerprint()

    def finish(self, model: bytes, run: str) -> None:
        if self._keep:
            self._keep(model, run)

    def respond(self, question: Question, mechanism: Mechanism | None) -> Integers:
        if mechanism is None:
            return self._exact(question)
        whole_client = mechanism.budget.level == "client"
        return mechanism.noised(self._bounded(question, whole_client=whole_client))

    def _exact(self, question: Question) -> Integers:
        if not isinstance(question, Gradient | Curvature):
            return question.exact(self._rows)
        compute = gradients.gradient if isinstance(question, Gradient) else gradients.curvature
        sums = np.ldexp(compute(*self._design(question), question.weights).ravel(), question.bits)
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
        rows = self._rows
        columns = {
            e.name: rows.text(e.name) if isinstance(e, Categories) else rows.numbers(e.name)
            for e in schema.encoders
            if not isinstance(e, Unused)
        }
        classes = np.array([spell_label(label) for label in schema.classes], object)
        members = np.equal.outer(rows.text(None), classes)
        known = members.any(axis=1)
        if skipped := rows.count - int(known.sum()):
            text = (
                f"{skipped:,} row(s) are skipped, as their label is not {listing(schema.classes)}."
            )
            warnings.warn(f"{rows.party.name}: {text}", DataWarning, stacklevel=2)
        with np.errstate(over="ignore"):
            x = schema.matrix(columns, rows.count).clip(-_LARGEST_FEATURE, _LARGEST_FEATURE)
        return x[known], members[known, -schema.outputs :].astype(np.float64)
