"""What a screening and a scorecard have in common for their user."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

import msgspec
import pandas as pd

from vfl._base.arguments import choice, real, whole
from vfl._session.remote import AnyParty
from vfl._vertical.job.estimators import Estimator
from vfl._vertical.linear.scales import Gradients
from vfl._vertical.scorecard.bin_counts import MAX_BINS
from vfl._vertical.scorecard.scoring import guest_stability
from vfl_crypto.paillier.keys import check_key_bits


class WithBins(Estimator[Any, Any]):
    bins: int
    binning: Literal["quantile", "monotone"]
    min_bin_fraction: float
    min_iv: float
    gradients: Gradients
    key_bits: int

    def stability(self, parties: Sequence[AnyParty]) -> pd.Series:
        """Each column's population stability index: these rows against the training rows.

        Below 0.1 is usually read as stable, and above 0.25 as a large shift. No label is needed.
        """
        with self._job("stability", parties) as job:
            return guest_stability(job, self._part)

    @classmethod
    def _unfitted(cls, part: Any) -> Self:
        stored = msgspec.structs.asdict(part.settings)
        return cls(**{name: math.inf if v is None else v for name, v in stored.items()})

    def _bin_settings(self) -> dict[str, Any]:
        check_key_bits(self.key_bits)
        return {
            "bins": whole("bins", self.bins, 2, MAX_BINS),
            "binning": choice("binning", self.binning, "quantile", "monotone"),
            "min_bin_fraction": real("min_bin_fraction", self.min_bin_fraction, 0, 0.5),
            "min_iv": real("min_iv", self.min_iv, 0, 100),
            "gradients": choice("gradients", self.gradients, "paillier", "bfv"),
            "key_bits": int(self.key_bits),
        }


def finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
