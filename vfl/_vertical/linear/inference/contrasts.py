"""What one party's rows of a summary estimate, and where those lie in its secret coordinates."""

import numpy as np

from vfl._base.arrays import Matrix, Rows
from vfl._base.errors import InputError
from vfl._data.columns import Cells
from vfl._data.encoding import Categories
from vfl._vertical.job.preparation import Standardised
from vfl._vertical.linear.parts import LinearPart

OTHER_ROWS = (
    "the shared rows are not the ones that the model was trained on. A summary needs the "
    "training tables, unchanged."
)
_SAME_MEAN = 1e-9
_OUTSIDE_SPAN = 1e-4


class Contrasts:
    """A row for each feature. A text column's values add up to the intercept's column, so only
    their differences have a meaning: each is measured from the commonest value."""

    def __init__(
        self, party: str, linear: LinearPart, columns: dict[str, Cells], rows: Rows
    ) -> None:
        self.party, self.names = party, linear.features()
        chosen = {name: cells[rows] for name, cells in columns.items()}
        self.features = features = Standardised(linear.encoders, chosen, len(rows))
        drift = np.abs(features.center - linear.center)
        if (drift > _SAME_MEAN * (features.scale + np.abs(linear.center))).any():
            raise InputError(f"{party}: {OTHER_ROWS}", for_peers=OTHER_ROWS.capitalize())

        matrix, origin = np.eye(len(self.names)), np.zeros(len(self.names))
        self.notes = ["" if varies else "constant or left out" for varies in features.varies]
        """Why a row can have no standard error, or else empty."""
        for at, (encoder, place) in enumerate(features.owners):
            if isinstance(linear.encoders[encoder], Categories):
                matrix[at, at - place] -= 1
                if not place:
                    origin[at], self.notes[at] = 1, "reference value"
        origin = (origin - features.center) * features.varies

        self.coefficients: Matrix = matrix @ linear.coefficients
        self.directions: Matrix = matrix / features.scale
        """In terms of the standardised features' weights."""
        self.origin_score: Matrix = origin @ linear.coefficients
        """The party's term of the intercept: numbers at zero, and text at its reference."""
        self.origin: Matrix = origin / features.scale
        self.has_origin = self._is_identified(self.origin)
        for at, direction in enumerate(self.directions):
            if not (self.notes[at] or self._is_identified(direction)):
                self.notes[at] = "collinear with its party's other columns"

    @property
    def estimable(self) -> list[int]:
        """There are at most as many as the party has independent columns."""
        return [at for at, note in enumerate(self.notes) if not note]

    def _is_identified(self, direction: Matrix) -> bool:
        axes = self.features.axes
        outside = direction - axes @ (direction @ axes)
        return bool(np.linalg.norm(outside) <= _OUTSIDE_SPAN * np.linalg.norm(direction))
