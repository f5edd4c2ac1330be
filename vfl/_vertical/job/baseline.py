"""What the guest would have had without hosts: a model of the same kind, fitted in plaintext."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from vfl._base.arrays import Matrix
from vfl._data.columns import Cells
from vfl._data.encoding import Encoder, read_columns
from vfl._data.labels import Labels, RegressionTarget
from vfl._data.party import Party
from vfl._ml.estimators import probabilities
from vfl._ml.outputs import Outputs
from vfl._vertical.job.parts import LabelledPart


@dataclass(frozen=True, repr=False)
class GuestRows:
    """The table is kept whole, since all of a column's cells decide how it is read."""

    party: Party
    positions: NDArray[np.intp]
    missing_markers: Sequence[str] = ()

    @classmethod
    def fitted_by(cls, estimator: Any) -> Self | None:
        """None unless it was fitted in this process, on a table with a row for each id."""
        if not (hasattr(estimator, "_training") and isinstance(estimator._part, LabelledPart)):
            return None
        job = estimator._training
        # Rows were matched in a random order, and a report should come out the same each time.
        return cls(job.parties[0], np.sort(job.rows))

    def __len__(self) -> int:
        return len(self.positions)

    def ids(self) -> set[bytes]:
        keys = self.party._keys()
        return {keys[position] for position in self.positions}

    def columns(self, encoders: list[Encoder]) -> dict[str, Cells]:
        whole = read_columns(self.party, encoders, self.missing_markers)
        return {name: cells[self.positions] for name, cells in whole.items()}

    def outputs(self, *, classes: bool) -> Outputs:
        label = (Labels if classes else RegressionTarget).read(self.party)
        return Outputs.of_label(label.subset(self.positions))


@dataclass(frozen=True)
class Baseline:
    fit: Callable[[Any, GuestRows, GuestRows], Matrix]
    """From the guest's part and the training rows, predictions for the test rows."""
    method: str
    """Completes "The guest alone is ..."."""

    def predict(self, part: Any, training: GuestRows, test: GuestRows) -> Matrix:
        # Training and scoring have already warned about these columns. The fits are too small for
        # threads, which spin when the cores are busy.
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
            return self.fit(part, training, test)


def predictions(outputs: Outputs, scores: Matrix) -> Matrix:
    """Each class's probability, or the regression target."""
    if len(outputs.classes):
        return probabilities(scores)
    return outputs.unit * scores[:, 0] + outputs.shift
