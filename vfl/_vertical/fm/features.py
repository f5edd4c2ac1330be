"""A party's columns as a sparse matrix, so that cost follows the non-zeros."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from vfl._base.errors import InputError
from vfl._base.floors import Floors
from vfl._base.storage import Array, Record
from vfl._data.columns import Cells
from vfl._data.encoding import Categories, Encoder, Numbers, feature_names, fit_encoder
from vfl._vertical.job.preparation import widest_columns

MAX_FEATURES = 20_000
CLIP = 4.0
"""In standard deviations. Products of heavy tails give scores in the hundreds, and fit worse."""
_LEVELS_IN_START = 16


class Features(Record):
    """Numbers are standardised and clipped. Indicators stay 0 or 1."""

    encoders: list[Encoder]
    center: Array
    scale: Array

    def __post_init__(self) -> None:
        shape = (len(self.names()),)
        if not (self.center.shape == self.scale.shape == shape and (self.scale > 0).all()):
            raise ValueError("scales do not fit the columns")

    @classmethod
    def fit(
        cls, party: str, columns: dict[str, Cells], floors: Floors, *, indicators: bool
    ) -> Self:
        encoders = [
            fit_encoder(name, cells, floors.rows_per_value, indicators=indicators)
            for name, cells in columns.items()
        ]
        count = sum(len(encoder.features()) for encoder in encoders)
        if count > MAX_FEATURES:
            raise InputError(
                f"{party}: the columns make {count:,} features, over the limit of "
                f"{MAX_FEATURES:,}. {widest_columns(party, encoders)}".strip()
            )
        center, scale = np.zeros(count), np.ones(count)
        for encoder, span in _spans(encoders):
            if isinstance(encoder, Numbers):
                values = encoder.encode(columns[encoder.name])[:, 0]
                center[span.start] = values.mean() if np.ptp(values) else values[0]
                scale[span.start] = (values.std() if np.ptp(values) else 0) or 1
        return cls(encoders, center, scale)

    def names(self) -> list[str]:
        return feature_names(self.encoders)

    def numeric(self) -> NDArray[np.intp]:
        """The features that are not indicators, and so differ from their squares."""
        spans = _spans(self.encoders)
        return np.array([s.start for e, s in spans if isinstance(e, Numbers)], np.intp)

    def categorical(self) -> list[slice]:
        """The features of each categorical column. Exactly one of them is 1 in every row."""
        return [span for encoder, span in _spans(self.encoders) if isinstance(encoder, Categories)]

    def commonest(self) -> list[int]:
        """Those that a linear start, which is dense, takes. Levels are sorted by frequency."""
        return [
            feature
            for encoder, span in _spans(self.encoders)
            if isinstance(encoder, Numbers | Categories)
            for feature in range(span.start, span.stop)[:_LEVELS_IN_START]
        ]

    def matrix(self, columns: dict[str, Cells], rows: NDArray[np.intp]) -> sparse.csr_array:
        blocks = [sparse.csr_array((len(rows), 0))]
        for encoder, span in _spans(self.encoders):
            shape = len(rows), span.stop - span.start
            if isinstance(encoder, Categories):
                places = np.arange(len(rows)), encoder.codes(columns[encoder.name][rows])
                blocks.append(sparse.csr_array((np.ones(len(rows)), places), shape))
            elif isinstance(encoder, Numbers):
                values = encoder.encode(columns[encoder.name][rows]) - self.center[span]
                blocks.append(sparse.csr_array(np.clip(values / self.scale[span], -CLIP, CLIP)))
            else:
                blocks.append(sparse.csr_array(shape))
        return sparse.csr_array(sparse.hstack(blocks))


def _spans(encoders: list[Encoder]) -> list[tuple[Encoder, slice]]:
    ends = np.cumsum([0, *(len(encoder.features()) for encoder in encoders)]).tolist()
    return [(encoder, slice(*ends[at : at + 2])) for at, encoder in enumerate(encoders)]
