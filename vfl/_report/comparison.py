"""The model's metrics beside those of the guest alone, in figures and in words."""

import math
from dataclasses import dataclass

from vfl._ml import noise
from vfl._ml.measures import Estimates, Target
from vfl._ml.metrics import Estimate
from vfl._report.findings import Findings
from vfl._report.page import figure


@dataclass(frozen=True)
class Metric:
    name: str
    key: str
    higher_is_better: bool
    limits: tuple[float, float] = 0, math.inf
    form: str = ".4f"


@dataclass(frozen=True, repr=False)
class Comparison:
    metric: Metric
    joint: Estimate
    alone: Estimate | None

    @property
    def change(self) -> Estimate:
        assert self.alone is not None
        return self.joint - self.alone

    @property
    def is_noisy(self) -> bool:
        return noise.is_noisy(self.metric.key, self.joint)

    @property
    def verdict(self) -> str:
        low, high = self.change.interval
        if self.joint.impossible or not (low > 0 or high < 0):
            return "unclear"
        return "better" if (low > 0) == self.metric.higher_is_better else "worse"

    def level(self, estimate: Estimate) -> tuple[str, str]:
        """Its value and its interval, as text."""
        (least, most), form = self.metric.limits, self.metric.form
        ends = (figure(min(max(end, least), most), form) for end in estimate.interval)
        return figure(estimate.stated, form), " to ".join(ends)

    def difference(self) -> tuple[str, str]:
        change, form = self.change, f"+{self.metric.form}"
        return figure(change.stated, form), " to ".join(
            figure(end, form) for end in change.interval
        )


AUC, KS = Metric("AUC", "roc_auc", True, (0, 1)), Metric("KS", "ks", True, (0, 1))
_LOSSES = Metric("Log-loss", "log_loss", False), Metric("Brier score", "brier", False)
_ERRORS = (
    Metric("RMSE", "rmse", False, form=".4g"),
    Metric("R²", "r2", True, (-math.inf, 1)),
    Metric("MAE", "mae", False, form=".4g"),
)
_SHOWN = {
    Target.TWO_CLASSES: (AUC, KS, Metric("Gini", "gini", True, (-1, 1)), *_LOSSES),
    Target.SEVERAL_CLASSES: (
        Metric("Mean AUC", "roc_auc_ovr", True, (0, 1)),
        Metric("Accuracy", "accuracy", True, (0, 1)),
        *_LOSSES,
    ),
    Target.NUMBERS: _ERRORS,
    Target.COUNTS: (Metric("Poisson deviance", "poisson_deviance", False, form=".4g"), *_ERRORS),
}


def comparisons(found: Findings) -> list[Comparison]:
    """The first is the headline."""
    joint, alone = found.test.measures.estimates, found.alone.estimates if found.alone else None
    return [compare(metric, joint, alone) for metric in _SHOWN[found.test.truth.target]]


def compare(metric: Metric, joint: Estimates, alone: Estimates | None) -> Comparison:
    return Comparison(metric, joint[metric.key], alone[metric.key] if alone else None)
