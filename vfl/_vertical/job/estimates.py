"""One party's rows of a summary, as they are stored and as they are shown."""

import numpy as np
import pandas as pd
from scipy import stats

from vfl._base.storage import Array, Document


class Estimates(Document, tag="vfl/summary"):
    features: list[str]
    coefficients: Array
    """With a column for each output."""
    errors: Array
    """Zero where there is no sound figure. A note then says why."""
    notes: list[list[str]]
    """For each output."""
    degrees_of_freedom: int | None

    def __post_init__(self) -> None:
        shape = len(self.features), len(self.notes)
        if not self.notes or {*map(len, self.notes)} != {shape[0]}:
            raise ValueError("notes do not fit the columns")
        if not self.coefficients.shape == self.errors.shape == shape:
            raise ValueError("figures do not fit the columns")

    def table(self, output: int, confidence: float = 0.95) -> pd.DataFrame:
        freedom = self.degrees_of_freedom
        name, distribution = ("z", stats.norm()) if freedom is None else ("t", stats.t(freedom))
        weights, errors = self.coefficients[:, output], self.errors[:, output]
        errors = np.where(errors > 0, errors, np.nan)
        half_width = distribution.isf((1 - confidence) / 2) * errors
        columns = {
            "coef": weights,
            "std_error": errors,
            name: weights / errors,
            "p_value": 2 * distribution.sf(np.abs(weights / errors)),
            "ci_low": weights - half_width,
            "ci_high": weights + half_width,
            "note": self.notes[output],
        }
        return pd.DataFrame(columns, pd.Index(self.features, name="feature"))

    def tables(self) -> pd.DataFrame:
        """For a host, which knows several classes only by their places."""
        each = {output: self.table(output) for output in range(len(self.notes))}
        return each[0] if len(each) == 1 else pd.concat(each, names=["class"])
